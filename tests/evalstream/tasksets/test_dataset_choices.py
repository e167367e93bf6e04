import collections
import json

import pytest

from evalstream import ConfigError
from evalstream.tasksets.dataset import Dataset
from evalstream.tasksets.dataset.shuffling import shuffled

METALS = ["tin", "zinc", "lead"]
RIGHT_FIRST = "question,right,wrong1,wrong2,wrong3\n" + "".join(f"Q{n}?,{n},A,y,z\n" for n in range(40))
RIGHT_FIRST_OPTIONS = {"choices_field": ["right", "wrong1", "wrong2", "wrong3"], "answer_field": "right"}


@pytest.fixture
def tasks(tmp_path):
    """Of this row, or of this CSV text."""

    def make(row, **options):
        path = tmp_path / ("rows.csv" if isinstance(row, str) else "rows.jsonl")
        path.write_text(row if isinstance(row, str) else json.dumps({"question": "Galvanises?", **row}))
        return list(Dataset(path=path, **{"choices_field": "c", **options}).tasks())

    return make


@pytest.mark.parametrize(
    ("choices", "answer"),
    [
        (["(A)tin", "(B)zinc", "(C)lead"], "B"),
        (["A. tin", "B. zinc", "C. lead"], "B. zinc"),
        (["a) tin", "b) zinc", "c) lead"], "zinc"),
        (["A．tin", "B．zinc", "C．lead"], "B"),
        ([{"text": text, "label": label} for text, label in zip(METALS, "ABC", strict=True)], "B"),
        ([{"value": text, "correct": text == "zinc"} for text in METALS], None),
        ({"text": METALS, "label": ["A", "B", "C"]}, "B"),
        ({"text": METALS, "label": ["1", "2", "3"]}, "2"),
        ({"choices": METALS, "labels": [0, 1, 0]}, None),
        ({"B": "zinc", "A": "tin", "C": "lead", "D": None}, "B"),
        ({"1": "tin", "2": "zinc", "3": "lead"}, 2),
        ({"tin": 0, "zinc": 1, "lead": 0.5}, None),
        (str({"A": "tin", "B": "zinc", "C": "lead"}), "B"),
    ],
    ids=str,
)
def test_every_layout_of_choices_gives_the_task_that_a_plain_list_does(tasks, choices, answer):
    assert tasks({"c": choices, **({"answer": answer} if answer else {})}) == tasks({"c": METALS, "answer": "B"})


def test_labels_beside_the_named_texts_and_a_table_without_a_header(tasks):
    plain = tasks({"c": METALS, "answer": "B"})
    assert tasks({"c": {"text": METALS, "label": [1, 2, 3]}, "answer": "2"}, choices_field="c.text") == plain
    columns = ["question", "a", "b", "c", "answer"]
    assert tasks("Galvanises?,tin,zinc,lead,B\n", columns=columns, choices_field=columns[1:4]) == plain


@pytest.mark.parametrize(
    "choices", [["A.D. 79", "B.C. 44"], ["(A)", "(B)"], ["B. subtilis", "C. elegans"], ["A cat", "B cell"]]
)
def test_a_choice_that_only_looks_lettered_is_left_alone(tasks, choices):
    assert tasks({"c": choices, "answer": 1}, answer_format="index0")[0]["choices"] == choices


def test_numbers_under_letters_are_choices_and_a_template_keeps_the_letters_that_it_shows(tasks):
    assert tasks({"c": {"A": 1, "B": 0}, "answer": "B"}) == tasks({"c": ["1", "0"], "answer": "B"})
    [task] = tasks("x,y,answer\n(A) a,(B) b,B\n", choices_field=["x", "y"], prompt_template="{x} {y}")
    assert task["choices"] == ["(A) a", "(B) b"]


@pytest.mark.parametrize(
    "answer", [["C", "A"], "A, C", "AC", "A C", "(A) and (C)", "['A', 'C']", ["tin", "lead"]], ids=str
)
def test_a_select_all_answer_is_read_in_any_form(tasks, caplog, answer):
    [task] = tasks({"c": METALS, "answer": answer}, select_all=True)
    assert (task["grader"], task["answers"], caplog.messages) == ("select_all", ["A", "C"], [])
    assert "letters of all" in task["messages"][0]["content"]


def test_gold_answers_that_would_mislead_are_warned_of(tasks, caplog):
    tasks(RIGHT_FIRST, **RIGHT_FIRST_OPTIONS, shuffle_choices=True)
    tasks("question,x,y,answer\nq,1,2,A\nr,1,2,A\n", choices_field=["x", "y"])
    assert not caplog.messages
    tasks(RIGHT_FIRST, **RIGHT_FIRST_OPTIONS)
    tasks({"c": METALS, "answer": ["A", "C"]})
    every, several = caplog.messages
    assert "every gold answer is A, in all 40 rows" in every and "select_all" in several


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"c": METALS, "answer": "AC"}, {}, "set env.taskset.select_all"),
        ({"c": METALS, "answer": "A, E"}, {"select_all": True}, "'E' is not the letter"),
        ({"c": [{"name": "tin"}, {"name": "zinc"}], "answer": "A"}, {}, "needs its text under one of text"),
        ({"c": {"tin": 0, "zinc": 0}}, {"answer_field": "c"}, "no choice in 'c' has a score"),
        ({"c": METALS, "answer": "A"}, {"shuffle_choices": True, "prompt_template": "{c}"}, "to list them"),
    ],
)
def test_bad_choices_are_refused_with_the_cause(tasks, row, options, message):
    with pytest.raises(ConfigError, match=message):
        tasks(row, **options)


def test_shuffling_spreads_the_gold_answers_of_tasks_and_examples(tasks):
    rows = tasks(RIGHT_FIRST, **RIGHT_FIRST_OPTIONS, shuffle_choices=True, few_shot=8)
    shown = [shuffled(task, 0) for task in rows]
    assert len(counts := collections.Counter(task["answers"][0] for task in shown)) == 4 and counts["A"] < 16
    for number, task in enumerate(shown, 8):
        assert f"\n{task['answers'][0]}. {number}\n" in task["messages"][0]["content"]
    assert shown == [shuffled(task, 0) for task in rows] != [shuffled(task, 1) for task in rows]
    examples = [message["content"] for message in rows[0]["examples"]]
    assert len(set(examples[1::2])) > 1
    assert all(f"\n{examples[2 * n + 1][-1]}. {n}\n" in examples[2 * n] for n in range(8))

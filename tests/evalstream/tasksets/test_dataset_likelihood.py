import asyncio
import json

import pytest

from evalstream import ConfigError, Likelihood
from evalstream.tasksets.dataset import Dataset

ROWS = [
    {"question": "Ice is", "options": ["hot", "cold"], "answer": "B"},
    {"question": "Fire is", "options": ["wet", "very hot indeed"], "answer": "B"},
    {"question": "Fire is", "options": ["hot", "hot", "icy"], "answer": "B"},
]


class Model:
    """An episode in which a continuation's log-probability is -10, less 1 for each character."""

    async def likelihood(self, context, continuations):
        self.asked = context, continuations
        return [Likelihood(-10.0 - len(text), False, 1) for text in continuations]


@pytest.fixture
def dataset(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    return lambda **options: Dataset(**{"path": path, "grader": "likelihood", "choices_field": "options"} | options)


def play(taskset, index):
    model = Model()
    return asyncio.run(taskset.run(list(taskset.tasks())[index], model)), model.asked


def test_the_likeliest_choice_is_the_answer_in_all_or_by_length(dataset):
    score, asked = play(dataset(), 1)
    assert asked == ("Fire is", [" wet", " very hot indeed"])
    assert (score.reward, score.metrics, score.answer, score.gold) == (0, {"acc": 0, "acc_norm": 1}, "A", "B")
    assert score.reason == "the likeliest choice is A, with a log-probability of -14.00; B has -26.00"
    score, _ = play(dataset(by_length=True), 1)
    assert (score.reward, score.answer) == (1, "B") and "-1.73 a character" in score.reason


def test_a_copy_of_the_gold_choice_is_right_and_rows_with_one_stem_are_different_tasks(dataset):
    assert play(dataset(), 2)[0].reward == 1
    assert len({task.key for task in dataset().tasks()}) == 3


def test_examples_are_plain_text_and_choices_that_a_template_lists_are_scored_by_letter(dataset):
    _, asked = play(dataset(few_shot=1, system_prompt="Facts.", prompt_template="{question}:\n"), 0)
    assert asked == ("Facts.\n\nIce is:\ncold\n\nFire is:\n", ["wet", "very hot indeed"])
    _, asked = play(dataset(few_shot=1, prompt_template="{question}\n{choices}\nAnswer:"), 0)
    assert asked == ("Ice is\nA. hot\nB. cold\nAnswer: B\n\nFire is\nA. wet\nB. very hot indeed\nAnswer:", [" A", " B"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"choices_field": None}, "needs this option"),
        ({"chain_field": "question"}, "gets none"),
        ({"grader": "auto", "by_length": True}, "for the grader likelihood"),
    ],
)
def test_options_that_do_not_go_with_it_are_refused(dataset, options, said):
    with pytest.raises(ConfigError, match=said):
        dataset(**options).tasks()

import json

import pytest

from env_server.worker.task_index import TaskIndex
from evalstream import ConfigError
from evalstream.tasksets.dataset import Dataset

ROW = {"question": "q", "answer": "a"}


@pytest.fixture
def dataset(tmp_path):
    """Of these rows, or of this CSV text."""

    def make(rows, **options):
        path = tmp_path / ("rows.csv" if isinstance(rows, str) else "rows.jsonl")
        path.write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)), encoding="utf-8")
        return Dataset(path=path, **options)

    return make


def plan(taskset):
    return [(task.key, task.digest) for task in TaskIndex(taskset).choose(-1, None)]


def prompts(taskset):
    return [task["messages"][-1]["content"] for task in taskset.tasks()]


def golds(taskset):
    return [(task["grader"], *task["answers"]) for task in taskset.tasks()]


def test_a_task_depends_only_on_what_bears_on_its_episode(dataset):
    rows = [{"question": "one", "answer": 0}, {"question": "two", "answer": "007"}]
    clean = plan(dataset(rows))
    assert plan(dataset("Notes;Answer;Question\nx;0;one\ny;007;two\n", tag_fields=["notes"])) == clean
    assert plan(dataset(rows[::-1])) == clean[::-1]
    [(key, digest)] = plan(dataset([{"question": "one", "answer": 1}]))
    assert key == clean[0][0] and digest != clean[0][1]
    assert plan(dataset([{**rows[0], "id": 7}], id_field="id")) == [("7", clean[0][1])]


def test_row_text_is_never_read_as_a_template(dataset):
    rows = [{"question": r"{answer} {0} {{x}} \1 %s {question.__class__}", "Long Name": 2.0, "answer": "a"}]
    template = r'{question}|{long_name}|\boxed{}|\boxed{{}}|{{question}}|{{{long name}}}|{"a": {"b": 1}}'
    assert prompts(dataset(rows)) == [rows[0]["question"]]
    assert prompts(dataset(rows, prompt_template=template)) == [
        rows[0]["question"] + r'|2|\boxed{}|\boxed{}|{question}|{2}|{"a": {"b": 1}}'
    ]


def test_a_gold_answer_that_no_reply_could_match_is_read_or_refused(dataset):
    assert golds(dataset([{"question": "q", "answer": "(B)"}])) == [("multiple_choice", "(B)")]
    assert golds(dataset([{"question": "q", "answer": "Add.\n#### 4"}], grader="contains")) == [("contains", "4")]
    chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "<think>hm</think>4"}]
    assert golds(dataset([{"chat": chat}], messages_field="chat")) == [("numeric", "4")]
    with pytest.raises(ConfigError, match=r"line 1.*maths or numeric"):
        golds(dataset([{"question": "q", "answer": r"So it is \boxed{3}."}]))
    listed = """question,answer\nq,"['UK', 'Britain']"\n"""
    with pytest.raises(ConfigError, match=r"line 2.*one text or a list"):
        golds(dataset(listed))
    [task] = dataset(listed, grader="exact", tag_fields=["answer"]).tasks()
    assert (task["answers"], task.tags) == (["['UK', 'Britain']"], ["answer=UK", "answer=Britain"])


def test_the_grader_follows_each_gold_answer_unless_one_is_named(dataset):
    rows = [{"question": "q", "answer": answer} for answer in (0, "$1,250", "x\n#### 4", "Paris", "1,2,3", ["a", "b"])]
    assert [grader for grader, *_ in golds(dataset(rows))] == ["numeric"] * 3 + ["exact"] * 3
    assert golds(dataset([{"question": "q", "answer": "007"}], grader="exact")) == [("exact", "007")]
    assert golds(dataset([{"question": "q", "a": {"text": ["x", "y"]}}], answer_field="a.text")) == [
        ("exact", "x", "y")
    ]


def test_decimal_commas_are_read_where_they_are_certain(dataset):
    table = "question;answer\nq;2,5\nr;1.234,5\ns;1 250\nt;0.125\nu;3.5\n"
    assert [gold for _, gold in golds(dataset(table))] == ["2.5", "1234.5", "1250", "0.125", "3.5"]
    assert golds(dataset("question;answer\nq;1,250\n", decimal=",")) == [("numeric", "1.250")]
    assert golds(dataset("question;answer\nq;1,250\n", decimal=".")) == [("numeric", "1,250")]


def test_choices_come_from_a_list_or_from_columns_and_the_gold_answer_in_any_form(dataset):
    def one(answer, **options):
        row = {"question": "Sky?", "options": ["red", "blue"], "answer": answer}
        return plan(dataset([row], choices_field="options", **options))

    columns = dataset("question,A,B,C,answer\nSky?,red,blue,,B\n", choices_field=["A", "B", "C"])
    assert prompts(columns)[0].startswith("Sky?\n\nA. red\nB. blue\n\nEnd your reply")
    assert golds(columns) == [("multiple_choice", "B")]
    assert plan(columns) == one("b") == one("Blue") == one(1, answer_format="index0") == one(2, answer_format="index1")
    assert plan(dataset("question,c,answer\nSky?,\"['red', 'blue']\",B\n", choices_field="c")) == one("B")
    placed = dataset(
        "question,A,B,answer\nSky?,x,y,B\n", choices_field=["A", "B"], prompt_template="{choices}\n{question}"
    )
    assert prompts(placed) == ["A. x\nB. y\nSky?"]


def test_a_closing_assistant_message_is_the_gold_answer_of_fine_tuning_data(dataset):
    chat = [{"from": "human", "value": "2 + 2?"}, {"from": "gpt", "value": "4"}]
    taskset = dataset([{"chat": chat}], messages_field="chat")
    assert (prompts(taskset), golds(taskset)) == (["2 + 2?"], [("numeric", "4")])


def test_an_example_is_never_shown_to_the_task_that_it_answers(dataset, tmp_path):
    rows = [{"question": question, "answer": n} for n, question in enumerate("abc")]
    assert prompts(dataset(rows, few_shot=2)) == ["c"]
    tasks = dataset(rows, few_shot=2, few_shot_path=tmp_path / "rows.jsonl").tasks()
    assert ["".join(message["content"] for message in task["examples"]) for task in tasks] == ["b1", "a0", "a0b1"]


def test_where_chooses_rows_without_changing_them(dataset):
    rows = [{"question": f"q{n}", "answer": n, "level": n % 3} for n in range(6)]
    assert plan(dataset(rows, few_shot=1, where={"Level": [2]})) == plan(dataset(rows, few_shot=1))[1::3]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([ROW, {"question": "r", "answer": ""}], {}, "line 2: the column 'answer' is empty"),
        ([{"problem": "q", "answer": 1}], {}, "line 1: .*only 'problem', 'answer'; env.taskset.prompt_field"),
        ([ROW], {"grader": "numeric"}, "line 1: the gold answer 'a' is not one number"),
        ("question,answer\nq,(8)\n", {}, "line 2: the gold answer '\\(8\\)' is not one number"),
        ("question,answer\nq,#DIV/0!\n", {}, "line 2: .* marks a missing value"),
        ("question;answer\nq;1,250\n", {}, "line 2: .*env.taskset.decimal"),
        ("question\tanswer\nq\t2,5\n", {}, "line 2: .*env.taskset.decimal"),
        ([{**ROW, "id": 1}] * 2, {"id_field": "id"}, "line 2: the id '1' is also that of line 1"),
        ([{**ROW, "c": ["4", "2", "6"], "answer": 2}], {"choices_field": "c"}, "answer_format"),
        ([{**ROW, "c": ["x", "y"], "answer": "C"}], {"choices_field": "c"}, "of one of its 2 choices"),
        ([{**ROW, "c": "['x' 'y', 'z']"}], {"choices_field": "c"}, "must hold a list of choices"),
        ([{**ROW, "question": [{"role": "user"}]}], {}, "set messages_field"),
        ([{**ROW, "m": [{"role": "bot", "content": "x"}]}], {"messages_field": "m"}, "message 1 of 'm' needs a role"),
        ([{**ROW, "m": [{"role": "assistant", "content": "a"}]}], {"messages_field": "m"}, "must be the user's"),
        ([ROW], {"prompt_template": r"{question} in \text{cm}"}, "names {cm}.* write {{cm}}"),
        ([ROW], {"prompt_template": "{{question}}"}, "names no column"),
        ([ROW], {"prompt_template": r"{question} \boxed{answer}"}, "would give the answer away"),
        ([ROW], {"tag_fields": ["subject"]}, "no column 'subject'"),
        ([ROW], {"where": {"answer": "b"}}, "no row has"),
        ([ROW], {"few_shot": 1}, "none is left to score"),
        ([ROW], {"few_shot": 2}, "only 1 rows"),
        ([ROW], {"few_shot": -1}, "at least 0"),
        ([ROW], {"hub": "a/b"}, "set either"),
        ([ROW], {"split": "test"}, "no effect without env.taskset.hub"),
        ([ROW], {"rubric": "Kind"}, "for the grader judge"),
        ([ROW], {"grader": "regex"}, "needs this option"),
        ([ROW], {"grader": "regex", "pattern": "("}, "not a regular expression"),
    ],
)
def test_bad_rows_and_options_are_refused_with_the_cause(dataset, rows, options, message):
    with pytest.raises(ConfigError, match=message):
        plan(dataset(rows, **options))


def test_own_data_is_scored_by_tag_and_a_corrected_answer_is_graded_again_without_a_call(ws):
    odd = "odd \u2028\x85\0\ud83d"
    rows = [
        {"question": "1 + 1?", "answer": 2, "subject": "sums", "worked": "It is 2"},
        {"question": "2 + 2?", "answer": 5, "subject": "sums"},
        {"question": odd, "answer": "yes", "subject": "words"},
    ]
    ws.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    ws.model.script = lambda request: "It is 4." if request.last == "2 + 2?" else "Yes."
    options = {"system_prompt": "Be brief", "few_shot": 1, "few_shot_answer_field": "worked", "tag_fields": "subject"}
    flags = ["dataset", *(f"--env.taskset.{name}={value}" for name, value in options.items())]
    ws.eval(*flags, "--env.taskset.path", "rows.jsonl")
    assert sorted([message["content"] for message in request.messages] for request in ws.model.requests) == [
        ["Be brief", "1 + 1?", "It is 2", "2 + 2?"],
        ["Be brief", "1 + 1?", "It is 2", odd.replace("\ud83d", "\ufffd")],
    ]
    by_tag = {tag: scores["reward"]["mean"] for tag, scores in ws.source()["tags"].items()}
    assert by_tag == {"subject=sums": 0, "subject=words": 1}

    rows[1]["answer"] = 4
    ws.write("moved.json", json.dumps([{**row, "note": "new"} for row in (rows[0], rows[2], rows[1])]))
    ws.eval(*flags, "--env.taskset.path", "moved.json", "--resume")
    assert (ws.source()["reward"]["mean"], len(ws.model.requests), len(ws.records("episode"))) == (1, 2, 3)


def test_a_chain_is_one_conversation_of_the_latest_exchanges(ws):
    def row(chain, text):
        messages = [{"role": "system", "content": "Count"}, {"role": "user", "content": text}]
        return json.dumps({"chain": chain, "messages": messages, "answer": text})

    ws.write("rows.jsonl", "\n".join([row("a", "a1"), row("b", "b1"), row("a", "a2"), row("a", "a3")]))
    ws.model.script = lambda request: f"<think>hm</think>got {request.last}"
    options = {"path": "rows.jsonl", "messages_field": "messages", "chain_field": "chain", "chain_memory": 1}
    ws.eval(
        "dataset",
        *(f"--env.taskset.{name}={value}" for name, value in options.items()),
        "--env.taskset.grader=contains",
    )
    assert sorted([message["content"] for message in request.messages] for request in ws.model.requests) == [
        ["Count", "a1"],
        ["Count", "a1", "got a1", "a2"],
        ["Count", "a2", "got a2", "a3"],
        ["Count", "b1"],
    ]
    assert ws.source()["reward"]["mean"] == 1


def test_a_bad_row_stops_the_run_before_any_call(ws):
    ws.write("rows.csv", "question,answer\nfine,1\nbad,\n")
    finished = ws.eval("dataset", "--env.taskset.path", "rows.csv", status=2)
    assert "rows.csv, line 3: the column 'answer' is empty" in finished.err and "Traceback" not in finished.err
    assert not ws.model.requests and not ws.folder().exists()

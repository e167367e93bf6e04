import json

import pytest

from evalstream import ConfigError, Reply, open_run
from evalstream.data import Row
from evalstream.tasksets.graders.tool_calls import read_calls, read_tools, reference_reply, score_calls
from rig.model import tool_call

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer"},
    "scale": {"type": "float"},
    "at": {"type": "tuple", "items": {"type": "float"}},
    "show": {"type": "dict", "properties": {"wind": {"type": "boolean"}}},
}
FUNCTION = {"name": "sky.forecast", "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]}}
ACCEPTED = {
    "city": ["New York", "NYC"],
    "days": [1],
    "scale": [2.0, ""],
    "at": [[1.0, 2.0]],
    "show": [{"wind": [True]}],
}
RIGHT = {"city": "New York", "days": 1, "at": [1.0, 2.0], "show": {"wind": True}}


def task(answer):
    row = Row("line 1", {"tools": [FUNCTION], "answer": answer})
    tools = read_tools(row, "tools")
    return tools, read_calls(row, "answer", tools)


def reply(*calls, name="sky_forecast", text=None):
    made = [{"function": {"name": name, "arguments": arguments}} for arguments in calls]
    return Reply({"role": "assistant", "content": text, "tool_calls": made})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, "accepted ones"),
        ({"city": "n.y.c", "scale": 2}, "accepted ones"),
        ({"city": "York"}, "'York' is not accepted for 'city'"),
        ({"days": "1"}, "not accepted"),
        ({"days": True}, "not accepted"),
        ({"days": None}, "'days' is missing"),
        ({"at": [2.0, 1.0]}, "not accepted"),
        ({"at": [1, 2]}, "not accepted"),
        ({"show": {}}, "not accepted"),
        ({"show": {"wind": True, "rain": True}}, "not accepted"),
        ({"other": 1}, "'other' is not expected"),
    ],
)
def test_arguments_are_compared_by_bfcls_rules(change, reason):
    arguments = {name: value for name, value in (RIGHT | change).items() if value is not None}
    score = score_calls(reply(arguments), *task([{"sky.forecast": ACCEPTED}]))
    assert reason in score.reason and score.reward == (reason == "accepted ones")


def test_the_reply_makes_each_call_once_in_any_order():
    one, other = {"city": "Oslo"}, {"city": "Rome"}
    wanted = task(json.dumps([{"name": "sky.forecast", "arguments": arguments} for arguments in (one, other)]))
    assert score_calls(reply(other, one), *wanted).reward == score_calls(reference_reply(*wanted), *wanted).reward == 1
    for wrong in reply(one), reply(one, one), reply(one, other, one), reply(one, other, name="x"):
        assert score_calls(wrong, *wanted).reward == 0
    assert score_calls(reply(one, {"city": "rome"}), *wanted).reward == 0
    assert score_calls(reply(one, '{"city": '), *wanted).unparsed


def test_where_no_call_is_wanted_an_empty_reply_does_not_pass():
    assert [score_calls(one, *task([])).reward for one in (reply(text="No."), reply(RIGHT), reply())] == [1, 0, 0]


@pytest.mark.parametrize("answer", ["Oslo", [{"other": {}}], [{"sky.forecast": {"city": "Oslo"}}]])
def test_an_answer_that_names_no_possible_call_is_refused(answer):
    with pytest.raises(ConfigError, match="line 1"):
        task(answer)


@pytest.fixture
def bfcl(ws):
    for category in "simple_python", "irrelevance":
        row = {"id": category, "question": [[{"role": "user", "content": "Weather?"}]], "function": [FUNCTION]}
        ws.write(f"data/BFCL_v4_{category}.json", json.dumps(row))
    answer = {"id": "simple_python", "ground_truth": [{"sky.forecast": ACCEPTED}]}
    ws.write("data/possible_answer/BFCL_v4_simple_python.json", json.dumps(answer))
    return "bfcl", "--env.taskset.path=data", '--env.taskset.subsets=["simple_python", "irrelevance"]'


def test_bfcl_offers_its_functions_as_json_schema(ws, bfcl):
    ws.model.script = lambda request: tool_call("sky_forecast", json.dumps(RIGHT))
    ws.eval(*bfcl)
    offered = ws.model.requests[-1].body["tools"][0]["function"]
    assert offered["name"] == "sky_forecast" and offered["parameters"]["type"] == "object"
    assert offered["parameters"]["properties"]["at"] == {"type": "array", "items": {"type": "number"}}
    means = {episode.tags[0]: episode.reward for episode in open_run(ws.folder()).episodes()}
    assert means == {"category=simple_python": 1, "category=irrelevance": 0}


@pytest.mark.slow
def test_the_oracle_makes_the_accepted_calls(ws, bfcl):
    ws.eval(*bfcl, "--env.agent.harness.id=oracle")
    assert ws.source()["reward"]["mean"] == 1


def test_a_dataset_offers_each_rows_tools(ws):
    calls = ({"name": "sky.forecast", "arguments": {"city": city}} for city in ("Oslo", "Rome"))
    rows = ({"question": str(number), "tools": [FUNCTION], "answer": [call]} for number, call in enumerate(calls))
    ws.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    ws.model.script = lambda request: tool_call(request.body["tools"][0]["function"]["name"], '{"city": "Oslo"}')
    ws.eval("dataset", "--env.taskset.path=rows.jsonl", "--env.taskset.grader=tool_call")
    assert ws.source()["reward"]["mean"] == 0.5

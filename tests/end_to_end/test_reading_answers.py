"""What only a whole run shows of how answers are read."""

import json
import shlex

import pytest

from rig.model import completion


def rows(ws, golds):
    ws.write("rows.jsonl", "".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in golds.items()))
    return "dataset", "--env.taskset.path", "rows.jsonl"


@pytest.mark.slow
def test_units_and_decimal_commas_reach_the_grader_and_many_unparsed_replies_get_a_line(ws):
    cases = {  # each question is echoed as its reply
        "Answer: 9": ("9 (pears)", 1),
        "Answer: 8 pears": ("9 (pears)", 0),
        "Answer: 4": ("4 kg", 1),
        "Answer: 4 g": ("4 kg", 0),
        "Answer: 2": ("2 million", 0),
        "2,5": ("2,5", 1),
        "70.000": ("70000", 1),
        "1,250": ("1,250", 1),
        "no idea": ("3", 0),
    }
    ws.model.script = lambda request: request.last
    source = *rows(ws, {reply: gold for reply, (gold, _) in cases.items()}), "--env.taskset.decimal", ","
    out = ws.eval(*source, "--env.taskset.id_field", "question").out
    assert {one["task"]: one["reward"] for one in ws.records("episode")} == {q: r for q, (_, r) in cases.items()}

    [line] = [line for line in out.splitlines() if "To see them" in line]
    assert "unparsed: 1 of 9 scored episodes (11%)" in line
    words = shlex.split(line.partition("To see them: ")[2])
    shown = ws.command(*words[words.index("show") :]).out
    assert "no idea" in shown and "70.000" not in shown


def test_a_reply_that_is_cut_off_in_a_thought_which_the_template_opened_scores_nothing(ws):
    replies = {  # in the order in which they are asked
        "stray number, before any reply has finished": (completion("Let me try 12 and", "length"), 0),
        "finished": (completion("Maybe 5. No.</think>It is 12."), 1),
        "marked within the thought": (completion(r"Perhaps \boxed{12}, but", "length"), 0),
        "cut off after its answer": (completion("Hm.</think>Answer: 12\nTo see why", "length"), 1),
    }
    ws.model.script = lambda request: replies[request.last][0]
    out = ws.eval(*rows(ws, dict.fromkeys(replies, 12)), "--env.taskset.id_field", "question", "-c", "1").out
    ws.command("rescore", "run", "--run.name", "again")
    assert [request.last for request in ws.model.requests] == list(replies)
    for name in ("run", "again"):
        rewards = {one["task"]: one["reward"] for one in ws.records("episode", name)}
        assert rewards == {task: reward for task, (_, reward) in replies.items()}
    assert "truncated: 3 of 4 scored episodes (75%)" in out and "--stop length" in out


@pytest.mark.slow
def test_a_model_that_does_not_think_keeps_an_answer_that_it_gave_before_the_cap(ws):
    replies = {
        "a": completion("It is 12."),
        "b": completion("12", "length"),
        "c": completion("Answer: 12\nQ", "length"),
    }
    ws.model.script = lambda request: replies[request.last]
    ws.eval(*rows(ws, dict.fromkeys(replies, 12)), "-c", "1")
    assert [one["reward"] for one in ws.records("episode")] == [1, 1, 1]

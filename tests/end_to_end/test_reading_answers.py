"""What only a whole run shows of how answers are read."""

import json
import shlex


def rows(ws, golds):
    ws.write("rows.jsonl", "".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in golds.items()))
    return "dataset", "--env.taskset.path", "rows.jsonl"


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

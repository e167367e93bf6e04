"""A run records the precision that the embedded server computed in."""

import json

import pytest

from rig.checkpoints import parrot


@pytest.mark.slow
def test_a_resume_in_another_precision_goes_ahead_with_a_note_said_once(ws):
    model = f"local/{parrot(ws.path / 'parrot', 'HI')}"
    rows = ws.write("rows.jsonl", '{"question": ">", "answer": "HI"}\n')
    flags = "--env.taskset.path", rows, "--env.taskset.grader", "exact", "--run.name", "run", "--resume"

    def run(rollouts):
        return ws.command("eval", "dataset", "-m", model, *flags, "-r", rollouts).err

    assert "float32" not in run(1)
    [attempt] = ws.records("attempt")
    assert attempt["precisions"] == {model: "float32"}

    # Versions that always computed in int8 recorded no precision.
    [traces] = ws.path.glob("outputs/run/traces.jsonl")
    field = ',"precisions":' + json.dumps(attempt["precisions"], separators=(",", ":"))
    traces.write_text(traces.read_text().replace(field, ""))
    assert f"{model} computed in int8 earlier in this run, and now in float32" in run(2)
    assert "float32" not in run(3)
    assert len(ws.records("turn")) == 3 and ws.source()["reward"]["mean"] == 1

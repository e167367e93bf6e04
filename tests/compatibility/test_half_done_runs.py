"""Runs that commit 05c3f92 left half done resume with no recorded call repeated.

A failure here means that users' runs would break. Mend the code, never the folders, which `rig.half_done` made.
"""

import contextlib
import shutil

import pytest

from rig.half_done import answer, is_judge, restore, start_notebook


def results(ws):
    sources = ws.summary()["sources"]
    return {name: (one["scored"], one["reward"]["mean"], one["diverged"]) for name, one in sources.items()}


def test_a_file_taskset_a_judged_dataset_and_a_bash_agent_resume(ws, sandbox_host):
    restore("eval", ws)
    [process_id, _] = [result["value"]["content"] for result in ws.records("result")]
    ws.model.script = answer
    said = ws.command("eval", "--resume", "outputs/run").err
    assert "graded by older code" in said and "rescore outputs/run" in said

    [judged] = filter(is_judge, ws.model.requests)
    assert "last row" in str(judged.messages)
    asked = sorted((request.first, request.turn) for request in ws.model.requests if request is not judged)
    assert asked == [("Do you know Lima?", 1), ("Keep a note.", 2), ("Keep a note.", 3)]
    [last] = [request for request in ws.model.requests if request.turn == 3]
    outputs = [message["content"] for message in last.messages if message["role"] == "tool"]
    assert (outputs[0], outputs[2]) == (process_id, "kept\nedited")
    assert results(ws) == {"file": (2, 1, 0), "judged": (2, 1, 0), "bash": (1, 1, 0)}

    # A resume replays no scored episode, so only a rescore shows that the old judge's turn still matches.
    ws.model.requests.clear()
    assert "older code" not in ws.command("rescore", "run", "--run.name", "again").err
    assert ws.model.requests == []
    assert "older code" not in ws.command("eval", "--resume", "outputs/again").err


@pytest.mark.parametrize("how", ["from its folder", "by evaluate"])
@pytest.mark.slow
def test_a_notebook_class_resumes(ws, how):
    restore("notebook", ws)
    ws.model.script = answer
    if how == "by evaluate":
        shutil.rmtree(ws.path / "outputs" / ".tasksets")  # it must be written again, to the same effect
        with contextlib.closing(start_notebook(ws)) as notebook:
            notebook.wait(0)
    else:
        ws.command("eval", "--resume", "outputs/run")
    assert [request.last for request in ws.model.requests] == ["Is this the last question?"]
    assert list(results(ws).values()) == [(2, 1, 0)]


@pytest.mark.slow
def test_sft_resumes_in_the_middle_of_an_epoch(ws, server):
    restore("sft", ws)
    server.speak("sglang")
    asked = []
    server.before_reply = lambda request: asked.append((server.weights, request.last))
    ws.write("finish", "")
    ws.command("sft", "--resume", "outputs/run")
    assert sorted(asked) == [("10", "b2"), ("20", "a1"), ("20", "a2"), ("20", "b1"), ("20", "b2")]
    curve = {epoch["step"]: (epoch["status"], epoch["sources"]["weigh"]["mean"]) for epoch in ws.summary()["epochs"]}
    assert curve == {0: ("complete", 0), 10: ("complete", 0.1), 20: ("complete", 0.2)}

"""What a launch can tell of a run without calling a model."""

import json

import pytest

from rig.model import failure, never
from rig.tasksets import QUIZ
from rig.workspace import wait_until


def on_disk(ws):
    paths = [ws.path / "outputs", *(ws.path / "outputs").rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def test_a_dry_run_says_what_a_resume_owes_or_why_it_would_be_refused_and_changes_nothing(ws):
    quiz = ws.taskset(QUIZ)
    assert "a new one would start" in ws.eval(quiz, "--resume", "--dry-run").err
    assert not (ws.path / "outputs").exists()
    ws.model.listing[0]["root"] = "step-10"
    ws.model.script = lambda request: failure(400, "no") if request.last == "q1" else "ok"
    ws.eval(quiz, status=1)
    with (ws.folder() / "traces.jsonl").open("ab") as stream:
        stream.write(b'{"kind":"tu')
    before, calls = on_disk(ws), len(ws.model.requests)

    bare = ws.command("eval", quiz, "--client.base_url", ws.model.url, "--resume", "--dry-run", "-r", 2, "--json")
    assert "outputs/run: 3 episodes scored, 5 owed" in bare.err
    assert json.loads(bare.out)["sources"]["own"]["owed"] == 5
    ws.model.listing[0]["root"] = "step-20"
    refused = ws.command("eval", "--resume", ws.folder(), "--dry-run", "--env.taskset.word", "z", status=2).err
    assert 'word was "q", and is now "z"' in refused and 'was "step-10", and is now "step-20"' in refused
    ws.model.close()
    assert "3 episodes scored, 1 owed" in ws.eval(quiz, "--resume", "--dry-run").err
    assert on_disk(ws) == before and len(ws.model.requests) == calls


@pytest.mark.slow
def test_a_dry_run_says_that_a_live_run_cannot_be_resumed(ws):
    ws.model.script = lambda request: never()
    ws.start(ws.taskset(QUIZ))
    wait_until(lambda: ws.model.requests)
    assert "in use by a live run" in ws.eval("own.py", "--resume", "--dry-run", status=2).err


@pytest.mark.slow
def test_a_finished_run_that_is_requeued_needs_no_server_to_name_its_model(ws):
    flags = ws.taskset(QUIZ), "--resume", "--client.wait_for_ready_timeout"
    ws.eval(*flags, 3600)
    ws.model.close()
    again = ws.eval(*flags, 3600)
    assert "Nothing is owed" in again.err and "Model: scripted" in again.err
    assert "no model server is ready" in ws.eval(*flags, 0.1, "-r", 2, status=1).err
    assert ws.summary()["status"] == "complete"

"""Errors that a replay meets again, and `--redo error`."""

import pytest

from rig.model import failure
from rig.tasksets import playing

FRAGILE = """
    chat = episode.chat()
    await chat.say(f"{task['i']}: think")
    await episode.once(lambda: open("effects", "a").write("."))
    return int(await chat.say(f"{task['i']}: a number"))
"""


@pytest.mark.slow
def test_only_an_error_that_recurs_is_drawn_again_and_the_count_stays_beside_the_score(ws):
    def first_time(request):
        return {"0: a number": "one", "1: a number": failure(400, "not now")}.get(request.last, "1")

    ws.model.script = first_time
    first = ws.eval(ws.taskset(playing(FRAGILE, size=3)), "--sampling.seed", 7, status=1)
    assert "1 error will recur on a resume" in first.out and first.err.endswith("--resume outputs/run\n")
    before = {request.last: request.body["seed"] for request in ws.model.requests}

    ws.model.requests.clear()
    ws.model.script = lambda request: "1"
    redone = ws.command("eval", "--resume", "outputs/run", "--redo", "error")
    after = {request.last: request.body["seed"] for request in ws.model.requests}
    assert {prompt: seed == before[prompt] for prompt, seed in after.items()} == {
        "0: think": False,
        "0: a number": False,
        "1: a number": True,
    }
    assert (ws.path / "effects").read_text() == "..."

    later = ws.command("eval", "--resume", "outputs/run")
    source = ws.source()
    assert (source["reward"]["mean"], source["redrawn"], source["recurring_errors"], source["diverged"]) == (1, 1, 0, 0)
    assert all("(1 redrawn)" in one.out for one in (redone, later, ws.in_process("show", "outputs/run")))
    ws.command("rescore", "outputs/run", "--run.name", "again")
    assert (ws.source("again")["scored"], ws.source("again")["redrawn"]) == (3, 1)


def test_each_command_draws_once_and_never_for_an_episode_that_had_not_failed_before(ws):
    ws.model.script = lambda request: "one"
    for calls in (2, 4):
        ended = ws.eval(ws.taskset(playing(FRAGILE)), "--resume", "--redo", "error", status=1)
        assert len(ws.model.requests) == calls and ended.err.endswith("--resume outputs/run --redo error\n")
    assert "needs --resume" in ws.eval("own.py", "--redo", "error", status=2).err

"""A user's own Inspect file, through real launches."""

import importlib.util
from pathlib import Path

import pytest

from rig.model import failure
from rig.sandboxes import call, needs_bubblewrap

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("inspect_ai"), reason="needs the inspect extra"),
    pytest.mark.slow,
]

FILE = Path(__file__).with_name("own_tasks.py")


def script(request):
    if request.body["model"] == "judge":
        return "I cannot say." if "ungraded" in request.last else "GRADE: C"
    if request.first == "outage":
        return failure(400, "no such route")
    if request.first == "shell":
        steps = [call("bash", command="cat note.txt made.txt; date +%N"), call("submit", answer="done")]
        return steps[min(request.turn, 1)]
    return "ANSWER: A"


@needs_bubblewrap
def test_graders_limits_and_failures_and_a_rescore_that_asks_nothing_again(ws, sandbox_host, offline):
    ws.model.script, ws.model.listing = script, [{"id": "policy"}, {"id": "judge"}]
    task = "inspect", "--env.taskset.task", f"{FILE}@trials"
    ws.eval(*task, "-m", "policy", "--env.judge.model", "judge", status=None)
    episodes = {episode["task"]: episode for episode in ws.episodes()}
    errors = {name: episode["error"]["type"] for name, episode in episodes.items() if episode.get("error")}
    assert errors == {"outage": "ProviderError", "swallow": "SandboxError", "ungraded": "InspectError"}, episodes
    assert episodes["plain"]["metrics"] == {"model_graded_qa": 1, "second_opinion": 1}
    assert (episodes["plain"]["gold"], episodes["plain"]["reason"]) == ("done", "model_graded_qa gave C; GRADE: C")
    assert episodes["ramble"]["reward"] == 1 and "Message limit" in episodes["ramble"]["reason"]

    policy = [request for request in ws.model.requests if request.body["model"] == "policy"]
    assert not any("opinion" in request.first or "GRADE" in request.first for request in policy)
    assert {(request.body["temperature"], *request.body["stop"]) for request in policy} == {(0.25, "END")}
    assert sum(request.first == "ramble" for request in policy) == 7
    [told] = [request.last for request in policy if request.first == "shell" and request.turn]
    assert told.startswith("from a fileset up\n")

    # A new process draws the nonces and shuffles again, and the shell tells another time.
    ws.model.requests = []
    ws.command("rescore", ws.folder(), "--run.name", "again", status=None)
    rewards = {episode["task"]: episode.get("reward") for episode in ws.episodes("again")}
    assert [rewards[name] for name in ("plain", "ramble", "choose", "shell")] == [1] * 4
    assert [request.first for request in ws.model.requests if request.first != "outage"] == []


def test_settings_that_cannot_be_honoured_are_refused_together(ws, offline):
    refused = ws.eval("inspect", "--env.taskset.task", f"{FILE}@costly", status=2)
    assert "Task.cost_limit" in refused.err and "GenerateConfig.num_choices" in refused.err
    assert not ws.model.requests


def test_at_the_time_limit_the_sample_is_scored_as_it_stands_and_no_judge_is_needed(ws, offline):
    ws.eval("inspect", "--env.taskset.task", f"{FILE}@timed", "--env.taskset.args.answer", "yes sir")
    [episode] = ws.episodes()
    assert (episode["reward"], episode["stop"]) == (1, "timeout")

import contextlib
import json
import shlex

import pytest
from msgspec.structs import replace

from evalstream import ConfigError, open_run
from evalstream.results.index import RunIndex
from evalstream.store.records import Error
from launcher.commands import rescore
from launcher.results.rescoring import RescoreRecorder
from rig.model import failure, tool_call
from rig.streams import Stream
from rig.written_runs import write_run

JUDGED = """
def clock() -> str:
    "The time."
    return str(time.time_ns())

class Judged(Taskset):
    seats = {"agent": "policy", "judge": "judge"}
    rubric: str = "strict"

    def tasks(self):
        return [{"q": "a", "gold": "A"}, {"q": "b", "gold": "WRONG"}, {"q": "c", "gold": "C"}]

    async def run(self, task, episode):
        reply = await episode.chat(tools=[clock]).say(task["q"])
        verdict = await episode.chat("judge").say(f"{self.rubric} {reply}")
        return (reply == task["gold"]) / 2 + (verdict == "yes") / 2
"""

STEPS = """
class Steps(Taskset):
    def tasks(self):
        return ({"name": name} for name in ("fine", "crashes", "reworded", "refused", "unasked"))

    def key(self, task):
        return task["name"]

    async def run(self, task, episode):
        chat, name = episode.chat(), task["name"]
        await chat.say(name)
        await chat.say("OLD" if name == "reworded" else "go on")
        return 1 / (name != "crashes")
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_rescore_needs_only_the_judge_and_leaves_the_old_run_alone(ws, model, models):
    model.script = lambda request: request.first.upper() if request.turn else tool_call("clock", "{}")
    judge = models(lambda request: "yes" if request.last.startswith("kind") else "no", name="judge")
    ws.eval(ws.taskset(JUDGED), "-r", 2, "--env.judge.client.base_url", judge.url, "--budget.max_tokens", 300)
    model.close()
    before = contents(ws.folder())

    ws.taskset(JUDGED.replace("WRONG", "B"))  # with no key(), this also changes the task's key
    done = ws.command("rescore", "run", "--run.name", "gold")
    assert "2 rewards rose, 0 fell, 4 held" in done.err
    assert (ws.source("gold")["reward"]["mean"], len(judge.requests)) == (0.5, 6)

    verdicts, judge.script = judge.script, lambda request: failure(401, "the judge's key has expired")
    stopped = ws.command("rescore", "outputs/gold", "--env.taskset.rubric", "kind", "--json", status=1)
    judge.script, judge.requests = verdicts, []
    done = ws.command(*shlex.split(stopped.err.splitlines()[-1])[1:])
    source = json.loads(done.out)["sources"]["own"]
    assert (source["reward"]["mean"], source["diverged"], len(judge.requests)) == (1, 0, 6)
    assert contents(ws.folder()) == before
    [newest] = ws.path.glob("outputs/gold--rescored-*")
    old, new = (next(open_run(path).episodes()) for path in (ws.folder(), newest))
    assert new.messages == old.messages and new.conversations[1]["messages"][0]["content"] == "kind A"
    ids = [turn["id"] for turn in ws.records("turn", newest.name)]
    assert len(ids) == len(set(ids)) == 24

    refused = ws.command("rescore", "run", "--run.name", "hot", "--sampling.temperature", 1, status=2)
    assert "env.agent.sampling.temperature" in refused.err and not ws.folder("hot").exists()


@pytest.mark.slow
def test_what_cannot_be_replayed_is_reported_and_a_resume_pays_for_that_alone(ws, model):
    model.script = lambda request: failure(400, "no") if (request.first, request.turn) == ("refused", 1) else "ok"
    ws.eval(ws.taskset(STEPS), "-n", 4, status=1)
    model.script, model.requests = lambda request: "ok", []

    ws.taskset(STEPS.replace("OLD", "NEW").replace('1 / (name != "crashes")', "1"), "fixed.py")
    done = ws.command("rescore", "run", "fixed.py", "--run.name", "new", "-n", 5, status=1)
    assert {e["task"]: e["error"]["type"] if e["error"] else e["reward"] for e in ws.episodes("new")} == {
        "fine": 1,
        "crashes": 1,
        "reworded": "PromptChanged",
        "refused": "Unfinished",
        "unasked": "Unfinished",
    }
    assert "1 episode not scored, as a prompt" in done.err and "2 episodes not scored, as the old run" in done.err
    assert model.requests == []
    assert ws.source("new")["usage"]["failed_calls"] == ws.source()["usage"]["failed_calls"] == 1

    ws.command(*shlex.split(done.err.splitlines()[-1])[1:])
    asked = sorted((request.first, request.last) for request in model.requests)
    assert asked == [("refused", "go on"), ("reworded", "NEW"), ("unasked", "go on"), ("unasked", "unasked")]
    assert ws.summary("new")["status"] == "complete"

    for flags in (["--run.name", "run", "--clean"], ["--run.name", "run", "--resume"]):
        with pytest.raises(ConfigError, match="leaves the old run as it is"):
            rescore.main([str(ws.folder()), *flags])
    with pytest.raises(ConfigError, match="which rescore"):
        rescore.main([str(ws.folder()), "--resume"])


def test_only_a_rescore_of_the_same_run_is_resumed_and_only_a_changed_prompt_is_called_one(tmp_path):
    old, other = Stream(tmp_path / "old", tasks=3), Stream(tmp_path / "other", tasks=3)
    other.play(0)
    old.folder.traces.write_bytes(b"a damaged attempt\n")
    old.folder.configs(1).mkdir(parents=True)
    old.play(0)
    old.land(1, turns=["lost"])
    index, path = RunIndex(old.folder), tmp_path / "traces.jsonl"
    with pytest.raises(ConfigError, match="is not a rescore of"):
        RescoreRecorder(index, other.folder.traces, index.tally.plan, lambda: True)
    RescoreRecorder(index, path, index.tally.plan, lambda: True).close()
    old.play(2)
    index.refresh()
    with contextlib.closing(RescoreRecorder(index, path, index.tally.plan, lambda: True)) as recorder:
        assert [attempt.attempt for attempt in recorder.tally.attempts] == [1]  # or new turns would get old ids
        missed = {"status": "error", "reward": None, "error": Error("PromptChanged", "")}
        outcomes = [replace(index.transcript(key).outcome, **missed) for key in index.offsets]
        for outcome in outcomes:
            recorder.append(outcome)
    assert [outcome.error.type for outcome in outcomes] == ["PromptChanged", "Unfinished", "Unfinished"]


def test_an_online_run_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot be rescored"):
        rescore.main([write_run(tmp_path, steps={0: {"quiz": [1]}})])

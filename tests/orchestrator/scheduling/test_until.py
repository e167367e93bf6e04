"""`[until]` in real runs. The scripted model's reply to a task is its reward."""

import asyncio
import json
import signal
import tomllib
from collections import Counter

import pytest

import evalstream
from launcher.commands import compare, export, table
from rig.model import after, failure, never
from rig.workspace import wait_until

TASKSET = """
class Numbers(Taskset):
    size: int = 300
    turns: int = 1

    def tasks(self):
        return ({"i": i} for i in range(self.size))

    def key(self, task):
        return task["i"]

    async def run(self, task, episode):
        chat = episode.chat()
        return float([await chat.say(str(task["i"])) for _ in range(self.turns)][0])

    @corpus_metrics
    def counted(self, episodes):
        return {"counted": len(episodes)}
"""


def right_unless_multiple_of(number):
    """Wrong answers are the slow ones."""
    return lambda request: "1" if int(request.first) % number else after(0.02, "0")


@pytest.fixture
def printed(capsys):
    def run(command, *arguments, status=0):
        assert command.main(list(map(str, arguments))) == status
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


def test_a_source_stops_on_a_prefix_and_resumes_to_a_narrower_width_and_the_whole(ws, model, printed):
    model.script = right_unless_multiple_of(2)
    finished = ws.eval(ws.taskset(TASKSET), "--until.half_width", 0.12, "-c", 16)
    source, [decision] = ws.source(), ws.records("until")
    count, (low, high) = source["tasks"], source["reward"]["ci95"]
    assert ws.summary()["status"] == "complete"
    assert 0.11 < (high - low) / 2 <= 0.12
    assert count == source["planned"] == source["scored"] == source["metrics"]["counted"] == len(decision["tasks"])
    assert source["reward"]["mean"] == pytest.approx(sum(int(key) % 2 for key in decision["tasks"]) / count)
    assert max(map(int, decision["tasks"])) > 250
    assert count <= len(model.requests) == len(ws.records("turn")) == source["usage"]["calls"]
    assert f"stopped it on {count} of 300 tasks" in finished.out
    run = evalstream.open_run(ws.folder())
    assert (run.status, run.summary) == ("complete", ws.summary())
    assert {episode.task for episode in run.episodes()} == set(decision["tasks"])
    assert len(printed(export, ws.folder()).splitlines()) == count

    calls = len(model.requests)
    ws.command("rescore", ws.folder(), "--run.name", "again")
    assert (ws.source("again")["reward"], len(model.requests)) == (source["reward"], calls)

    ws.command("eval", "--resume", ws.folder(), "--until.half_width", 0.08)
    assert ws.records("until")[1]["tasks"][:count] == decision["tasks"]
    assert 2 * count < ws.source()["scored"] < 300
    ws.command("eval", "--resume", ws.folder(), "--no-until")
    assert (ws.source()["scored"], ws.source()["reward"]["mean"], ws.source().get("until")) == (300, 0.5, None)
    assert Counter(request.first for request in model.requests) == Counter(map(str, range(300)))


@pytest.mark.slow
def test_a_kill_changes_no_decision_and_no_call_is_made_after_it(ws, model):
    arguments = ws.taskset(TASKSET), "--until.half_width", 0.15, "--env.taskset.turns", 2, "-r", 2
    model.script = right_unless_multiple_of(3)
    ws.eval(*arguments, "-c", 4, name="undisturbed")
    [expected] = ws.records("until", "undisturbed")
    # One episode of the prefix hangs, so the rest run far ahead, and decide nothing.
    answer, held = model.script, expected["tasks"][5]
    model.script = lambda request: never() if request.first == held else answer(request)
    running = ws.start(*arguments, "-c", 16)
    wait_until(lambda: len(ws.records("episode")) > 4 * len(expected["tasks"]))
    running.signal(signal.SIGKILL)
    running.wait()
    assert not ws.records("until")

    # The episodes past the prefix get their first reply only once the prefix is whole.
    async def late(request):
        while sum(one["task"] in expected["tasks"] for one in ws.episodes()) < 2 * len(expected["tasks"]):
            await asyncio.sleep(0.05)
        return "1"

    model.script = lambda request: answer(request) if request.first in expected["tasks"] else late(request)
    model.requests.clear()
    ws.command("eval", "--resume", ws.folder())
    assert ws.records("until")[0]["tasks"] == expected["tasks"]
    assert ws.source()["reward"] == ws.source("undisturbed")["reward"]
    beyond = Counter(request.first for request in model.requests if request.first not in expected["tasks"])
    assert beyond.total() <= 16


@pytest.mark.slow
def test_errors_in_the_prefix_widen_it_and_stay_owed(ws, model):
    model.script = lambda request: failure(400, "no") if int(request.first) % 20 == 0 else "1"
    ws.eval(ws.taskset(TASKSET), "--until.half_width", 0.06, "-c", 4, status=1)
    before = ws.source()
    assert 0 < before["errors"] == before["owed"]
    assert 65 < before["tasks"] < 300  # 65 are enough where all are right
    model.script = lambda request: "1"
    model.requests.clear()
    ws.command("eval", "--resume", ws.folder())
    assert (ws.source()["scored"], len(model.requests)) == (before["tasks"], before["errors"])


def test_a_sweep_is_tested_against_a_baseline_and_every_reader_gives_that_verdict(ws, model, printed):
    scripts = {"base": 5, "same": 5, "broken": 2}
    model.listing = [{"id": name} for name in scripts]
    model.script = lambda request: str(min(1, int(request.first) % scripts[request.body["model"]]))
    ws.eval(ws.taskset(TASKSET), "-m", "base", name="base")
    until = "--until.baseline", "outputs/base", "--until.margin", 0.05
    ws.eval("own.py", "--sweep", "model=same,broken", *until, "-c", 8, name="sweep")
    base, same, broken = ws.folder("base"), ws.folder("sweep/same"), ws.folder("sweep/broken")

    test = ws.source("sweep/broken")["until"]["test"]
    found = printed(compare, base, broken, "--json")["sources"]["own"]
    assert (found["verdict"], found["ci95"], found["p_value"]) == ("worse", test["ci95"], test["p_value"])
    assert (found["only_a"], found["tasks"] + found["unplayed"]) == (0, 300)
    assert printed(compare, broken, base, "--json")["sources"]["own"]["verdict"] == "better"
    assert "within the margin of 0.05" in printed(compare, base, same, "--fail-on-regression")
    printed(compare, base, broken, "--fail-on-regression", status=1)

    cells = printed(table, ws.folder("sweep"), "--baseline", base, "--json")["runs"]
    assert [cells[name]["sources"]["own"]["verdict"] for name in scripts] == [None, "within the margin", "worse"]
    assert not any(row["sources"]["own"]["marks"] for row in cells.values())
    assert f"({found['tasks']} of 300 tasks)" in printed(table, ws.folder("sweep"))


@pytest.mark.slow
def test_each_checkpoint_of_an_online_run_stops_by_itself(ws, training):
    training.configure(
        "publish 10 50", sources=[{"env": {"taskset": {"size": 200}}}], eval={"until": {"half_width": 0.1}}
    )
    training.end()
    finished = training.run()
    assert training.statuses() == {0: "complete", 10: "complete"}
    assert training.curve() == {0: 0, 10: 50}
    first, second = (training.step_summary(step)["sources"]["a"]["scored"] for step in (0, 10))
    assert first < second < 200
    assert f"({second} of 200 tasks)" in finished.out


def test_evaluate_takes_until_for_the_run_and_lets_a_source_opt_out(ws, model, monkeypatch):
    monkeypatch.chdir(ws.path)
    model.script = lambda request: "1"
    env = {"taskset": {"id": ws.taskset(TASKSET), "size": 60}}
    sources = [{"name": "a", "env": env}, {"name": "b", "env": env, "until": False}]
    sources.append({"name": "c", "env": env, "until": {"half_width": 0.2}})
    run = evalstream.evaluate(source=sources, until={"half_width": 0.1}, client={"base_url": model.url}, quiet=True)
    assert (run.status, [one["scored"] for one in run.summary["sources"].values()]) == ("complete", [39, 60, 20])
    saved = tomllib.loads((run.path / "configs/attempt_1/eval.toml").read_text())
    assert [source.get("until") for source in saved["source"]] == [None, False, {"half_width": 0.2}]
    run = evalstream.evaluate(resume=run.path, until=None, quiet=True)
    assert ([one["scored"] for one in run.summary["sources"].values()], len(model.requests)) == ([60] * 3, 180)

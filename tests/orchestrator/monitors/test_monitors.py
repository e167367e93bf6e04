"""The file monitor, third parties' monitors, and what a bad one may cost."""

import json

import pytest

from evalstream.errors import ConfigError
from evalstream.store.metrics import read_metrics
from launcher.config.loader import load_eval
from launcher.config.syntax import EVAL
from orchestrator.monitors.loading import load_monitors
from rig.tasksets import DIALOGUE, QUIZ
from rig.workspace import strict_json

PLUGINS = """
import json, time
from evalstream import Monitor

class Diary(Monitor):
    def __init__(self, file):
        self.file = open(file, "a", buffering=1)

    def note(self, *entry):
        print(json.dumps(entry), file=self.file)

    def start(self, run):
        self.note("start", run.name, run.attempt, run.config["client"]["headers"])
        return "http://127.0.0.1/diary"

    def plan(self, plan):
        self.note("plan", plan["sources"]["own"]["planned"])

    def episode(self, episode):
        self.note("episode", episode.id, len(episode.messages))

    def summary(self, summary):
        self.note("summary", summary["status"])

    def end(self, status, reason):
        self.note("end", status)

class Stuck(Diary):
    def episode(self, episode):
        time.sleep(3600)

class Broken(Monitor):
    def __init__(self, at):
        self.at = at

    def start(self, run):
        if self.at == "start":
            raise PermissionError("no entry")

    def episode(self, episode):
        raise RuntimeError("down, and it echoes hunter2-secret")
"""


@pytest.fixture
def plugins(ws):
    ws.write("site/plugins.py", PLUGINS)
    ws.write("site/plugins-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
    points = "my-diary = plugins:Diary\nstuck = plugins:Stuck\nbroken = plugins:Broken\nodd = json:loads\n"
    ws.write("site/plugins-1.dist-info/entry_points.txt", f"[evalstream.monitors]\n{points}")
    ws.env["PYTHONPATH"] = ":".join(filter(None, [str(ws.path / "site"), ws.env.get("PYTHONPATH")]))


def diary(ws, name="diary"):
    return [json.loads(line) for line in (ws.path / name).read_text().splitlines()]


def test_monitors_hear_each_episode_once_over_a_resume_and_metrics_survive_a_torn_tail(ws, plugins):
    flags = ["--monitors.my-diary.file", "diary", "--client.headers.X-Key", "hunter2-secret", "-c", 1, "--resume"]
    first = ws.eval(ws.taskset(DIALOGUE), *flags, "--budget.max_tokens", 90, status=1)
    assert "my_diary: http://127.0.0.1/diary" in first.err
    metrics = ws.folder() / "metrics.jsonl"
    metrics.write_bytes(metrics.read_bytes() + b'{"version":1,"kind":"prog')
    assert read_metrics(metrics)[0][-1]["kind"] == "end"
    ws.eval("own.py", *flags)
    hidden = {"X-Key": "REDACTED"}
    assert diary(ws) == [
        *(["start", "run", 1, hidden], ["plan", 3], ["episode", "own/t0/0", 8], ["summary", "incomplete"]),
        *(["end", "failed"], ["start", "run", 2, hidden], ["plan", 3], ["episode", "own/t1/0", 8]),
        *(["episode", "own/t2/0", 8], ["summary", "complete"], ["end", "complete"]),
    ]
    rows = [strict_json(line) for line in metrics.read_bytes().splitlines()]
    assert all(row["version"] == 1 and row["at"] > 0 for row in rows)
    second = {row["kind"]: row for row in rows if row["attempt"] == 2}
    assert {"start", "plan", "link", "progress", "summary", "end"} <= second.keys()
    assert second["summary"]["sources"] == ws.summary()["sources"] and second["link"]["monitor"] == "my_diary"


def test_a_stuck_or_failing_monitor_only_warns(ws, plugins):
    ws.write("m.toml", '[monitors]\nfile = false\ndrain_timeout = 1\nstuck.file = "stuck"\nbroken.at = "episode"')
    done = ws.eval(ws.taskset(QUIZ), "@", "m.toml", "--client.headers.X-Key", "hunter2-secret")
    assert ws.source()["scored"] == 4 and not (ws.folder() / "metrics.jsonl").exists()
    assert done.err.count("broken monitor failed in episode()") == 1 and "failed 4 times" in done.err
    assert "stuck monitor has not caught up" in done.err and "hunter2" not in done.err
    assert diary(ws, "stuck")[-2:] == [["summary", "complete"], ["end", "complete"]]


def test_a_monitor_that_cannot_start_stops_the_run_before_any_call(ws, model, plugins):
    flags = ["--monitors.broken.at", "start", "--monitors.my_diary.file", "diary"]
    done = ws.eval(ws.taskset(QUIZ), *flags, status=2)
    assert "the broken monitor could not start: PermissionError: no entry" in done.err and "Traceback" not in done.err
    assert model.requests == [] and not ws.folder().exists()
    assert diary(ws)[-1] == ["end", "failed"]


def test_a_misconfigured_monitor_is_named(ws, plugins, monkeypatch):
    monkeypatch.syspath_prepend(ws.path / "site")

    def load(*flags):
        return load_monitors(load_eval(EVAL.parse(["x.py", *flags]), []).config.monitors)

    assert list(load()) == ["file"] and load("--no-monitors.file", "--no-monitors.stuck") == {}
    for flags, cause in (
        (["--monitors.wand"], "did you mean 'wandb'"),
        (["--monitors.wandb.projet", "p"], "did you mean 'project'"),
        (["--monitors.diary"], "no such monitor is installed; did you mean 'my_diary'"),
        (["--monitors.broken"], "missing 1 required positional argument: 'at'"),
        (["--monitors.odd"], "no subclass of evalstream.Monitor"),
    ):
        with pytest.raises(ConfigError, match=cause):
            load(*flags)

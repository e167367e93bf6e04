"""The real wandb SDK, offline."""

import importlib.util
import json
import struct
import sys

import pytest

from rig.tasksets import QUIZ
from rig.workspace import Running
from rig.written_runs import write_run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("wandb"), reason="needs the wandb extra")

ONLINE = """
import pathlib, sys
import evalstream
from evalstream.config.monitors import WandbMonitorConfig
from orchestrator.monitors.wandb import WandbMonitor

run = evalstream.open_run(sys.argv[1])
for attempt, steps in ((1, [20, 0]), (2, [0, 10, 30])):
    monitor = WandbMonitor(WandbMonitorConfig(samples=0))
    monitor.start(evalstream.RunInfo("sft", run.path, attempt, "m", True, {}))
    for step in range(1, 2 + attempt):
        monitor.report("train", {"step": step, "loss": 1 / step})
    for step in steps:
        monitor.summary(run.summary_at(step))
    monitor.end("complete", None)
"""


@pytest.fixture(autouse=True)
def offline(ws, model, monkeypatch):
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": model.url[:-3]}
    ws.env |= settings | {"HOME": str(ws.path)}
    for name, value in settings.items():  # for reading the records back
        monkeypatch.setenv(name, value)


def records(folder):
    """From the SDK's transaction logs: a 7-byte header, then LevelDB blocks of protobuf messages."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, at, message = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if (room := -at % 32768) in range(1, 7):
                at += room
                continue
            _, length, part = struct.unpack_from("<IHB", data, at)
            message, at = message + data[at + 7 : at + 7 + length], at + 7 + length
            if part in (1, 4):
                yield Record.FromString(message)
                message = b""


def history(folder):
    rows = (record.history.item for record in records(folder) if record.HasField("history"))
    return [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]


@pytest.mark.slow
def test_a_resumed_run_goes_on_under_one_id_with_one_score(ws):
    flags = ["--monitors.wandb.project", "p", "--client.headers.X-Key", "hunter2-secret", "-c", 1, "--resume"]
    ws.eval(ws.taskset(QUIZ), *flags, "--budget.max_tokens", 30, status=1)
    done = ws.eval("own.py", *flags)
    assert "monitor failed" not in done.err
    runs = [record.run for record in records(ws.folder()) if record.HasField("run")]
    assert len({run.run_id for run in runs}) == 1 and (runs[0].project, runs[0].display_name) == ("p", "run")
    assert [record.exit.exit_code for record in records(ws.folder()) if record.HasField("exit")] == [1, 0]
    [score] = [row for row in history(ws.folder()) if "eval/own/reward/mean" in row]
    assert [score["eval/own/reward/ci95_low"], score["eval/own/reward/ci95_high"]] == ws.source()["reward"]["ci95"]
    assert (score["eval/own/scored"], score["eval/own/pass@1"]) == (4, 1)
    assert any("progress/own/scored" in row for row in history(ws.folder()))
    [table] = ws.folder().glob("wandb/offline-run-*/files/media/table/samples/*.json")
    assert json.loads(table.read_text())["data"][0] == ["own/t0/0", "scored", 1, "done", "q0", "ok"]
    assert not [path for path in ws.folder().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_an_online_run_gets_curves_by_step_in_any_order_without_duplicates(ws):
    scores = {0: [0, 0, 0, 1], 10: [0, 0, 1, 1], 20: [0, 1, 1, 1], 30: [1, None, None, None]}
    write_run(ws.folder(), steps={step: {"quiz": rewards} for step, rewards in scores.items()})
    script = Running([sys.executable, ws.write("online.py", ONLINE), ws.folder()], ws.path, ws.env)
    script.wait(0), script.close()
    rows, found = history(ws.folder()), list(records(ws.folder()))
    assert [(row["step"], row["train/loss"]) for row in rows if "train/loss" in row] == [(1, 1), (2, 0.5), (3, 1 / 3)]
    points = [row for row in rows if "eval/quiz/reward/mean" in row]
    assert [(row["step"], row["eval/quiz/reward/mean"]) for row in points] == [(20, 0.75), (0, 0.25), (10, 0.5)]
    assert all(row["eval/quiz/reward/ci95_low"] < row["eval/quiz/reward/mean"] for row in points)
    axes = {record.metric.glob_name: record.metric.step_metric for record in found if record.metric.glob_name}
    assert axes == {"train/*": "step", "eval/*": "step"}
    assert {(r.run.job_type, *r.run.tags) for r in found if r.HasField("run")} == {("online-eval", "online-eval")}

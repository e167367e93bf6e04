import asyncio
import json
import shutil
import signal
import threading

import pytest

from rig.model import failure, never
from rig.workspace import wait_until


async def once(event, answer):
    while not event.is_set():
        await asyncio.sleep(0.01)
    return answer


def test_checkpoints_are_scored_under_their_own_steps_and_only_once_complete(ws, training, server):
    script = """
        echo '{"step": 9, "loss": 2.5, "note": "x"}' >> "$EVALSTREAM_METRICS"
        echo 'loss went down' >> "$EVALSTREAM_METRICS"
        echo '{"step": 23, "loss": NaN}' >> "$EVALSTREAM_METRICS"
        echo "intervals $EVALSTREAM_INTERVALS"
        publish 9; publish 11
    """
    training.configure(script, sources=[{}, {"name": "b", "interval": 50}])
    running = training.start()
    training.wait_for(11)
    training.publish(20, stable=False)
    training.publish(23)
    training.wait_for(23)
    assert 20 not in training.statuses()
    training.publish(20)
    training.wait_for(20)
    training.publish(22, stable=False)
    training.end()
    done = running.wait(0)

    assert training.curve("a") == {0: 0, 11: 11, 20: 20, 23: 23}
    assert training.curve("b") == {0: 0, 23: 23}
    assert all(episode["answer"] == str(episode["step"]) for episode in ws.episodes())
    assert len(ws.model.requests) == 12 and not server.overlapped
    assert training.step_summary(11)["sources"]["a"]["reward"]["mean"] == 0.11
    assert training.kept() == [20, 22, 23]
    summary = ws.summary()
    assert (summary["status"], summary["step"], summary["trainer"]["status"]) == ("complete", 23, "finished")
    assert "Step 22 was never marked STABLE" in done.err and "Ignoring lines" in done.err and "0.230 [" in done.out
    rows = map(json.loads, (ws.folder() / "metrics.jsonl").read_text().splitlines())
    assert [(row["step"], row["loss"]) for row in rows if row["kind"] == "train"] == [(9, 2.5), (23, None)]
    logs = ws.folder() / "logs" / "attempt_1"
    assert "intervals 10,50" in (logs / "trainer.log").read_text()
    assert "Step 11" in (logs / "eval.log").read_text()

    refusal = ws.command("eval", "--resume", ws.folder(), status=2)
    assert "sft --resume" in refusal.err


@pytest.mark.slow
def test_a_slow_eval_holds_up_neither_the_trainer_nor_loses_a_checkpoint(ws, training, server):
    release = threading.Event()
    server.before_reply = lambda request: once(release, "0") if server.weights == "0" else None
    training.configure("for n in 5 10 20 30 40; do publish $n; done; exit 0", trainer={"keep_checkpoints": 1})
    running = training.start()
    wait_until(lambda: (ws.folder() / "trainer" / "FINISHED").exists() and training.kept() == [10, 20, 30, 40])
    shutil.rmtree(training.checkpoints / "step_20")
    release.set()
    running.wait(0)
    assert training.curve() == {0: 0, 10: 10, 30: 30, 40: 40}
    assert training.step_summary(20)["epoch"]["status"] == "skipped"
    assert "removed" in training.step_summary(20)["stopped"]
    assert training.kept() == [40]


@pytest.mark.slow
def test_a_new_checkpoint_can_cancel_an_epoch_whose_calls_drain_first(ws, training, server):
    release = threading.Event()
    server.before_reply = lambda request: once(release, "10") if server.weights == "10" else None
    settings = {"cancel_on_new_checkpoint": True, "skip_first_step": True, "concurrency": {"max_inflight": 1}}
    training.configure("publish 10", eval=settings, trainer={"keep_checkpoints": 3})
    running = training.start()
    wait_until(lambda: ws.model.in_flight)
    for step in (15, 20, 30, 31, 32):
        training.publish(step)
    wait_until(lambda: 15 not in training.kept())  # so it has seen step 30
    release.set()
    training.wait_for(30)
    training.end()
    done = running.wait(0)
    assert training.statuses() == {10: "cancelled", 20: "skipped", 30: "complete", 32: "complete"}
    assert [turn["step"] for turn in ws.records("turn")] == [10, 30, 30, 32, 32] and not server.overlapped
    assert training.step_summary(10)["status"] == "incomplete"
    assert "cancelled" in done.out and "skipped" in done.out


@pytest.mark.slow
def test_failed_evals_do_not_stop_training_and_a_resume_mends_them(ws, training, server):
    server.refused = {"10"}
    faults = {"20": lambda: failure(400, "bad prompt"), "30": server.restart}
    server.before_reply = lambda request: faults.get(server.weights, lambda: None)()
    training.configure("publish 10; publish 20; publish 30", trainer={"keep_checkpoints": 1})
    running = training.start()
    training.wait_for(30, "failed")
    training.publish(40)
    training.end()
    done = running.wait(1)
    assert training.statuses() == {0: "complete", 10: "failed", 20: "incomplete", 30: "failed", 40: "complete"}
    assert training.curve() == {0: 0, 40: 40} and training.kept() == [10, 20, 30, 40]
    assert all(said in done.err for said in ("out of memory", "bad prompt", "keeps failing", "at steps 10, 20, 30"))
    assert done.err.splitlines()[-1] == "evalstream sft --resume outputs/run"

    server.refused, server.before_reply = set(), lambda request: None
    ws.model.listing = [{"id": server.path}]  # as SGLang has it after a reload
    training.run("--resume")
    assert training.curve() == {0: 0, 10: 10, 20: 20, 30: 30, 40: 40} and training.kept() == [40]
    assert training.starts() == 1


@pytest.mark.slow
def test_a_failed_trainer_ends_the_run_with_its_log_once_its_checkpoints_are_evaluated(ws, training):
    training.configure("publish 10; publish 13; printf 'CUDA \\033[2Jout of memory\\n' >&2; exit 3")
    done = training.run(status=1)
    assert training.curve() == {0: 0, 10: 10, 13: 13}
    assert "the trainer exited with status 3" in done.err and "CUDA \\x1b[2Jout of memory" in done.err
    assert (ws.summary()["status"], ws.summary()["trainer"]["status"]) == ("incomplete", "failed")


@pytest.mark.slow
def test_a_resume_replays_an_interrupted_epoch_but_nothing_of_weights_that_were_lost(ws, training, server):
    def hang_at(weights):
        server.before_reply = lambda request: never() if server.weights == weights and request.turn else None

    def is_stuck_at(step):
        return sum(turn["step"] == step for turn in ws.records("turn")) == 2 and ws.model.in_flight == 2

    hang_at("10")
    training.configure("publish 10; publish 20; setsid sleep 600 &", sources=[{"env": {"taskset": {"turns": 2}}}])
    running = training.start()
    wait_until(lambda: is_stuck_at(10))
    running.signal(signal.SIGKILL)
    wait_until(lambda: not ws.survivors())

    hang_at("20")
    ws.write("script.sh", "")
    running = ws.spawn("sft", "--resume", ws.folder())
    wait_until(lambda: is_stuck_at(20))
    running.signal(signal.SIGTERM)
    wait_until(lambda: "SIGTERM" in running.err)
    running.signal(signal.SIGTERM)
    assert "sft --resume" in running.wait(143).err.splitlines()[-1]
    assert not ws.survivors()
    assert training.statuses() == {0: "complete", 10: "complete", 20: "incomplete"}
    assert sum(turn["step"] == 10 for turn in ws.records("turn")) == 4

    hang_at(None)
    training.publish(10, weights=11)
    training.publish(20, weights=21)
    training.end()
    ws.command("sft", "@", "sft.toml", "--no-run.name", "--resume")
    assert training.curve() == {0: 0, 10: 11, 20: 21}
    assert {episode["answer"] for episode in ws.episodes()} == {"0,0", "11,11", "21,21"}
    assert training.starts() == 3


@pytest.mark.slow
def test_a_source_whose_env_server_is_lost_for_good_does_not_hang_later_epochs(ws, training):
    other = ws.spawn("env-server", "own.py", "--address_file", "b.address")
    address = wait_until(lambda: (ws.path / "b.address").exists() and (ws.path / "b.address").read_text())
    training.configure(sources=[{}, {"name": "b", "serve": {"address": address, "reconnect_timeout": 0.3}}])
    running = training.start()
    training.wait_for(0)
    other.signal(signal.SIGKILL)
    wait_until(lambda: "Lost the env-server" in running.err)
    training.publish(10)
    training.publish(20)
    training.end()
    assert "env-server of b" in running.wait(1).err
    assert training.curve("a")[20] == 20 and training.curve("b") == {0: 0}


@pytest.mark.slow
def test_steps_that_a_resumed_trainer_has_gone_back_on_leave_the_curve_and_push_out_no_new_checkpoint(ws, training):
    training.configure("for n in 10 20 30 33; do publish $n; done; exit 1", sources=[{}, {"name": "b", "interval": 50}])
    training.run(status=1)
    ws.write("script.sh", "publish 10 11; publish 25 26; exit 0")
    done = training.run("--resume")
    assert "The last checkpoint: outputs/run/checkpoints/step_25" in done.err and "STABLE" not in done.err
    assert "training went back" in done.out and training.kept() == [10, 25, 30, 33]
    for _ in range(2):
        assert training.curve("a") == {0: 0, 10: 11, 25: 26} and training.curve("b") == {0: 0, 25: 26}
        assert (ws.summary()["status"], ws.summary()["step"]) == ("complete", 25)
        assert not training.step_summary(30)["sources"]
        assert "Nothing is owed" in training.run("--resume").err


@pytest.mark.slow
def test_an_epoch_that_is_running_when_the_trainer_goes_back_on_it_is_cancelled(ws, training, server):
    server.refused = {"30"}
    training.configure("publish 30; exit 1")
    training.run(status=1)
    server.refused, release = set(), threading.Event()
    server.before_reply = lambda request: once(release, "30") if server.weights == "30" else None
    ws.write("script.sh", "")
    running = training.start("--resume")
    wait_until(lambda: ws.model.in_flight)
    training.publish(10)
    training.end()
    running.wait(0)
    assert training.statuses() == {0: "complete", 10: "complete", 30: "cancelled"}
    assert training.curve() == {0: 0, 10: 10}


@pytest.mark.slow
def test_a_resume_closes_an_epoch_that_was_killed_after_its_last_episode_and_restates_each_summary(ws, training):
    training.configure("publish 10; exit 0")
    training.run()
    traces = ws.folder() / "traces.jsonl"
    traces.write_bytes(traces.read_bytes().rpartition(b'{"kind":"epoch"')[0])
    shutil.rmtree(ws.folder() / "steps" / "10")
    assert training.statuses()[10] == "started"
    training.run("--resume", "-n", 1)
    assert [epoch["status"] for epoch in ws.summary()["epochs"]] == ["complete", "complete"]
    assert [training.step_summary(step)["sources"]["a"]["scored"] for step in (0, 10)] == [1, 1]
    assert len(ws.model.requests) == 4

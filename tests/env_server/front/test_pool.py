"""Spreading a source's episodes over worker processes."""

import asyncio
import gc
from collections import Counter

import psutil
import pytest

from env_server.front import autoscale, crash_blame, hang_detection
from env_server.front.worker_handle import WorkerHandle
from env_server.ipc.worker_status import SharedStatus, StatusSnapshot
from evalstream.wire import messages as wire
from rig.servers import serve
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until


def load_at(held=0.0, cpu=0.0, messages=0, threaded=0, seconds=1.5):
    """The load of a worker that has run at these rates per second."""
    load = autoscale.WorkerLoad()
    for tick in range(int(seconds * 10) + 1):
        now = tick / 10
        load.messages = int(messages * now)
        load.feed(now, StatusSnapshot(threaded=threaded, cpu=cpu * now, held=held * now))
    return load


@pytest.mark.parametrize(
    ("rates", "overloaded"),
    [
        pytest.param({"held": 0.95, "cpu": 0.95, "messages": 400}, True, id="a 5 ms grader"),
        pytest.param({"held": 1.0, "cpu": 0.01, "messages": 10}, True, id="a grader that blocks on I/O"),
        pytest.param({"cpu": 1.0, "messages": 10, "threaded": 7}, True, id="heavy tools on threads"),
        pytest.param({"held": 0.9, "cpu": 1.0, "messages": 10_000}, False, id="trivial episodes at full speed"),
        pytest.param({"held": 0.9, "cpu": 0.05, "messages": 500}, False, id="the same on a crowded machine"),
        pytest.param({"held": 0.3, "cpu": 0.3, "messages": 6}, False, id="a heavy grader with time to spare"),
        pytest.param({"cpu": 1.0}, False, id="loading tasks"),
        pytest.param({"messages": 10, "threaded": 7}, False, id="tools that wait"),
        pytest.param({"held": 1.0, "cpu": 1.0, "seconds": 0.8}, False, id="a short burst"),
    ],
)
def test_only_heavy_work_that_fills_a_worker_overloads_it(rates, overloaded):
    assert load_at(**rates).overloaded == overloaded


def test_a_pool_grows_only_when_all_are_overloaded_and_never_past_its_episodes_or_its_bound():
    busy, idle = load_at(held=1, cpu=1), load_at()
    assert autoscale.wanted_workers([busy], assigned=128, most=64) == 4
    assert autoscale.wanted_workers([busy], assigned=128, most=2) == 2
    assert autoscale.wanted_workers([busy], assigned=1, most=64) == 1
    assert autoscale.wanted_workers([busy, idle], assigned=128, most=64) == 2


@pytest.mark.parametrize("in_mid_step", [False, True])
def test_a_worker_that_is_descheduled_while_it_writes_its_status_is_not_taken_for_hung(in_mid_step):
    status, seen = SharedStatus.create(), []

    class Descheduled:
        """A number that lets the front read the status just as it is about to be stored."""

        def __init__(self, value):
            self.value = value

        def __float__(self):
            seen.append(status.read())
            return self.value

    status.enter_step(1, "rollout", 10.0, 1800.0 if in_mid_step else 11.0)
    if not in_mid_step:
        status.leave_step(0.1)
    status.enter_step(1 if in_mid_step else 2, "scoring", Descheduled(100.0), Descheduled(1900.0))

    assert [hang_detection.hangs(snapshot, 100) for snapshot in seen] == [False, False]
    assert hang_detection.hangs(status.read(), 2000)


def test_a_worker_is_judged_by_its_own_clock_however_far_that_is_behind():
    clock, step = hang_detection.WorkerClock(), StatusSnapshot(dispatch=1, since=10, deadline=20, heartbeat=9)
    verdicts = []
    for seconds in (5000, 11, 1):  # before the step was first seen, and then in it
        clock.feed(step, seconds)
        verdicts.append(hang_detection.hangs(step, clock.now))
    assert verdicts == [False, False, True]


def test_a_hang_is_an_outcome_only_for_a_sure_culprit():
    def told(snapshot, jobs):
        assert hang_detection.hangs(snapshot, 100)
        notices = crash_blame.after_hang(snapshot, jobs, 100)
        return [notice.blame if isinstance(notice, wire.Lost) else "cut off" for notice in notices]

    step = StatusSnapshot(dispatch=1, since=10, deadline=20, heartbeat=10)
    thread = StatusSnapshot(threaded=2, thread_deadline=20, heartbeat=10)
    assert told(step, [1, 2]) == ["cut off", "other"]
    assert told(step._replace(threaded=2, thread_deadline=999), [1, 2, 3]) == ["this", "this", "unknown"]
    assert told(thread, [1, 2]) == ["unknown", "this"]
    assert told(thread, [2]) == ["cut off"]
    assert not hang_detection.hangs(step._replace(deadline=200), 100)
    assert not hang_detection.hangs(thread._replace(heartbeat=99.9), 100)


@pytest.mark.slow
def test_an_overloaded_pool_grows_and_no_episode_is_dispatched_twice(ws):
    # Every grader blocks its worker, until one has run in a second process.
    body = """
        reply = await episode.chat().say(str(task["i"]))
        pathlib.Path(f"graded-{os.getpid()}").touch()
        if len(list(pathlib.Path().glob("graded-*"))) < 2:
            time.sleep(0.3)
        return reply == "ok"
    """
    ws.eval(ws.taskset(playing(body, size=200)), "-c4", "--serve.pool.max_workers", 2)

    assert (ws.source()["scored"], ws.source()["reward"]["mean"]) == (200, 1)
    assert len(list(ws.path.glob("graded-*"))) == 2
    assert len(ws.records("start")) == len(ws.model.requests) == 200


@pytest.mark.slow
def test_a_light_source_stays_at_one_worker(ws):
    ws.eval(ws.taskset(QUIZ), "--env.taskset.size", 3000, "--serve.pool.max_workers", 4)
    assert "growing" not in next(ws.folder().rglob("own.log")).read_text()
    assert len(ws.records("start")) == 3000


@pytest.mark.slow
def test_a_standalone_static_pool_shares_episodes_and_outlives_an_edit_to_the_taskset(ws):
    body = "await episode.chat().say('hello')\nreturn Score(1, metrics={'pid': os.getpid()})"
    header = "pathlib.Path(f'loaded-{os.getpid()}').touch()"
    server, address = serve(ws, ws.taskset(playing(body, size=4, header=header)), "--serve.pool.num_workers", 2)
    wait_until(lambda: len(list(ws.path.glob("loaded-*"))) == 2)

    def pids(name):
        ws.eval("own.py", "--serve.address", address, name=name)
        return Counter(int(episode["metrics"]["pid"]) for episode in ws.episodes(name))

    first, second = server.descendants("env_server.worker")
    assert pids("both") == {first.pid: 2, second.pid: 2}
    code = (ws.path / "own.py").read_text()
    ws.write("own.py", code + "\nedited = True\n")
    first.kill()
    wait_until(lambda: "Staying at 1 workers, as the taskset's code changed" in server.err)
    ws.write("own.py", code)
    assert pids("one") == {second.pid: 4}


def test_a_worker_that_has_been_ended_holds_no_descriptor_of_the_front_process():
    async def start_and_end():
        closed = asyncio.Event()
        spec = wire.ServerSpec(wire.TasksetSpec("arithmetic"), "")
        greeted = asyncio.Event()
        worker = WorkerHandle(spec, lambda *_: greeted.set(), lambda _: closed.set())
        await greeted.wait()
        worker.end()
        await closed.wait()
        return worker

    gc.collect()
    before = psutil.Process().num_fds()
    worker = asyncio.run(start_and_end())
    assert not worker.child.is_alive
    assert psutil.Process().num_fds() <= before

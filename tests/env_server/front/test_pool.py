"""Spreading a source's episodes over worker processes."""

import asyncio
from collections import Counter

import pytest

from env_server.front import autoscale, crash_blame
from env_server.ipc.worker_status import StatusSnapshot
from evalstream.wire import messages as wire
from rig.servers import prompts, serve
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until


def gauged(held=0.0, cpu=0.0, messages=0, threaded=0, seconds=1.5):
    """A gauge that has watched a worker with these rates, each for one second."""
    gauge = autoscale.WorkerLoad()
    for tick in range(int(seconds * 10) + 1):
        now = tick / 10
        gauge.feed(now, StatusSnapshot(threaded=threaded, cpu=cpu * now, held=held * now), int(messages * now))
    return gauge


@pytest.mark.parametrize(
    ("rates", "strained"),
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
def test_only_heavy_work_that_fills_a_worker_strains_it(rates, strained):
    assert gauged(**rates).strained == strained


def test_a_pool_grows_only_when_all_are_strained_and_never_past_its_jobs_or_its_bound():
    busy, idle = gauged(held=1, cpu=1), gauged()
    assert autoscale.wanted_workers([busy], jobs=128, most=64) == 4
    assert autoscale.wanted_workers([busy], jobs=128, most=2) == 2
    assert autoscale.wanted_workers([busy], jobs=1, most=64) == 1
    assert autoscale.wanted_workers([busy, idle], jobs=128, most=64) == 2


def test_only_a_wide_gap_moves_episodes_and_only_cheap_ones_a_few_times():
    assert autoscale.surplus(16, [16, 0, 0, 0], 0) == 12
    assert autoscale.surplus(2, [2, 0], 0) == 1
    assert autoscale.surplus(1, [1, 0], 0) == autoscale.surplus(40, [40, 30], 30) == 0
    jobs = [
        autoscale.Assignment(1, "moved once", 0, moves=1),
        autoscale.Assignment(2, "fresh", 0),
        autoscale.Assignment(3, "slow set-up", 0, redo=5),
        autoscale.Assignment(4, "moved often", 0, moves=3),
        autoscale.Assignment(5, None, 0),
    ]
    assert [job.id for job in autoscale.choose_moves(jobs, 5)] == [2, 1]


def test_a_hang_is_an_outcome_only_for_a_sure_culprit():
    def told(reading, jobs):
        assert crash_blame.hangs(reading, 100)
        notices = crash_blame.after_hang(reading, jobs, 100)
        return [notice.blame if isinstance(notice, wire.Lost) else "cut off" for notice in notices]

    step = StatusSnapshot(dispatch=1, since=10, deadline=20, pulse=10)
    thread = StatusSnapshot(threaded=2, thread_deadline=20, pulse=10)
    assert told(step, [1, 2]) == ["cut off", "other"]
    assert told(step._replace(threaded=2, thread_deadline=999), [1, 2, 3]) == ["this", "this", "unknown"]
    assert told(thread, [1, 2]) == ["unknown", "this"]
    assert told(thread, [2]) == ["cut off"]
    assert not crash_blame.hangs(step._replace(deadline=200), 100)
    assert not crash_blame.hangs(thread._replace(pulse=99.9), 100)


@pytest.mark.slow
def test_episodes_that_were_all_dispatched_spread_unless_their_set_up_was_slow(ws):
    # Each grader blocks until graders have run in two processes, which takes a move.
    body = """
        if task["i"] < 2:
            with episode.phase("setup"):
                await asyncio.sleep(1.5)
        reply = await episode.chat().say(str(task["i"]))
        with open("graded", "a") as file:
            print(task["i"], os.getpid(), file=file)
        while len({line.split()[1] for line in open("graded")}) < 2:
            time.sleep(0.02)
        return reply == "ok"
    """

    async def all_at_once(request):
        while len(ws.model.requests) < 8:
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = all_at_once
    ws.eval(ws.taskset(playing(body, size=8)), "--serve.pool.max_workers", 2)

    assert (ws.source()["scored"], ws.source()["reward"]["mean"]) == (8, 1)
    assert prompts(ws.model) == list("01234567")
    assert sorted(line[0] for line in (ws.path / "graded").read_text().splitlines()) == list("01234567")
    starts = Counter(start["task"] for start in ws.records("start"))
    assert starts["t0"] == starts["t1"] == 1 and max(starts.values()) == 2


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

"""A taskset that stops waiting for a reply, through real runs. Files order the events, and long waits are skipped."""

import asyncio

import pytest

from rig.model import after, failure
from rig.tasksets import playing
from rig.workspace import wait_until

HELPERS = """
import types
from env_server.dispatch import loop_accounting

skipped = []
loop_accounting.running_time = types.SimpleNamespace(now=lambda: time.monotonic() + sum(skipped))

async def skip(seconds):
    "Move the worker's clock on, outside any episode's step, as if the episode had waited so long."
    asyncio.get_running_loop().call_soon(skipped.append, seconds)
    await asyncio.sleep(0)

async def say_or_give_up(episode, text):
    "The reply; or None, after a wait of over a second, if the model says that it is holding this request."
    began, held = loop_accounting.running_time.now(), pathlib.Path(f"held-{text}")
    asking = asyncio.create_task(episode.chat().say(text))
    while not held.exists() or os.path.exists(f"gave-up-{text}"):
        if (await asyncio.wait([asking], timeout=0.02))[0]:
            return asking.result()
    await skip(1.01)
    asking.cancel()
    await asyncio.wait([asking])
    held.write_text(str(loop_accounting.running_time.now() - began))
    held.rename(f"gave-up-{text}")
"""


def taskset(ws, body, size=1):
    return ws.taskset(HELPERS + playing(body, size))


def outcomes(ws):
    return {e["task"]: e["error"]["type"] if e.get("error") else (e["reward"], e["stop"]) for e in ws.episodes()}


async def appears(path):
    while not path.exists():
        await asyncio.sleep(0.02)


def throttle(ws, request):
    """Refuse until the taskset has given up, and then answer at once."""
    if (ws.path / f"gave-up-{request.first}").exists():
        return "ok"
    (ws.path / f"held-{request.first}").touch()
    return failure(503, "busy")


async def think_too_long(ws, request):
    """Take longer than the taskset waited, however long that was."""
    (ws.path / f"held-{request.first}").touch()
    await appears(gave_up := ws.path / f"gave-up-{request.first}")
    return await after(float(gave_up.read_text()), "ok")


def test_a_deadline_of_the_tasksets_own_scores_only_the_models_slowness(ws):
    # One at a time, since a skip would lengthen the other's wait.
    flags = taskset(ws, 'return await say_or_give_up(episode, str(task["i"])) == "ok"', size=2), "-c1"
    ws.model.script = lambda request: (throttle if request.first == "0" else think_too_long)(ws, request)
    ws.eval(*flags, status=1)
    assert outcomes(ws) == {"t0": "GaveUp", "t1": (0, "done")}
    calls = len(ws.model.requests)
    ws.eval(*flags, "--resume")
    assert (outcomes(ws)["t0"], len(ws.model.requests)) == ((1, "done"), calls)


@pytest.mark.slow
def test_turns_lost_to_back_off_do_not_make_a_zero_of_the_turn_limit(ws):
    body = """
        while not (reply := await say_or_give_up(episode, "hi")):
            pass
        return reply == "ok"
    """
    ws.model.script = lambda request: throttle(ws, request)
    ws.eval(taskset(ws, body), "--env.agent.max_turns", 1, status=1)
    assert outcomes(ws) == {"t0": "GaveUp"}
    ws.eval("own.py", "--env.agent.max_turns", 1, "--resume")
    assert outcomes(ws) == {"t0": (1, "done")}


def test_a_call_that_is_dropped_because_of_a_limit_leaves_the_score(ws):
    body = """
        async def exceed():
            await episode.chat().say("first")
            await skip(60)
            await episode.chat().say("third")
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(episode.chat().say("dropped"))
                group.create_task(exceed())
        finally:
            pathlib.Path("gave-up-dropped").touch()
    """
    ws.model.script = lambda request: "ok" if request.first == "first" else throttle(ws, request)
    ws.eval(taskset(ws, body), "--env.agent.max_turns", 2)
    assert outcomes(ws) == {"t0": (0, "max_turns")}


@pytest.mark.slow
def test_a_reply_that_a_stalled_worker_reads_too_late_is_not_the_policys_zero(ws):
    body = """
        def stall():  # outside any episode's steps, as a long garbage collection is
            pathlib.Path("stalled").touch()
            while not os.path.exists("recorded"):
                time.sleep(0.02)
            skipped.append(60)
            asking.cancel()
        asking = asyncio.create_task(episode.chat().say("hi"))
        while not os.path.exists("asked"):
            await asyncio.sleep(0.02)
        asyncio.get_running_loop().call_soon(stall)
        await asyncio.wait([asking])
        return 0
    """

    async def script(request):
        (ws.path / "asked").touch()
        await appears(ws.path / "stalled")
        return "ok"

    ws.model.script = script
    run = ws.start(taskset(ws, body))
    wait_until(lambda: (ws.path / "stalled").exists() and ws.records("turn"))
    (ws.path / "recorded").touch()
    run.wait(1)
    assert outcomes(ws) == {"t0": "GaveUp"}


@pytest.mark.slow
def test_an_episode_that_blocks_and_then_drops_a_call_keeps_its_score(ws):
    body = """
        spare = asyncio.create_task(episode.chat().say("hi"))
        await asyncio.sleep(0)
        skipped.append(60)  # within its own step, so as if it had blocked
        spare.cancel()
        await asyncio.wait([spare])
        pathlib.Path("gave-up-hi").touch()
        return 1
    """
    ws.model.script = lambda request: throttle(ws, request)
    ws.eval(taskset(ws, body))
    assert outcomes(ws) == {"t0": (1, "done")}


@pytest.mark.slow
def test_a_task_that_keeps_giving_up_on_calls_does_not_hold_its_episode_open(ws):
    body = """
        gave_up = asyncio.Event()
        async def poll():
            await say_or_give_up(episode, "slow")
            gave_up.set()
            while True:
                asking = asyncio.create_task(episode.chat().say("again"))
                await asyncio.sleep(0)
                await skip(2)
                asking.cancel()
                await asyncio.sleep(0.02)
        polling = asyncio.create_task(poll())
        return await gave_up.wait()
    """
    ws.model.script = lambda request: think_too_long(ws, request) if request.first == "slow" else "ok"
    ws.eval(taskset(ws, body))
    assert outcomes(ws) == {"t0": (1, "done")}

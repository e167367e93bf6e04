"""A run that is suspended, or whose provider stalls, for longer than its deadlines."""

import asyncio
import signal
import time

import psutil
import pytest

from rig.tasksets import DIALOGUE, playing
from rig.workspace import signal_all, wait_until

DEADLINE = 8  # it must not pass before the suspension, however busy the machine

BODY = f"""
    async def released():
        while not os.path.exists("released"):
            await asyncio.sleep(0.02)

    case, chat = ["call", "blocking", "awaiting", "scoring", "command"][task["i"]], episode.chat()
    sandbox = await episode.sandbox() if case == "command" else None
    with episode.phase("setup", timeout=600):  # until all are ready, however slow the machine
        pathlib.Path(f"ready-{{case}}").touch()
        while len(list(pathlib.Path().glob("ready-*"))) < 5:
            await asyncio.sleep(0.02)
        while case == "blocking" and not os.path.exists("others-wait"):
            await asyncio.sleep(0.02)
    if case != "command":
        pathlib.Path(f"waiting-{{case}}").touch()
    if case == "call":
        await chat.say("held")
    elif case == "blocking":
        while not os.path.exists("released"):
            time.sleep(0.02)
    elif case == "awaiting":
        await asyncio.wait_for(released(), {DEADLINE})
    elif case == "scoring":
        with episode.phase("scoring", timeout={DEADLINE}):
            await released()
    else:
        wait = f"cd {{os.getcwd()}}; touch waiting-command; until [ -e released ]; do sleep 0.02; done"
        assert not (await sandbox.run(wait, timeout={DEADLINE})).timed_out
    return await chat.say(case) == "ok"
"""


@pytest.mark.slow
@pytest.mark.parametrize("whom", ["tree", "worker"])
def test_no_deadline_runs_while_we_are_suspended(ws, whom):
    async def script(request):
        while request.last == "held" and not (ws.path / "released").exists():
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = script if whom == "tree" else lambda request: "ok"
    flags = "--env.agent.timeout.rollout", DEADLINE, "--client.timeout", DEADLINE, "--serve.pool.max_workers", 1
    run = ws.start(ws.taskset(playing(BODY, size=5)), *flags, "--env.agent.runtime.type", "subprocess")
    wait_until(lambda: len(list(ws.path.glob("waiting-*"))) == 4 and ws.model.requests)
    (ws.path / "others-wait").touch()
    wait_until((ws.path / "waiting-blocking").exists)
    everyone = [psutil.Process(run.process.pid), *run.descendants()]
    stopped = everyone if whom == "tree" else run.descendants("env_server.worker")
    signal_all(stopped, signal.SIGSTOP)
    time.sleep(DEADLINE + 2)  # also beyond the grace that a blocked worker gets
    signal_all(stopped, signal.SIGCONT)
    time.sleep(0.3)  # so that each deadline is checked before its wait is over
    (ws.path / "released").touch()
    run.wait(0)

    assert [(episode["reward"], episode["stop"]) for episode in ws.episodes()] == [(1, "done")] * 5
    assert (len(ws.records("start")), len(ws.records("turn")), ws.records("failure")) == (5, 6, [])
    assert max(turn["seconds"] for turn in ws.records("turn")) < DEADLINE


@pytest.mark.slow
def test_a_provider_that_answers_nobody_for_longer_than_the_deadline_costs_no_score(ws):
    back_at = []

    async def script(request):
        if request.number == 6:
            back_at.append(time.monotonic() + DEADLINE + 2)
        await asyncio.sleep(back_at[0] - time.monotonic() if back_at else 0)
        return "ok"

    ws.model.script = script
    ws.eval(ws.taskset(DIALOGUE), "--env.agent.timeout.rollout", DEADLINE)
    assert (ws.source()["reward"]["mean"], ws.source()["stops"]) == (1, {"done": 3})
    assert ws.source()["usage"]["timed_out_calls"]

"""Random failures and random kills change nothing in the result.

`CHAOS_KILLS=100 uv run pytest tests/end_to_end/test_chaos.py` is the long run, and CHAOS_SEED picks another one.
"""

import contextlib
import hashlib
import json
import os
import random
import signal
import time

import psutil
import pytest
from aiohttp import web

from rig.model import after, failure, tool_call
from rig.workspace import wait_until

KILLS = int(os.environ.get("CHAOS_KILLS", "6"))

GAME = """
class Game(Taskset):
    size: int

    def tasks(self):
        for i in range(0, self.size, 4):
            yield from ({"i": i}, {"i": i + 1}, Chain([{"i": i + 2}, {"i": i + 3}]))

    async def run(self, task, episode):
        total = sum(link.score.reward for link in episode.earlier)

        def add(amount: int) -> str:
            nonlocal total
            total += amount
            return f"{total} at {time.time_ns()}"

        chat = episode.chat(tools=[add])
        for turn in range(3):
            total += len(await chat.say(f"{task['i']}/{episode.rollout}/{turn}/{episode.rng.random()}"))
        return total % 7 / 6
"""


def call_name(messages):
    """Unique to one call of one episode, and free of the tools' timestamps."""
    return json.dumps([[message["content"] for message in messages if message["role"] == "user"], len(messages)])


def faithful(request):
    value = hashlib.sha256(call_name(request.messages).encode()).digest()[0]
    if request.messages[-1]["role"] == "user" and value % 2:
        return tool_call("add", json.dumps({"amount": value}))
    return "x" * (value % 13)


def results(ws, name):
    return {(e["task"], e["rollout"]): (e["reward"], e["stop"], len(e["turns"])) for e in ws.episodes(name)}


@pytest.mark.timeout(120 + 20 * KILLS)
def test_a_run_under_random_failures_and_kills_ends_as_an_undisturbed_one_does(ws):
    rng = random.Random(int(os.environ.get("CHAOS_SEED", "0")))
    flags = ws.taskset(GAME), "--env.taskset.size", 8 * KILLS, "-r", 2, "--resume"
    ws.model.script = faithful
    ws.eval(*flags, name="calm")
    calls = len(ws.model.requests)
    stream, repeats, in_stream, read = ws.folder() / "traces.jsonl", [], set(), [0]
    turns = {}

    def note_new_turns():
        with stream.open("rb") as file:
            file.seek(read[0])
            for line in file.read().split(b"\n")[:-1]:
                read[0] += len(line) + 1
                if (turn := json.loads(line))["kind"] == "turn":
                    before = turns.get(turn["parent"], [])[: turn["keep"]]
                    turns[turn["id"]] = [*before, *turn["messages"], turn["reply"]["message"]]
                    in_stream.add(call_name(turns[turn["id"]][:-1]))

    def flaky(request):
        note_new_turns()
        if call_name(request.messages) in in_stream:
            repeats.append(call_name(request.messages))
        if (luck := rng.random()) < 0.02:
            request.raw.transport.abort()
        faults = [failure(500, "oops"), failure(429, "busy", {"Retry-After": "0.02"}), web.Response(text="<html>")]
        return after(rng.random() * 0.1, rng.choice(faults) if luck < 0.07 else faithful(request))

    ws.model.script = flaky
    running, kills = ws.start(*flags, "-c", 12), 0
    while kills < KILLS:
        # Mostly in the thick of it, and now and then while something is still starting.
        goal = len(in_stream) + (rng.randrange(calls // KILLS) if rng.random() < 0.8 else 0)
        wait_until(lambda goal=goal, running=running: len(in_stream) >= goal or running.process.poll() is not None)
        time.sleep(rng.random() * 0.05)
        if running.process.poll() is None:
            victim = ["launcher", "env_server", "env_server.worker"][kills % 3]
            victims = [running.process] if victim == "launcher" else running.descendants(victim)
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                rng.choice(victims).send_signal(signal.SIGKILL)
                kills += 1
                if victim == "launcher":
                    running.wait()
        if running.process.poll() is not None:
            assert running.process.returncode in (1, -signal.SIGKILL), running.err
            running = ws.start(*flags, "-c", 12)
    assert len(in_stream) < calls, "the run ended before the last kill"
    if running.wait().status != 0:
        ws.eval(*flags)

    assert results(ws, "run") == results(ws, "calm")
    assert (ws.source()["reward"], ws.source()["diverged"]) == (ws.source("calm")["reward"], 0)
    assert not repeats
    assert len(ws.records("turn")) == calls
    wait_until(lambda: not ws.survivors())

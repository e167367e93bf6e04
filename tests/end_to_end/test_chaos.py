"""Random faults of the provider, kills and suspensions change nothing in the result.

The long run is `CHAOS_FAULTS=1000 uv run pytest -s -n 0 -m slow tests/end_to_end/test_chaos.py`.
CHAOS_SEED picks other faults.
"""

import asyncio
import contextlib
import hashlib
import itertools
import json
import os
import random
import signal
from collections import Counter

import psutil
import pytest
from aiohttp import web

from rig.model import completion, failure, tool_call
from rig.workspace import signal_all, wait_until

FAULTS = int(os.environ.get("CHAOS_FAULTS", "100"))

# Each of these takes seconds, so their number grows only with the square root of FAULTS.
COSTLY = [
    *[("kill", whom) for whom in ("launcher", "env_server", "env_server.worker")] * 2,
    *[("outlast the deadline", whom) for whom in ("launcher", "tree", "provider")],
] * round((FAULTS / 100) ** 0.5)
CHEAP = [
    *[("suspend", whom) for whom in ("launcher", "tree", "env_server", "env_server.worker")],
    ("hang", "briefly"),
    *[("refuse", how) for how in ("500", "429", "html", "hang up")] * 6,
    *[("cut", how) for how in ("with [DONE]", "by hanging up")] * 8,
]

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


def draw(request):
    return hashlib.sha256(call_name(request.messages).encode()).digest()[0]


def is_filtered(request):
    return draw(request) < 6


def faithful(request):
    if is_filtered(request):
        return completion("", "content_filter")
    if request.messages[-1]["role"] == "user" and draw(request) % 2:
        return tool_call("add", json.dumps({"amount": draw(request)}))
    return "x" * (draw(request) % 13)


def results(ws, name):
    return {(e["task"], e["rollout"]): (e["reward"], e["stop"], len(e["turns"])) for e in ws.episodes(name)}


class Chaos:
    """The model's script. It causes each fault once enough turns are on record, so no machine can outrun it."""

    def __init__(self, ws, rng, calls, deadline):
        self.run = None
        self.plan = [*COSTLY, *itertools.islice(itertools.cycle(CHEAP), FAULTS - len(COSTLY))]
        rng.shuffle(self.plan)
        self.caused, self.repeats = Counter(), []
        self._rng, self._deadline, self._calls = rng, deadline, calls
        self._stream, self._read = ws.folder() / "traces.jsonl", 0
        self._turns, self._recorded = {}, set()
        self._provider_is_up, self._is_disturbed = asyncio.Event(), False
        self._provider_is_up.set()

    async def __call__(self, request):
        self._note_new_turns()
        if call_name(request.messages) in self._recorded:
            self.repeats.append(call_name(request.messages))
        answer = None
        is_due = len(self._recorded) >= 0.7 * self._calls * (1 - len(self.plan) / FAULTS)
        if self.plan and is_due and not self._is_disturbed:
            self.caused[fault := self.plan.pop()] += 1
            answer = await getattr(self, "_" + fault[0].replace(" ", "_"))(fault[1], request)
        await self._provider_is_up.wait()
        await asyncio.sleep(self._rng.random() * 0.05)
        if answer is None and is_filtered(request):
            self.caused["filter", "a prompt"] += 1
            routes = [failure(400, "No.", code="content_filter"), failure(403, "The input was flagged"), None]
            answer = self._rng.choice(routes)
        return faithful(request) if answer is None else answer

    async def _kill(self, whom, request):
        if victims := self._processes(whom):
            signal_all([self._rng.choice(victims)], signal.SIGKILL)

    async def _suspend(self, whom, request, seconds=None):
        victims = self._processes(whom)
        signal_all(victims, signal.SIGSTOP)
        self._end_after(seconds or self._rng.random() * 0.6, lambda: signal_all(victims, signal.SIGCONT))

    async def _hang(self, how, request, seconds=None):
        self._provider_is_up.clear()
        self._end_after(seconds or self._rng.random() * 0.3, self._provider_is_up.set)

    async def _outlast_the_deadline(self, whom, request):
        await (self._hang if whom == "provider" else self._suspend)(whom, request, self._deadline + 2)

    async def _refuse(self, how, request):
        if how == "hang up" and request.raw.transport:
            request.raw.transport.abort()
        refusals = {"429": failure(429, "busy", {"Retry-After": "0.02"}), "html": web.Response(text="<html>")}
        return refusals.get(how, failure(500, "oops"))

    async def _cut(self, how, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        chunk = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "a sentence cut in the mid"}}]}
        with contextlib.suppress(ConnectionError):
            await response.prepare(request.raw)
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            if how == "with [DONE]":
                await response.write(b"data: [DONE]\n\n")
            else:
                request.raw.transport.abort()
        return response

    def _end_after(self, seconds, action):
        def end():
            action()
            self._is_disturbed = False

        self._is_disturbed = True
        asyncio.get_running_loop().call_later(seconds, end)

    def _processes(self, whom):
        own = []
        with contextlib.suppress(psutil.NoSuchProcess):
            own = [psutil.Process(self.run.process.pid)] if whom in ("launcher", "tree") else []
        return own + self.run.descendants(None if whom == "tree" else whom)

    def _note_new_turns(self):
        with self._stream.open("rb") as file:
            file.seek(self._read)
            for line in file.read().split(b"\n")[:-1]:
                self._read += len(line) + 1
                if (turn := json.loads(line))["kind"] == "turn":
                    before = self._turns.get(turn["parent"], [])[: turn["keep"]]
                    self._turns[turn["id"]] = [*before, *turn["messages"], turn["reply"]["message"]]
                    self._recorded.add(call_name(self._turns[turn["id"]][:-1]))


@pytest.mark.timeout(1200 + 3 * FAULTS)
@pytest.mark.slow
def test_a_run_under_random_faults_ends_as_an_undisturbed_one_does(ws):
    rng = random.Random(int(os.environ.get("CHAOS_SEED", "0")))
    flags = ws.taskset(GAME), "--env.taskset.size", FAULTS // 2, "-r", 2, "-c", 12, "--resume"
    flags += "--client.stream", "--env.agent.on_filter", "score"
    ws.model.script = faithful
    ws.eval(*flags, name="calm")
    calls = len(ws.records("turn", "calm"))
    # Far more than an episode needs on this machine. The longest faults last longer still.
    deadline = 4 + 10 * ws.source("calm")["timing"]["episode"]["p50"]

    chaos = ws.model.script = Chaos(ws, rng, calls, deadline)
    while chaos.run is None or chaos.run.wait(seconds=None).status != 0:
        assert chaos.run is None or chaos.run.process.returncode == -signal.SIGKILL, chaos.run.err
        chaos.run = ws.start(*flags, "--env.agent.timeout.rollout", deadline)
        if chaos.caused["kill", "launcher"] % 2:  # every other launch also loses a child that is still starting
            signal_all(wait_until(chaos.run.descendants)[-1:], signal.SIGKILL)
            chaos.caused["kill", "a child, while starting"] += 1
    print(f"\n{calls} calls, a deadline of {deadline:.1f} s, and these faults:")
    print(*(f"{count:5} {': '.join(fault)}" for fault, count in sorted(chaos.caused.items())), sep="\n")

    assert not chaos.plan and ws.source()["stops"]["filtered"]
    assert results(ws, "run") == results(ws, "calm")
    assert (ws.source()["reward"], ws.source()["diverged"]) == (ws.source("calm")["reward"], 0)
    assert not chaos.repeats
    assert len(ws.records("turn")) == calls
    wait_until(lambda: not ws.survivors())

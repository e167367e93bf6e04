"""The real prime-runs SDK, against a mock of the platform on loopback."""

import gzip
import importlib.util
import json
import signal

import pytest
from aiohttp import web

from orchestrator.monitors import prime_documents
from rig.model import failure, never, tool_call
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("prime_runs"), reason="needs the prime extra")

KEY = "prime-test-key-123456"


class Platform:
    def __init__(self, server):
        self.calls, self.episodes, self.samples = [], [], []
        self.faults = {}
        """By path: what to answer instead."""
        answers = {
            "/environmentshub/resolve": {"data": {"id": "env1"}},
            "/evaluations/": {"evaluation_id": "ev1"},
            "/traces": {"upload_id": "0" * 64, "status": "committed"},
            **{f"/evaluations/ev1{tail}": {} for tail in ("", "/samples", "/finalize")},
        }
        for path, answer in answers.items():
            server.routes[f"/api/v1{path}"] = lambda raw, path=path, answer=answer: self._handle(raw, path, answer)

    async def _handle(self, raw, path, answer):
        body = (await raw.post())["traces"].file.read() if path == "/traces" else await raw.read()
        assert raw.headers["Authorization"] == f"Bearer {KEY}"
        if path in self.faults:
            return self.faults[path]()
        if path == "/traces":
            lines = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body
            self.episodes += map(json.loads, lines.splitlines())
        elif path.endswith("/samples"):
            self.samples += json.loads(body)["samples"]
        else:
            self.calls.append((path, json.loads(body)))
        return web.json_response(answer)

    def bodies(self, path):
        return [body for called, body in self.calls if called == path]

    @property
    def statuses(self):
        return [body["status"] for body in self.bodies("/evaluations/ev1") if "status" in body]


@pytest.fixture
def platform(ws, models):
    server = models()
    origin = server.url.removesuffix("/v1")
    urls = dict.fromkeys(("PRIME_API_BASE_URL", "PRIME_TRACES_URL", "PRIME_FRONTEND_URL"), origin)
    ws.env |= urls | {"PRIME_API_KEY": KEY, "HOME": str(ws.path)}
    return Platform(server)


@pytest.mark.slow
def test_one_evaluation_is_opened_streamed_and_closed_over_a_kill_and_a_failure(ws, model, platform):
    model.script = lambda request: "ok" if request.last == "q0" else never()
    running = ws.start(ws.taskset(QUIZ), "--monitors.prime")
    wait_until(lambda: platform.episodes and '"sent"' in (ws.folder() / "monitors/prime.jsonl").read_text())
    running.signal(signal.SIGKILL)
    assert "/dashboard/evaluations/ev1" in running.wait().err and platform.statuses == []

    model.script = lambda request: failure(400, "no") if request.last == "q3" else "ok"
    platform.faults["/traces"] = lambda: failure(403, f"not with {KEY}")
    done = ws.command("eval", "--resume", ws.folder(), status=1)
    assert "prime monitor failed" in done.err and KEY not in done.err
    assert platform.statuses == ["FAILED"] and len(platform.episodes) == 1

    model.script, platform.faults = lambda request: "wrong", {}
    for _ in range(2):
        ws.command("eval", "--resume", ws.folder())
    [created], [finalized] = platform.bodies("/evaluations/"), platform.bodies("/evaluations/ev1/finalize")
    assert (created["name"], created["model_name"], created["environments"]) == ("run", "scripted", [{"id": "env1"}])
    assert finalized["metrics"]["avg_reward"] == 0.75
    sent = sorted(
        (e["task"]["key"], e["run"]["id"], e["traces"][0]["rewards"]["reward"]["score"]) for e in platform.episodes
    )
    assert sent == [("t0", "ev1", 1), ("t1", "ev1", 1), ("t2", "ev1", 1), ("t3", "ev1", 0)]


@pytest.mark.slow
def test_uploads_are_episodes_that_verifiers_reads(ws, model, platform):
    episodes = pytest.importorskip("verifiers.v1.episode")
    body = """
    def look(where: str) -> str:
        "Look."
        return "a cat"
    await episode.chat(system="Hi.", tools=[look]).say([{"type": "text", "text": "go"}])
    return Score(0.5, metrics={"m": 2}) if await episode.chat("judge").say("grade") else 0
    """
    taskset = ws.taskset(playing(body, header="seats = {'agent': 'policy', 'judge': 'judge'}"))
    look = tool_call("look", '{"where": "up"}', reasoning="hm")
    model.script = lambda request: look if "tools" in request.body and not request.turn else "ok"
    ws.eval(taskset, "--monitors.prime", "--env.judge.model", "scripted")
    [episode] = map(episodes.WireEpisode.model_validate, platform.episodes)
    agent, judge = episode.traces
    assert (agent.reward, agent.metrics, agent.num_turns, judge.agent.trainable) == (0.5, {"m": 2}, 2, False)
    messages = agent.branches[-1].messages
    assert [message.role for message in messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert (messages[2].tool_calls[0].name, messages[2].reasoning_content) == ("look", "hm")


@pytest.mark.slow
def test_an_account_without_traces_gets_samples_and_a_bad_key_stops_the_run_first(ws, model, platform):
    platform.faults["/environmentshub/resolve"] = lambda: failure(401, "bad key")
    refused = ws.eval(ws.taskset(QUIZ), "--monitors.prime", status=2)
    assert "prime monitor could not start" in refused.err and model.requests == [] and not ws.folder().exists()

    platform.faults = {"/traces": lambda: failure(403, "off", code="service_not_enabled")}
    model.script = lambda request: failure(400, "no") if request.last == "q2" else "ok"
    ws.eval("own.py", "--monitors.prime", "-n", 3, "-r", 2, "--max_error_rate", 0.5)
    [finalized] = platform.bodies("/evaluations/ev1/finalize")
    assert (finalized["metrics"]["avg_reward"], finalized["metrics"]["avg_error"]) == (1, 1 / 3)
    rows = sorted((s["example_id"], s["rollout_number"], s["prompt"][0]["content"]) for s in platform.samples)
    assert rows == [(0, 1, "q0"), (0, 2, "q0"), (1, 1, "q1"), (1, 2, "q1")]


@pytest.mark.slow
def test_a_hanging_upload_neither_holds_the_run_or_a_signal_nor_leaves_the_evaluation_open(ws, platform):
    platform.faults["/traces"] = never
    running = ws.start(ws.taskset(QUIZ), "--monitors.prime", "--monitors.drain_timeout", 3600)
    wait_until((ws.folder() / "summary.json").exists)
    wait_until(lambda: "Waiting up to 3600 s for monitors: prime" in running.err)
    running.signal(signal.SIGTERM)
    done = running.wait(143)
    assert "has not caught up" in done.err and len(platform.bodies("/evaluations/ev1/finalize")) == 1


@pytest.mark.parametrize(("role", "shown"), [("prompt", "user"), ("likelihood", "user"), ("developer", "system")])
def test_a_role_that_the_platform_lacks_is_sent_as_its_nearest(role, shown):
    assert prime_documents._message({"role": role, "content": "2 + 2 ="}) == {"role": shown, "content": "2 + 2 ="}

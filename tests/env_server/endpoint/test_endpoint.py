"""Code with an HTTP client of its own, behind an episode's endpoint."""

import importlib.util
import re
import signal
import sys

import pytest

from env_server.endpoint.replay_stable_messages import History
from env_server.endpoint.request import read_request
from evalstream.adapters.verifiers.episode_context import EpisodeContext, VerifiersError, current
from evalstream.adapters.verifiers.find_installed import is_installed
from evalstream.adapters.verifiers.network_guard import block_outside_hosts, proxy_ports
from evalstream.dialects import chat
from evalstream.dialects.base import UnsupportedRequest
from evalstream.messages import Reply
from evalstream.system.json_values import dumps, loads
from rig.model import after, failure, never, tool_call
from rig.workspace import ROOT, wait_until

needs_openai = pytest.mark.skipif(not importlib.util.find_spec("openai"), reason="needs the verifiers extra's openai")

CLIENT = """
import aiohttp, contextlib, uuid

def user(text):
    return {"role": "user", "content": text}

async def post(endpoint, messages, path="/chat/completions", patience=None, **fields):
    headers, timeout = {"Authorization": f"Bearer {endpoint.api_key}"}, aiohttp.ClientTimeout(patience)
    async with aiohttp.request(
        "POST", endpoint.base_url + path, json={"messages": messages, **fields}, headers=headers, timeout=timeout
    ) as response:
        body = await response.json()
        return body["choices"][0]["message"] if "choices" in body else response.status

class Cases(Taskset):
    def tasks(self):
        return [{"case": name} for name in vars(type(self)) if name.startswith("case_")]

    def key(self, task):
        return task["case"][5:]

    async def run(self, task, episode):
        return await getattr(self, task["case"])(episode)
"""


def outcomes(ws):
    return {e["task"]: e["error"]["type"] if e.get("error") else (e["reward"], e["stop"]) for e in ws.episodes()}


def test_limits_and_refusals_decide_the_outcome_whatever_the_agent_does_and_a_retry_costs_no_call(ws):
    code = """
class Agents(Cases):
    async def case_stubborn(self, episode):
        async with episode.endpoint() as endpoint:
            while True:
                with contextlib.suppress(Exception):
                    await post(endpoint, [user("stubborn")])

    async def case_deaf(self, episode):
        async with episode.endpoint() as endpoint:
            for _ in range(4):
                with contextlib.suppress(BaseException):
                    await post(endpoint, [user("deaf")])
        return 1

    async def case_idle(self, episode):
        try:
            async with episode.endpoint():
                episode.phase("rollout", timeout=0.01)
                await asyncio.Event().wait()
        except LimitReached:
            return 0.5

    async def case_impatient(self, episode):
        async with episode.endpoint() as endpoint:
            while True:
                with contextlib.suppress(TimeoutError):
                    return (await post(endpoint, [user("slow")], patience=0.5))["content"] == "ok"

    async def case_twice(self, episode):
        async with episode.endpoint() as endpoint:
            await asyncio.gather(*(post(endpoint, [user("twice")], model="other", temperature=2) for _ in range(2)))
        return await post(endpoint, [user("closed")]) == 401

    async def case_unsupported(self, episode):
        async with episode.endpoint() as endpoint:
            await post(endpoint, [user("several")], n=3)
        return 0

    async def case_elsewhere(self, episode):
        async with episode.endpoint() as endpoint:
            await post(endpoint, [user("elsewhere")], "/completions")
        return 0
"""
    ws.model.script = lambda request: after(2.5, "ok") if request.first == "slow" else "ok"
    taskset = ws.taskset(CLIENT + code) + ":Agents"
    ws.eval(taskset, "--env.agent.max_turns", "2", "--sampling.temperature", "0.5", status=1)
    assert outcomes(ws) == {
        "stubborn": (0, "max_turns"),
        "deaf": (0, "max_turns"),
        "idle": (0.5, "timeout"),
        "impatient": (1, "done"),
        "twice": (1, "done"),
        "unsupported": "UnsupportedRequest",
        "elsewhere": "UnsupportedRequest",
    }
    asked = sorted(request.first for request in ws.model.requests)
    assert asked == ["deaf", "deaf", "slow", "stubborn", "stubborn", "twice", "twice"]
    assert {(request.body["model"], request.body["temperature"]) for request in ws.model.requests} == {
        ("scripted", 0.5)
    }


def test_a_refusal_that_the_agent_or_the_taskset_swallows_is_still_an_error(ws):
    code = """
class Agents(Cases):
    async def case_caught(self, episode):
        with contextlib.suppress(Exception):
            async with episode.endpoint() as endpoint:
                await post(endpoint, [user("several")], n=3)
        return 0

    async def case_foreign(self, episode):
        async with episode.endpoint() as endpoint:
            key = {"x-api-key": endpoint.api_key}
            async with aiohttp.request("POST", endpoint.base_url + "/messages", headers=key):
                return 0

    async def asking(self, episode, *paths):
        async with episode.endpoint() as endpoint:
            for path in paths:
                await post(endpoint, [user("hello")], path)
        return 1

    def case_embedding(self, episode):
        return self.asking(episode, "/embeddings", "/chat/completions")

    def case_mixed(self, episode):
        return self.asking(episode, "/chat/completions", "/completions")

    def case_counting(self, episode):
        return self.asking(episode, "/chat/completions", "/messages/count_tokens")

    def case_probing(self, episode):
        return self.asking(episode, "/completions", "/messages/count_tokens", "/chat/completions", "/tokenize")
"""
    ws.eval(ws.taskset(CLIENT + code) + ":Agents", status=1)
    refused = dict.fromkeys(["caught", "foreign", "embedding", "mixed", "counting"], "UnsupportedRequest")
    assert outcomes(ws) == refused | {"probing": (1, "done")}


@pytest.mark.slow
def test_giving_up_is_an_error_unless_the_policy_itself_was_slow_and_a_resume_asks_nothing_again(ws):
    code = """
class Agents(Cases):
    seats = {"agent": "policy", "judge": "judge"}

    async def asking(self, episode, seat, text):
        async with episode.endpoint(seat) as endpoint:
            try:
                return (await post(endpoint, [user(text)], patience=3))["content"] == "ok"
            except TimeoutError:
                pathlib.Path(text).touch()
                return 0

    def case_throttled(self, episode):
        return self.asking(episode, "agent", "throttled")

    def case_slow(self, episode):
        return self.asking(episode, "agent", "slow")

    def case_judged(self, episode):
        return self.asking(episode, "judge", "judged")
"""

    async def script(request):
        if request.first == "throttled":
            return "ok" if (ws.path / "throttled").exists() else failure(503, "busy")
        while not (ws.path / request.first).exists():
            await after(0.05, None)
        return await after(3, "ok")

    ws.model.script = script
    arguments = ws.taskset(CLIENT + code) + ":Agents", "--env.judge.model", "scripted", "--resume"
    ws.eval(*arguments, status=1)
    assert outcomes(ws) == {"throttled": "GaveUp", "judged": "GaveUp", "slow": (0, "done")}
    calls = len(ws.model.requests)
    ws.eval(*arguments)
    assert outcomes(ws) == {"throttled": (1, "done"), "judged": (1, "done"), "slow": (0, "done")}
    assert len(ws.model.requests) == calls


@pytest.mark.slow
def test_a_blocking_client_on_the_event_loop_is_an_error_and_its_neighbour_is_still_answered(ws):
    code = """
import json, urllib.request

def ask(endpoint, text):
    body, key = json.dumps({"messages": [user(text)]}).encode(), {"Authorization": f"Bearer {endpoint.api_key}"}
    request = urllib.request.Request(endpoint.base_url + "/chat/completions", body, key)
    with contextlib.suppress(OSError), urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)["choices"][0]["message"]["content"]

class Agents(Cases):
    async def case_blocking(self, episode):
        while not os.path.exists("ready"):
            await asyncio.sleep(0.02)
        async with episode.endpoint() as endpoint:
            pathlib.Path("blocked").touch()
            return ask(endpoint, "blocking") == "ok"

    async def case_threaded(self, episode):
        def agent(endpoint):
            pathlib.Path("ready").touch()
            while not os.path.exists("blocked"):
                time.sleep(0.02)
            return ask(endpoint, "threaded")

        async with episode.endpoint() as endpoint:
            return await asyncio.to_thread(agent, endpoint) == "ok"
"""
    ws.eval(ws.taskset(CLIENT + code) + ":Agents", "--serve.pool.num_workers", 1, status=1)
    assert outcomes(ws) == {"blocking": "EndpointBlocked", "threaded": (1, "done")}
    assert [request.first for request in ws.model.requests] == ["threaded"]


@pytest.mark.slow
def test_a_resume_replays_past_random_tool_results_and_asks_a_failed_judge_again(ws):
    code = """
class Agents(Cases):
    seats = {"agent": "policy", "judge": "judge"}

    async def case_tools(self, episode):
        messages = [user("go")]
        async with episode.endpoint() as endpoint:
            while "tool_calls" in (message := await post(endpoint, messages)):
                result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": uuid.uuid4().hex}
                messages += [message | {"refusal": None}, result]
        async with episode.endpoint("judge") as endpoint:
            return float((await post(endpoint, [user("verdict")]))["content"])
"""
    arguments = ws.taskset(CLIENT + code) + ":Agents", "--env.judge.model", "scripted", "--resume"
    ws.model.script = lambda request: never() if request.turn == 2 else tool_call("look", "{}")
    running = ws.start(*arguments)
    wait_until(lambda: len(ws.model.requests) == 3)
    running.signal(signal.SIGKILL)
    running.wait()

    verdicts = iter(["unreadable", "0.75"])
    ws.model.script = lambda request: next(verdicts) if request.first == "verdict" else "done"
    ws.eval(*arguments, "--env.agent.retries.max_retries", "1")
    interrupted, again, *judged = ws.model.requests[2:]
    assert again.messages == interrupted.messages
    assert [request.first for request in judged] == ["verdict", "verdict"]
    assert outcomes(ws) == {"tools": (0.75, "done")}
    assert len({turn["trace"] for turn in ws.records("turn") if turn["seat"] == "agent"}) == 1


@needs_openai
@pytest.mark.slow
def test_the_guides_example_runs_and_the_openai_client_reads_models_and_streamed_tool_calls(ws):
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/verifiers.md").read_text("utf-8"), re.DOTALL):
        ws.write(re.match(r"# (\S+)\n", code)[1], code)
    with (ws.path / "agent.py").open("a") as agent:
        agent.write("""
assert [model.id for model in OpenAI().models.list()] == [os.environ["OPENAI_MODEL"]]
tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
asked = {"messages": [{"role": "user", "content": "look"}], "stream_options": {"include_usage": True}}
with OpenAI().chat.completions.stream(model="any", tools=tools, **asked) as stream:
    whole = stream.get_final_completion()
call = whole.choices[0].message.tool_calls[0]
assert (call.id, call.function.arguments, whole.usage.total_tokens) == ("call_1", '{"at": 1}', 15)
""")
    ws.model.script = lambda request: after(2.2, tool_call("look", '{"at": 1}') if request.number else "Paris")
    ws.eval("my_agent.py")
    assert ws.source()["reward"]["mean"] == 1
    assert [bool(request.body.get("tools")) for request in ws.model.requests] == [False, True]


HELLO = [{"role": "user", "content": "hello"}]


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        dumps({"messages": []}),
        dumps({"messages": ["hello"]}),
        dumps({"messages": HELLO, "tools": "all"}),
        dumps({"messages": HELLO, "tool_choice": "required"}),
        dumps({"messages": HELLO, "response_format": {"type": "yaml"}}),
    ],
)
def test_a_request_that_cannot_be_honoured_is_refused(body):
    with pytest.raises(UnsupportedRequest):
        read_request(chat, body)


def test_stop_cuts_the_clients_copy_and_tool_choice_none_withholds_tools():
    body = {"messages": HELLO, "stop": ["B", "A"], "tools": [{}], "tool_choice": "none"}
    request, tools, options, _ = read_request(chat, dumps(body))
    [choice] = loads(chat.reply_writer(request, "agent", "1").whole(Reply({"content": "xAyB"}, "length")))["choices"]
    assert (choice["message"]["content"], choice["finish_reason"], tools, options) == ("x", "stop", b"[]", b"")


@pytest.mark.parametrize(("given", "told"), [("eos_token", "stop"), ("max_tokens", "length"), ("length", "length")])
def test_a_client_is_told_only_finish_reasons_that_openai_has(given, told):
    writer = chat.reply_writer(chat.read_request({"messages": HELLO}), "agent", "1")
    reply = writer.whole(Reply({"content": "x"}, given))
    assert loads(reply)["choices"][0]["finish_reason"] == told


def test_only_results_of_the_models_own_calls_are_replayed_and_an_agent_may_still_shorten_them():
    reply, recorded = Reply(tool_call("look", "{}")["choices"][0]["message"]), {}

    def play(*results, call="call_1"):
        history = History("agent", dict(recorded), recorded.__setitem__)
        history.note(reply)
        asked = ([reply.message, {"role": "tool", "tool_call_id": call, "content": text}] for text in results)
        return [history.steady(messages)[-1]["content"] for messages in asked]

    assert play("at 10:00", "at 10:00", "(left out)") == ["at 10:00", "at 10:00", "(left out)"]
    assert play("at 11:00", "at 11:00", "(left out)") == ["at 10:00", "at 10:00", "(left out)"]
    assert play("one example", call="other") + play("another", call="other") == ["one example", "another"]


def test_the_network_guard_passes_loopback_and_remembers_a_refusal_that_was_caught():
    # It is handed events as data here; no socket is made.
    outward = "socket.getaddrinfo", ("hosted.invalid", 443, 0, 0, 0)
    block_outside_hosts(*outward)
    token = current.set(context := EpisodeContext(None, "agent", False))
    try:
        for address in ("127.0.0.1", 80), ("::1", 80, 0, 0), ("localhost", 80), "a.sock":
            block_outside_hosts("socket.connect", (None, address))
        assert context.failure is None
        with pytest.raises(VerifiersError, match=r"hosted\.invalid"):
            block_outside_hosts(*outward)
        assert context.failure is not None
    finally:
        current.reset(token)


def test_the_network_guard_refuses_a_proxy_on_loopback(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://localhost:3128")
    proxy_ports.cache_clear()
    token = current.set(EpisodeContext(None, "agent", False))
    try:
        block_outside_hosts("socket.connect", (None, ("127.0.0.1", 3129)))
        with pytest.raises(VerifiersError, match="proxy"):
            block_outside_hosts("socket.connect", (None, ("127.0.0.1", 3128)))
    finally:
        current.reset(token)
        proxy_ports.cache_clear()


def test_a_verifiers_taskset_is_recognised_without_being_imported(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/evalstream/adapters/verifiers/packages")
    names = "vf-sums", "owner/vf-sums@1.0", "vf_script", "json", "absent", "a.b", ""
    assert [is_installed(name) for name in names] == [True] * 3 + [False] * 4
    assert "vf_sums" not in sys.modules

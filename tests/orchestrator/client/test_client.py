"""The model client against what servers really send."""

import asyncio
import email.utils
import itertools
import json
import time

import pytest
from aiohttp import web

from evalstream.messages import Reply, Usage
from orchestrator.client import faults, http, pacing
from orchestrator.client.call import OutOfTime
from orchestrator.client.faults import Fault
from orchestrator.client.readiness import find_model, list_models
from rig.client import a_call, ask, fault_of, with_client
from rig.model import after, completion, delta, events, failure, never


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST_DELAY", 0.002)


async def dropped_mid_body(request):
    response = web.StreamResponse(headers={"Content-Length": "500"})
    await response.prepare(request.raw)
    await response.write(b'{"choices": [')
    request.raw.transport.abort()
    return response


BROKEN = {
    "an error object": (lambda request: {"error": {"message": "upstream melted"}}, "upstream melted"),
    "no choices": (lambda request: {"choices": [], "note": "nothing today"}, "nothing today"),
    "html": (lambda request: web.Response(text="<h1>Bad gateway</h1>", content_type="text/html"), "Bad gateway"),
    "a plain 500": (lambda request: web.Response(status=500, text="Internal Server Error"), "Internal Server Error"),
    "an aborted generation": (lambda request: completion("half an ans", "abort"), "abort"),
    "a dropped connection": (dropped_mid_body, "connection failed"),
    "a cut stream": (lambda request: events(request, [delta(content="half")], done=False), "stream ended"),
    "an error line": (lambda request: events(request, [delta(content="x"), b'error: {"message": "oom"}\n\n']), "oom"),
    "an error event": (lambda request: events(request, [delta(content="x"), b"event: error\ndata: oom\n\n"]), "oom"),
    "a full shared cache": (lambda request: failure(500, "Context size has been exceeded."), "Context size"),
    "an error in a stream": (lambda request: events(request, [delta(content="x"), {"error": "no GPU"}]), "no GPU"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_reply_is_retried_and_quoted_if_it_lasts(model, case):
    broken, quote = BROKEN[case]
    model.script = lambda request: broken(request) if request.number < 2 else "fine"
    assert ask(model).reply.text == "fine"
    model.script, model.requests = broken, []
    fault = fault_of(model, max_retries=2)
    assert quote in fault.message
    assert fault.cause != "fatal"
    assert len(model.requests) == 3


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_an_odd_finish_reason_and_no_usage_are_accepted(model, field):
    model.script = lambda request: completion("4", "eos_token", usage=None, **{field: "2 and 2"})
    found = ask(model)
    assert (found.reply.text, found.reply.reasoning, found.reply.finish_reason) == ("4", "2 and 2", "eos_token")
    assert found.usage == Usage(None, None)


@pytest.mark.parametrize(
    ("content", "text", "reasoning"),
    [
        ("<think>9</think>\n4", "4", "9"),
        ("<think>maybe 9", "", "maybe 9"),
        ("opened by the template: 9</think>4", "4", "opened by the template: 9"),
        ("[THINK]9[/THINK]4", "4", "9"),
        ("I think 4", "I think 4", ""),
        ([{"type": "thinking", "thinking": "9"}, {"type": "text", "text": "4"}], "4", ""),
        (None, "", ""),
    ],
)
def test_a_replys_text_never_holds_its_reasoning(content, text, reasoning):
    reply = Reply({"content": content})
    assert (reply.text, reply.reasoning) == (text, reasoning)


@pytest.mark.parametrize(
    ("refused", "complaint"),
    [
        ("max_tokens", "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ("max_tokens", "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported."),
        ("max_completion_tokens", "Extra inputs are not permitted: body.max_completion_tokens"),
        ("max_completion_tokens", "Unrecognized request argument supplied: max_completion_tokens"),
    ],
)
def test_the_cap_goes_under_whichever_name_the_server_takes(model, refused, complaint):
    model.script = lambda request: failure(400, complaint) if refused in request.body else "ok"

    async def twice(client):
        await asyncio.gather(client.complete(a_call()), client.complete(a_call()))
        model.requests.clear()
        await client.complete(a_call())

    with_client([model.url], twice, {"max_completion_tokens": 7}, max_retries=0)
    [request] = model.requests
    assert [value for key, value in request.body.items() if key.startswith("max_")] == [7]


def test_a_server_that_takes_no_cap_is_an_error_and_never_uncapped(model):
    model.script = lambda request: failure(400, f"unknown field {next(key for key in request.body if 'max_' in key)}")
    assert fault_of(model, sampling={"max_completion_tokens": 7}).cause == "request"
    assert len(model.requests) == 2


# A window of 4096, a prompt of 4000 and a cap of 1000, as each server puts it.
ROOM_FOR_96 = [
    "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens (4000 in the messages, "
    "1000 in the completion).",
    "'max_tokens' or 'max_completion_tokens' is too large: 1000. This model's maximum context length is 4096 tokens "
    "and your request has 4000 input tokens (1000 > 4096 - 4000).",
    "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a total of 5000 "
    "tokens: 4000 tokens from the input messages and 1000 tokens for the completion.",
    "The prompt has 4000 tokens, but the model takes at most 4096, prompt and answer (`--max-model-len`).",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000 `inputs` tokens and 1000 "
    "`max_new_tokens`",
    "input length and `max_tokens` exceed context limit: 4000 + 1000 > 4096, decrease input length or `max_tokens`",
]
NO_ROOM = [
    "request (9031 tokens) exceeds the available context size (4096 tokens), try increasing it",
    "The input (61709 tokens) is longer than the model's context length (40960 tokens).",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "This model's maximum context length is 4096 tokens. However, your messages resulted in 9000 tokens.",
    "Your input exceeds the context window of this model.",
]


@pytest.mark.parametrize("complaint", ROOM_FOR_96)
def test_a_call_gets_the_room_that_is_left(model, complaint):
    model.script = lambda request: "ok" if request.body["max_tokens"] <= 96 else failure(400, complaint)
    assert ask(model, sampling={"max_completion_tokens": 1000}).lowered_cap == 96


def test_room_is_found_when_the_server_gives_only_a_lower_bound(model):
    def script(request):
        cap = request.body["max_tokens"]
        complaint = (
            f"This model's maximum context length is 4096 tokens. However, you requested {cap} output tokens and "
            f"your prompt contains at least {4097 - cap} input tokens, for a total of at least 4097 tokens."
        )
        return "ok" if cap <= 96 else failure(400, complaint)

    model.script = script
    assert 72 <= ask(model, sampling={"max_completion_tokens": 1000}).lowered_cap <= 96


@pytest.mark.parametrize("complaint", NO_ROOM)
@pytest.mark.parametrize("shape", [lambda text: {"error": {"message": text}}, lambda text: {"detail": text}])
def test_an_overflow_that_cannot_be_mended_is_not_retried(model, complaint, shape):
    model.script = lambda request: web.json_response(shape(complaint), status=400)
    assert fault_of(model, sampling={"max_completion_tokens": 1000}).cause == "context"
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, completion("insufficient funds for a longer context window", "abort"), "server"),
        (422, {"detail": [{"msg": "Field required", "input": "what is a context window?"}]}, "request"),
        (400, {"message": "[{'type': 'missing', 'input': 'insufficient funds'}]"}, "request"),
        (400, {"error": {"message": "Provider returned error", "metadata": {"raw": NO_ROOM[2]}}}, "context"),
        (400, {"error": {"message": "Too long", "code": "context_length_exceeded"}}, "context"),
        (429, {"error": {"message": "Check your plan", "type": "insufficient_quota", "code": "x"}}, "fatal"),
        (200, {"error": {"message": "Slow down", "code": 429}}, "rate_limit"),
    ],
)
def test_a_fault_is_known_by_the_servers_own_words_and_not_by_what_it_echoes(status, body, cause):
    assert faults.from_response(status, json.dumps(body).encode(), None, proven=True).cause == cause


def test_retry_after_is_read_as_seconds_or_a_date_and_junk_is_ignored():
    assert faults.parse_retry_after("1.5") == 1.5
    assert 590 < faults.parse_retry_after(email.utils.formatdate(time.time() + 600, usegmt=True)) <= 600
    assert [faults.parse_retry_after(junk) for junk in ("soon", "-4", "nan", "inf", "")] == [None] * 5


def test_retry_after_holds_back_every_call_to_the_endpoint(model):
    times = []

    def script(request):
        times.append(time.monotonic())
        return failure(429, "slow down", {"Retry-After": "0.4"}) if request.number == 0 else "ok"

    async def work(client):
        seen = []
        limited = asyncio.create_task(client.complete(a_call(seen=seen)))
        while not seen:
            await asyncio.sleep(0.005)
        await asyncio.gather(limited, client.complete(a_call("a newcomer")))

    model.script = script
    with_client([model.url], work)
    assert len(times) == 3
    assert min(times[1:]) - times[0] >= 0.39


def test_endless_429s_end(model):
    model.script = lambda request: failure(429, "slow down", {"Retry-After": "junk"})
    assert fault_of(model, max_retries=3).cause == "rate_limit"
    assert len(model.requests) == 4
    model.script = lambda request: failure(429, "come back tomorrow", {"Retry-After": "86400"})
    assert fault_of(model).cause == "fatal"


def test_an_endpoint_where_call_after_call_fails_is_taken_for_down(model):
    model.script = lambda request: failure(503, "overloaded")

    async def work(client):
        return await asyncio.gather(*(client.complete(a_call()) for _ in range(20)), return_exceptions=True)

    assert {fault.cause for fault in with_client([model.url], work, max_retries=0)} == {"server", "fatal"}


def test_a_reply_that_drips_for_ever_times_out(model):
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request.raw)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.02)

    model.script = drip
    assert fault_of(model, timeout=0.2, max_retries=0).cause == "timeout"


def test_a_server_that_answers_nobody_does_not_pass_for_a_slow_policy(model, monkeypatch):
    model.script = lambda request: never()
    with monkeypatch.context() as patch:
        patch.setattr("orchestrator.client.call_clock._SILENT_SECONDS", 0.1)
        assert fault_of(model, a_call(seconds_left=0.1)).cause == "fatal"
    model.script = lambda request: "h" if request.body.get("max_tokens") == 1 else never()
    with pytest.raises(OutOfTime):
        ask(model, a_call(seconds_left=0.1))


def test_a_stream_is_put_together_as_the_whole_reply_would_be(model):
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a"'}}
    chunks = [
        b": keep-alive\n\n",
        delta(role="assistant", content="", reasoning_content="th"),
        delta(role="assistant", content="é\u2028", reasoning_content="ink"),
        delta(content="!", tool_calls=[call]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
        delta("tool_calls", tool_calls=[{"index": 1, "id": "c2", "function": {"name": "b", "arguments": "{}"}}]),
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 9}},
    ]
    model.script = lambda request: events(request, chunks)
    found = ask(model, stream=True)
    assert model.requests[0].body["stream_options"] == {"include_usage": True}
    assert (found.reply.text, found.reply.reasoning, found.usage) == ("é\u2028!", "think", Usage(3, 9))
    assert [(c.id, c.name, c.arguments) for c in found.reply.tool_calls] == [
        ("c1", "add", '{"a": 1}'),
        ("c2", "b", "{}"),
    ]


def test_a_stream_times_out_on_silence_and_not_on_length(model):
    model.script = lambda request: events(request, [delta(content="x")] * 25, pause=0.1)
    assert ask(model, stream=True, timeout=2, max_retries=0).reply.text == "x" * 25
    model.script = lambda request: events(
        request, itertools.cycle([b": still here\n\n", delta(content="")]), pause=0.02
    )
    assert fault_of(model, stream=True, timeout=0.2, max_retries=0).cause == "timeout"


def test_a_key_follows_a_redirect_within_its_host_and_no_further(model, models):
    elsewhere = models()
    model.script = lambda request: web.Response(status=307, headers={"Location": f"{elsewhere.url}/chat/completions"})
    assert "redirects to" in fault_of(model).message
    assert not elsewhere.requests
    model.script = lambda request: web.Response(status=308, headers={"Location": "/moved"})
    model.routes["/moved"] = lambda raw: raw.headers["Authorization"]
    assert ask(model).reply.text == "Bearer sk-secret"


def test_a_reply_over_the_limit_is_refused_without_a_retry(model, monkeypatch):
    monkeypatch.setattr(http, "REPLY_BYTES", 1 << 20)
    model.script = lambda request: "x" * (2 << 20)
    assert "over the limit of 1 MiB" in fault_of(model).message
    assert len(model.requests) == 1


def test_cost_comes_from_prices_or_else_from_the_provider(model):
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 400},
        "cost": 7,
    }
    model.script = lambda request: completion("ok") | {"usage": usage}
    assert ask(model).usage.cost == 7
    priced = ask(model, prices={"input": 2, "output": 10, "cached_input": 1})
    assert priced.usage.cost == pytest.approx((600 * 2 + 400 + 100 * 10) / 1e6)


def test_an_episode_sticks_to_one_replica_and_moves_when_it_fails(models):
    replicas = [models(), models()]

    async def work(client):
        episodes = [{} for _ in range(4)]

        async def all_speak():
            for number, episode in enumerate(episodes):
                await client.complete(a_call(str(number), replicas=episode))

        await all_speak()
        await all_speak()
        assert [[request.last for request in replica.requests] for replica in replicas] == [list("0202"), list("1313")]
        replicas[0].close()
        await all_speak()

    with_client([replica.url for replica in replicas], work, max_retries=0)
    assert [request.last for request in replicas[1].requests[4:]] == list("0123")


def test_a_server_that_is_loading_is_waited_for_and_its_model_is_checked(model):
    answers = iter([503, 503])
    listing = {"data": [{"id": "Qwen/Qwen3-4B", "root": "/weights"}]}
    model.routes["/v1/models"] = lambda raw: after(0, web.json_response(listing, status=next(answers, 200)))

    async def work(client):
        return client.hosts[0], await list_models(client.hosts[0], None)

    host, listed = with_client([model.url], work)
    assert find_model("Qwen/Qwen3-4B", listed, host)["root"] == "/weights"
    with pytest.raises(Fault, match="did you mean 'Qwen/Qwen3-4B'"):
        find_model("Qwen/Qwen3-4b", listed, host)


def test_a_derived_client_shares_what_was_learnt_and_leaves_the_first_as_it_was(model):
    model.script = lambda request: failure(400, "unknown field max_tokens") if "max_tokens" in request.body else "ok"
    verified = []

    async def verify():
        verified.append(len(model.requests))

    async def work(client):
        derived = client.derive(model="step-2", extra_body={"cache_salt": "s"}, verify_weights=verify)
        for each in (client, derived, client):
            await each.complete(a_call())

    with_client([model.url], work, {"max_completion_tokens": 7, "extra_body": {"mine": 1}})
    sent = [(request.body["model"], request.body.get("cache_salt"), request.body["mine"]) for request in model.requests]
    assert sent == [("scripted", None, 1), ("scripted", None, 1), ("step-2", "s", 1), ("scripted", None, 1)]
    assert verified == [3]

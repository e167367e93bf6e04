"""The same behaviour of a model ends the same way, however its server reports it."""

import asyncio
import json

import pytest

from orchestrator.client import faults, pacing
from orchestrator.client.dropped_start import EarlierPrompt
from rig.client import a_call, ask, fault_of, with_client
from rig.model import completion, delta, events, failure
from rig.tasksets import QUIZ, playing


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST_DELAY", 0.002)


def strict_window(request, prompt, unquoted=0):
    """Refuses as SGLang does: once prompt and cap reach the window."""
    cap = request.body["max_tokens"]
    if prompt + unquoted + cap < 32768:
        return "ok"
    return failure(
        400,
        "Requested token count exceeds the model's maximum context length of 32768 tokens. You requested a total of "
        f"{prompt + cap} tokens: {prompt} tokens from the input messages and {cap} tokens for the completion.",
    )


def test_the_cap_is_lowered_on_a_later_turn_and_only_a_prompt_that_does_not_fit_is_a_limit(ws):
    body = """
        chat = episode.chat()
        for _ in range(3):
            await chat.say("go on")
        if episode.rollout:
            await chat.say("too long")
        return 1
    """
    ws.model.script = lambda request: strict_window(request, [2000, 3500, 4900, 40000][request.turn])
    ws.eval(ws.taskset(playing(body)), "-r", 2, "--sampling.max_completion_tokens", 30000)
    assert sorted((one["reward"], one["stop"]) for one in ws.episodes()) == [(0, "context"), (1, "done")]


def test_room_is_found_where_the_server_quotes_too_little_or_no_figures(model):
    sampling = {"max_completion_tokens": 30000}
    model.script = lambda request: strict_window(request, 4000, unquoted=700)
    assert 27000 < ask(model, sampling=sampling).lowered_cap < 28068
    vague = "The prompt and max_tokens together exceed the context window."
    model.script = lambda request: "ok" if request.body["max_tokens"] < 20000 else failure(400, vague)
    assert ask(model, sampling=sampling).lowered_cap == 15000


UNFINISHED = {
    "empty": lambda request: completion("", None),
    "half": lambda request: completion("It is", ""),
    "a cut stream": lambda request: events(request, [delta(content="It is")]),
}


@pytest.mark.parametrize("case", UNFINISHED)
def test_replies_with_no_finish_reason_are_drawn_again_even_if_they_come_first(model, case):
    def script(request):
        is_first = sum(other.last == request.last for other in model.requests) == 1
        return UNFINISHED[case](request) if is_first else "It is 4"

    async def work(client):
        return await asyncio.gather(*(client.complete(a_call(str(number))) for number in range(5)))

    model.script = script
    assert [found.reply.text for found in with_client([model.url], work)] == ["It is 4"] * 5
    assert len(model.requests) == 10


def test_a_server_that_never_sends_a_finish_reason_costs_two_more_calls(model, caplog):
    async def work(client):
        return await asyncio.gather(*(client.complete(a_call(str(number))) for number in range(20)))

    model.script = lambda request: completion(request.last, None)
    assert [found.reply.text for found in with_client([model.url], work, max_retries=0)] == list(map(str, range(20)))
    assert len(model.requests) == 22
    assert caplog.text.count("sends no finish reasons") == 1


def test_a_server_that_names_only_tool_calls_has_its_plain_replies_accepted(model):
    def with_call(finish):
        message = {"content": None, "tool_calls": [{"id": "1", "function": {"name": "add", "arguments": "{}"}}]}
        return {"choices": [{"message": message, "finish_reason": finish}]}

    async def work(client):
        return [(await client.complete(a_call(str(number)))).reply for number in range(4)]

    plain = [completion(text, None) for text in "abcd"]
    replies = iter([with_call("tool_calls"), *plain, with_call(None), with_call("tool_calls")])
    model.script = lambda request: next(replies)
    found = [(reply.text, reply.finish_reason) for reply in with_client([model.url], work, max_retries=1)]
    assert found == [("", "tool_calls"), ("c", None), ("d", None), ("", "tool_calls")]


FILTERS = {
    "azure": lambda request: failure(400, "The response was filtered", code="content_filter"),
    "openrouter": lambda request: failure(403, 'm requires moderation on OpenAI. Your input was flagged for "x"'),
    "a finish reason": lambda request: completion("I was about to", "content_filter"),
    "no message": lambda request: {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
    "openai": lambda request: failure(400, "Invalid prompt: your prompt was flagged", code="invalid_prompt"),
    "anthropic": lambda request: failure(400, "Output blocked by content filtering policy"),
    "deepseek": lambda request: failure(400, "Content Exists Risk"),
    "a gateway's 500": lambda request: failure(500, "litellm.ContentPolicyViolationError: no"),
    "a stream": lambda request: events(request, [delta(content="I was"), delta("content_filter")]),
    "an error in a stream": lambda request: events(request, [{"error": {"message": "x", "code": "content_filter"}}]),
}


@pytest.mark.parametrize("route", FILTERS)
def test_a_filter_is_known_on_every_route_and_not_retried(model, route):
    model.script = FILTERS[route]
    assert fault_of(model).cause == "filtered"
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (503, "The content moderation service is unavailable", "server"),
        (403, "Your account has been flagged", "fatal"),
        (400, "omni-moderation-latest is not a chat model", "request"),
    ],
)
def test_not_every_mention_of_moderation_is_a_filter(status, message, cause):
    assert faults.from_response(status, json.dumps({"error": message}).encode(), None, proven=False).cause == cause


@pytest.mark.slow
def test_a_filter_is_an_error_until_on_filter_says_to_score_it(ws):
    routes = iter(list(FILTERS.values())[:4] * 2)
    ws.model.script = lambda request: next(routes)(request)
    flags = ws.taskset(QUIZ), "--env.agent.retries.max_retries", 2
    finished = ws.eval(*flags, status=1)
    assert (ws.source()["error_types"], ws.summary()["stopped"]) == ({"ContentFiltered": 4}, None)
    assert ws.source()["usage"]["completion_tokens"] == 5
    assert 'env.agent.on_filter = "score"' in finished.err
    assert (ws.folder() / "logs/attempt_1/eval.log").read_text().count(" ERROR ") == 4
    ws.eval(*flags, "--resume", "--env.agent.on_filter", "score")
    assert (ws.source()["stops"], ws.source()["reward"]["mean"]) == ({"filtered": 4}, 0)
    assert len(ws.model.requests) == 8
    assert "on_filter" in ws.eval(*flags, "--resume", "--env.agent.on_filter", "error", status=2).err


def groq(generation, code="tool_use_failed"):
    return failure(400, "Failed to call a function.", code=code, failed_generation=generation)


OUT_OF_TOKENS = "Could not finish the message because max_tokens or model output limit was reached."


@pytest.mark.parametrize(
    ("response", "finish", "text", "calls"),
    [
        (lambda: failure(400, OUT_OF_TOKENS), "length", "", []),
        (lambda: groq("max completion tokens reached before generating", "json_validate_failed"), "length", "", []),
        (lambda: groq('{"a": ', "json_validate_failed"), "stop", '{"a": ', []),
        (lambda: groq('<function=add{"a"'), "tool_calls", "", [("add", '<function=add{"a"')]),
        (lambda: groq('{"name": "sub", "arguments": {"a": 1}}'), "tool_calls", "", [("sub", '{"a":1}')]),
        (lambda: failure(500, "error parsing tool call: raw='{'"), "tool_calls", "", [("malformed_call", "")]),
        (lambda: completion(None, "MALFORMED_FUNCTION_CALL"), "tool_calls", "", [("malformed_call", "")]),
    ],
)
def test_an_error_that_is_the_models_doing_becomes_its_reply(model, response, finish, text, calls):
    model.script = lambda request: response()
    call = a_call()
    call.tools = b'[{"type":"function"}]'
    reply = ask(model, call, sampling={"max_completion_tokens": 50}).reply
    assert (reply.finish_reason, reply.text) == (finish, text)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == calls
    assert len(model.requests) == 1


def test_a_malformed_call_is_plain_text_where_no_tool_was_offered(model):
    model.script = lambda request: groq("<function=add")
    reply = ask(model).reply
    assert (reply.text, reply.tool_calls) == ("<function=add", [])


def test_such_replies_are_scored_under_a_budget_and_the_model_is_told_of_its_malformed_call(ws):
    body = """
        def add(a: int) -> int:
            return a
        return await episode.chat(tools=[add]).say(str(episode.rollout)) == "sorry"
    """

    def script(request):
        if request.turn:
            return "sorry" if "must be a JSON object" in request.last else "not told"
        return groq("<function=add>{a") if request.last == "1" else failure(400, OUT_OF_TOKENS)

    ws.model.script = script
    budget = (
        "--budget.max_cost",
        1,
        "--budget.max_tokens",
        1000,
        "--client.prices.input",
        1,
        "--client.prices.output",
        1,
    )
    ws.eval(ws.taskset(playing(body)), "-r", 2, *budget)
    assert sorted((one["reward"], one["stop"]) for one in ws.episodes()) == [(0, "length"), (1, "done")]


def conversation(*words, earlier=None, **reply):
    """Messages of so many words each, from the user and the assistant in turn."""
    call = a_call(earlier=earlier)
    roles = [{"role": "user"}, {"role": "assistant", **reply}]
    call.messages = [json.dumps({**roles[at % 2], "content": "word " * n}).encode() for at, n in enumerate(words)]
    return call


@pytest.mark.parametrize(
    ("call", "counted", "is_cut"),
    [
        (conversation(4200), 4096, True),
        (conversation(4200), 2051, True),
        (conversation(9000), 3000, True),
        (conversation(3900, 200, 200, earlier=EarlierPrompt(1, 3910)), 420, True),
        (conversation(300, 300, 3300, 200, 200, earlier=EarlierPrompt(3, 3930)), 4030, True),
        (conversation(3900, 200, 200, earlier=EarlierPrompt(1, 3910)), 4330, False),
        (conversation(1, 1, 1, earlier=EarlierPrompt(1, 4000)), 4000, False),
        (conversation(2000, 1, 1, 1, 200, earlier=EarlierPrompt(3, 4000), reasoning="hm " * 900), 2300, False),
        (conversation(3000), 4096, False),
        (conversation(9000), 10, False),
    ],
)
def test_a_dropped_start_is_noticed_from_the_prompts_token_count(model, call, counted, is_cut):
    model.script = lambda request: completion("ok", usage=(counted, 1))
    if is_cut:
        assert "OLLAMA_CONTEXT_LENGTH" in fault_of(model, call).message
    else:
        assert ask(model, call).reply.text == "ok"
    assert len(model.requests) == 1


def test_an_endpoint_that_has_read_a_longer_prompt_is_not_suspected_of_dropping(model):
    async def work(client):
        return [(await client.complete(conversation(words))).usage.prompt_tokens for words in (5000, 4096)]

    model.script = lambda request: completion("ok", usage=(len(request.last.split()), 1))
    assert with_client([model.url], work) == [5000, 4096]


def test_an_episode_whose_start_is_dropped_is_an_error(ws):
    def script(request):
        sizes = [len(message["content"].split()) for message in request.messages]
        while sum(sizes) > 4096:
            sizes.pop(0)
        return completion("ok", usage=(sum(sizes), 1))

    body = """
        chat = episode.chat()
        for _ in range(5):
            await chat.say("word " * 900)
        return 1
    """
    ws.model.script = script
    assert "num_ctx" in ws.eval(ws.taskset(playing(body)), status=1).err
    assert len(ws.records("turn")) == 4


@pytest.mark.parametrize(("finish", "lines"), [("stop", 1), ("length", 0)])
def test_an_answer_in_the_reasoning_field_is_no_answer_and_one_line_says_so(model, caplog, finish, lines):
    async def work(client):
        return [(await client.complete(a_call())).reply.text for _ in range(2)]

    model.script = lambda request: completion(None, finish, reasoning_content="Answer: 4")
    assert with_client([model.url], work) == ["", ""]
    assert caplog.text.count("in the reasoning field") == lines

"""The table of providers: addresses, keys, what a seat inherits, and quirks. No request leaves loopback."""

import asyncio
import json
import typing
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from evalstream.config.client import ProviderName
from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError
from orchestrator.client.secrets import Redactor
from orchestrator.models.discovery import Models
from orchestrator.models.provider_table import PROVIDERS
from orchestrator.models.providers import find_secrets, request_headers
from orchestrator.models.quirks import sampling_warnings
from orchestrator.models.seats import resolve_seats
from orchestrator.models.short_form import expand_short_forms
from rig.client import a_call
from rig.model import completion, failure, tool_call

KEYS = {row.key_var: f"key-of-{name}" for name, row in PROVIDERS.items() if row.key_var}
ENVIRON = KEYS | {"AZURE_OPENAI_ENDPOINT": "https://mine.openai.azure.com/"}
GATEWAY = "https://gateway.test/v1"


def config_of(environ=ENVIRON, judge=None, **keys):
    env = {"taskset": {"id": "t"}, **({"judge": judge} if judge else {})}
    config = EvalConfig(source=[{"env": env}], **keys)
    expand_short_forms(config, environ)
    return config


def seat_of(environ=ENVIRON, judge=None, **keys):
    config = config_of(environ, judge, **keys)
    roles = {"agent": "policy", **({"judge": "judge"} if judge else {})}
    return resolve_seats(config, config.source[0], roles, environ)["judge" if judge else "agent"]


def reach(environ=ENVIRON, **keys):
    """The model, address and API of the judge, or else of the policy, and whose key is sent."""
    seat = seat_of(environ, **keys)
    [url] = seat.client.urls
    sent = " ".join(request_headers(seat.client, url, environ).values())
    return seat.model, url, seat.client.api, [key.removeprefix("key-of-") for key in KEYS.values() if key in sent]


def connect(seat, work=None):
    async def main():
        async with AsyncExitStack() as stack:
            served = await Models(stack, Redactor(), None).connect([seat], Path())
            return await work(served.clients[seat]) if work else served.unreachable

    return asyncio.run(main())


def test_the_config_and_the_docs_name_every_row():
    assert typing.get_args(ProviderName) == tuple(PROVIDERS)
    page = (Path(__file__).parents[3] / "docs" / "providers.md").read_text()
    for name, row in PROVIDERS.items():
        line = next(line for line in page.splitlines() if line.startswith(f"| `{name}` "))
        assert (row.key_var or row.url.removeprefix("http://").removesuffix("/v1")) in line


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_key_goes_to_its_own_address_alone(name):
    row = PROVIDERS[name]
    url = row.url.format("https://mine.openai.azure.com")
    assert reach(model=f"{name}:a/b:c") == ("a/b:c", url, row.api, [name] if row.key_var else [])
    assert reach(model="m", client={"provider": name, "base_url": GATEWAY}) == ("m", GATEWAY, row.api, [])
    variables, values = find_secrets(config_of(model=f"{name}:m"), ENVIRON)
    assert not row.key_var or (row.key_var in variables and f"key-of-{name}" in values)


def test_client_keys_override_the_row_and_an_address_alone_changes_no_dialect():
    url = PROVIDERS["anthropic"].url
    own = {"api": "chat", "api_key_var": "TEAM_KEY"}
    assert reach({**KEYS, "TEAM_KEY": "key-of-groq"}, model="anthropic:m", client=own) == ("m", url, "chat", ["groq"])
    with pytest.raises(ConfigError, match=r"OPENAI_API_KEY, another provider's key, which is not sent to anthropic"):
        seat_of(model="anthropic:m", client={"api_key_var": "OPENAI_API_KEY"})
    assert reach(model="m", client={"base_url": url}) == ("m", url, "chat", ["anthropic"])
    assert reach(model="m", client={"base_url": url.replace("https", "http")})[3] == []
    assert reach({"OPENAI_API_KEY": "key-of-openai"}, model="gpt-5-mini")[2:] == ("chat", ["openai"])
    with pytest.raises(ConfigError, match=r"Set \$AZURE_OPENAI_ENDPOINT"):
        seat_of(KEYS, model="azure:m")
    with pytest.raises(ConfigError, match=r"names the provider groq, but client\.provider is openai"):
        seat_of(model="groq:m", client={"provider": "openai"})


def test_a_name_with_a_colon_stays_whole_where_there_is_a_server_for_it():
    assert reach(model="anthropic:m", client={"base_url": GATEWAY})[:2] == ("anthropic:m", GATEWAY)
    assert reach({"OPENAI_BASE_URL": GATEWAY}, model="mistral:7b")[:2] == ("mistral:7b", GATEWAY)
    own_server = {"taskset": {"id": "t"}, "agent": {"client": {"base_url": GATEWAY}}}
    expand_short_forms(config := EvalConfig(model="mistral:7b", source=[{"env": own_server}]), ENVIRON)
    assert (config.model, config.client.provider) == ("mistral:7b", None)
    on_ollama = "mistral:7b", PROVIDERS["ollama"].url
    assert reach(model="mistral:7b", client={"provider": "ollama"})[:2] == on_ollama
    assert reach(model="ollama:mistral:7b")[:2] == on_ollama
    assert reach(model="ollama:qwen3", judge={"model": "mistral:7b"})[:2] == on_ollama


def test_what_a_seat_inherits():
    run = {"model": "m", "client": {"base_url": GATEWAY, "api_key_var": "GROQ_API_KEY", "api": "responses"}}
    at_anthropic = "j", PROVIDERS["anthropic"].url, "anthropic", ["anthropic"]
    assert reach(**run, judge={"model": "anthropic:j"}) == at_anthropic
    assert reach(**run, judge={"model": "j", "client": {"provider": "anthropic"}}) == at_anthropic
    assert reach(model="anthropic:m", judge={"model": "j"}) == at_anthropic
    elsewhere = {"model": "j", "client": {"base_url": GATEWAY}}
    assert reach(model="anthropic:m", judge=elsewhere) == ("j", GATEWAY, "chat", [])
    assert seat_of(model="anthropic:m", judge={"model": "local/j"}).is_embedded
    assert seat_of(model="anthropic:m", client={"timeout": 7}, judge={"model": "groq:j"}).client.timeout == 7


def test_a_missing_key_is_named_before_any_request(model, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_API_KEY", raising=False)
    seat = seat_of({"AZURE_OPENAI_ENDPOINT": model.url.removesuffix("/v1")}, model="azure:m")
    assert "$AZURE_OPENAI_API_KEY is not set" in connect(seat)


def test_a_seed_is_sent_under_mistrals_name_and_refused_for_gemini(model):
    call = a_call()
    call.seed = 5
    connect(
        seat_of(client={"provider": "mistral", "base_url": model.url}, model="scripted"), lambda c: c.complete(call)
    )
    assert (model.requests[0].body["random_seed"], "seed" in model.requests[0].body) == (5, False)
    for keys in ({"model": "google:m"}, {"model": "m", "client": {"base_url": PROVIDERS["google"].url}}):
        with pytest.raises(ConfigError, match=r"refuses every request with sampling\.seed"):
            seat_of(sampling={"seed": 0}, **keys)


@pytest.mark.parametrize(
    ("name", "sampling", "warning"),
    [
        ("ollama", {"top_k": 5, "min_p": 0, "top_p": 1}, "ignores sampling.top_k and sampling.min_p in"),
        ("together", {}, "cut a reply off at 2,048 tokens"),
        ("together", {"max_completion_tokens": 9}, None),
        ("vllm", {"top_k": 5}, None),
    ],
)
def test_what_a_provider_would_do_silently_is_said(name, sampling, warning):
    seat = seat_of(model=f"{name}:m", sampling=sampling)
    said = list(sampling_warnings(seat.model, seat.client, seat.sampling))
    assert [warning in line for line in said] == ([True] if warning else [])


def test_names_that_are_never_listed_or_on_a_later_page(model):
    def check(name, **client):
        return connect(seat_of(model=name, client={"base_url": model.url, **client}))

    assert check("my-deployment", provider="azure") is None
    assert check("scripted:nitro", provider="openrouter") is None
    assert "does not list" in check("scriptde:nitro", provider="openrouter")
    model.routes["/v1/models"] = lambda request: web.json_response(
        {"data": [{"id": (at := request.query.get("after_id", "") + "m")}], "has_more": at != "mmm", "last_id": at}
    )
    assert check("mmm") is None
    assert "does not list" in check("mmmm")


@pytest.mark.slow
def test_deepseek_and_mistral_get_the_turns_that_they_insist_on_with_hashes_unchanged(ws, model):
    replies = [
        tool_call("look", "{}", reasoning_content="first"),
        completion("", reasoning_content="second"),
        completion("done", reasoning_content="third"),
    ]
    model.script = lambda request: replies[request.turn]
    own = ws.taskset("""
        def look() -> str:
            return "seen"
        class Own(Taskset):
            def tasks(self):
                return ["a"]
            async def run(self, task, episode):
                chat = episode.chat(tools=[look])
                await chat.say("one")
                return await chat.say("two") == "done"
        """)
    sent, hashes = {}, {}
    for name in ("vllm", "deepseek", "mistral"):
        ws.eval(own, "--client.provider", name, name=name)
        sent[name] = [message for message in model.requests[-1].messages if message["role"] == "assistant"]
        hashes[name] = [turn["request"] for turn in ws.records("turn", name)]
    assert sent["vllm"][1] == {"role": "assistant", "content": ""}
    assert [message["reasoning_content"] for message in sent["deepseek"]] == ["first", "second"]
    assert [message["content"] for message in sent["mistral"]] == [None, " "]
    assert hashes["vllm"] == hashes["deepseek"] == hashes["mistral"]


@pytest.mark.slow
def test_the_short_form_and_a_key_are_all_that_it_takes(ws, model):
    key = "azure-key-0123456789abcdef"
    seen = []

    async def answer(request):
        seen.append((request.headers["Authorization"], await request.json()))
        return failure(400, f"bad request from {key}") if len(seen) == 1 else "ok"

    model.routes["/openai/v1/chat/completions"] = answer
    own = ws.taskset("""
        class Own(Taskset):
            def tasks(self):
                return ["a"]
            async def run(self, task, episode):
                await episode.chat(system="Be brief.").say("hi")
                return "AZURE_OPENAI_API_KEY" not in os.environ
        """)
    ws.env |= {"AZURE_OPENAI_API_KEY": key, "AZURE_OPENAI_ENDPOINT": model.url.removesuffix("/v1")}
    more = "--system_prompt", "Be kind.", "--sampling.presence_penalty", "1.5"
    ws.command("eval", own, "-m", "azure:mine", "--run.name", "run", *more, status=1)
    ws.command("eval", "--resume", ws.folder(), "-m", "azure:mine", env={"OPENAI_BASE_URL": model.url})
    system = {"role": "system", "content": "Be kind.\n\nBe brief."}
    body = {"model": "mine", "presence_penalty": 1.5, "messages": [system, {"role": "user", "content": "hi"}]}
    assert seen == [(f"Bearer {key}", body)] * 2
    assert [episode["reward"] for episode in ws.episodes()] == [1]
    assert not [path for path in ws.folder().rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
    refused = ws.command("eval", "--resume", ws.folder(), "--system_prompt", "Be rude.", status=2)
    assert f"system_prompt was {json.dumps('Be kind.')}" in refused.err


def test_only_policy_seats_inherit_the_system_prompt():
    env = {"taskset": {"id": "t"}, "own": {"system_prompt": "seat"}, "off": {"system_prompt": ""}}
    sources = [{"name": "a", "env": env}, {"name": "b", "env": env, "system_prompt": "source"}]
    config = EvalConfig(model="local/m", system_prompt="run", source=sources)
    roles = {"agent": "policy", "off": "policy", "other": "opponent", "own": "opponent"}
    found = [[seat.system_prompt for seat in resolve_seats(config, one, roles, {}).values()] for one in config.source]
    assert found == [["run", None, None, "seat"], ["source", None, None, "seat"]]


def test_a_key_that_variables_give_for_one_provider_does_not_follow_a_flag_to_another(ws, model):
    env = {"EVALSTREAM_CLIENT__PROVIDER": "vllm", "EVALSTREAM_CLIENT__API_KEY_VAR": "MINE", "MINE": "secret-key"}
    ws.eval("arithmetic", "-n", "1", env=env)
    assert "Authorization" not in model.requests[0].headers

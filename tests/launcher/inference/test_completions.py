"""The embedded server's /v1/completions, on base models, beside what transformers computes."""

import asyncio
import json

import httpx
import pytest

from rig.checkpoints import parrot, random_weights, save


def base_model(folder):
    (folder / "chat_template.jinja").unlink()
    return folder


def serving(name, use):
    """Run the real server in this process, and `use(url)` in a thread."""
    from launcher.inference.model_cache import discard, open_model
    from launcher.inference.server import Server

    async def run():
        port = await Server("m", model, lambda model: None).listen("127.0.0.1", 0)
        return await asyncio.to_thread(use, f"http://127.0.0.1:{port}/v1")

    model = open_model(str(name), lambda *progress: None)
    try:
        return asyncio.run(run())
    finally:
        discard(model)


def post(folder, *bodies, route="completions"):
    def use(url):
        with httpx.Client(trust_env=False, timeout=100) as http:
            return [http.post(f"{url}/{route}", json=body) for body in bodies]

    return serving(folder, use)


def test_a_base_model_continues_each_prompt_and_refuses_a_chat_with_the_way_round(tmp_path):
    folder = base_model(parrot(tmp_path / "m", " HÉY☃"))
    several, streamed = post(folder, {"prompt": ["a>", "~"], "max_tokens": 9}, {"prompt": ">", "stream": True})
    choices = [(choice["index"], choice["text"], choice["finish_reason"]) for choice in several.json()["choices"]]
    assert choices == [(0, " HÉY☃", "stop"), (1, "~" * 9, "length")]
    assert several.json()["usage"] == {"prompt_tokens": 3, "completion_tokens": 18, "total_tokens": 21}
    *events, done = [line.removeprefix("data: ") for line in streamed.text.splitlines() if line]
    assert ("".join(json.loads(event)["choices"][0]["text"] for event in events), done) == (" HÉY☃", "[DONE]")
    [chat] = post(folder, {"messages": [{"role": "user", "content": ">"}]}, route="chat/completions")
    assert chat.status_code == 400 and 'set client.api to \\"completions\\"' in chat.text


def test_an_echo_lists_every_token_of_text_or_ids_in_the_makers_shape(tmp_path):
    types = pytest.importorskip("openai.types")
    scoring = {"echo": True, "logprobs": 2}
    bodies = {"prompt": "a>H", "max_tokens": 1, **scoring}, {"prompt": [[64, 29, 39]], "max_tokens": 0, **scoring}
    text, ids = (reply.json()["choices"][0] for reply in post(parrot(tmp_path / "m", "HEY"), *bodies))
    assert (text["text"], text["logprobs"]["tokens"], ids["text"]) == ("a>HE", ["a", ">", "H", "E"], "a>H")
    assert ids["logprobs"] == {key: values[:3] for key, values in text["logprobs"].items()}
    first, unlikely, likeliest, _ = zip(*map(text["logprobs"].get, ["token_logprobs", "top_logprobs"]), strict=True)
    assert first == (None, None) and list(unlikely[1]) == [">", "1", "0"] and likeliest[0] == max(likeliest[1].values())
    types.completion_choice.Logprobs(**{key: values[1:] for key, values in text["logprobs"].items()})


def test_what_the_route_cannot_do_is_refused_by_name(tmp_path):
    scoring = {"prompt": "ab", "echo": True, "logprobs": 1, "max_tokens": 1}
    cases = {
        "needs `prompt`": {"prompt": [1, "a"]},
        "empty prompt": {"prompt": ""},
        "token id": {"prompt": [10**6]},
        "'suffix'": {"prompt": "a", "suffix": "b"},
        "only to score a prompt": scoring | {"max_tokens": 2},
        "'stream' with 'echo'": scoring | {"stream": True},
        "context_length_exceeded": scoring | {"prompt": "a" * 64},
    }
    replies = post(save(tmp_path / "m", random_weights(), max_position_embeddings=64), *cases.values())
    for said, reply in zip(cases, replies, strict=True):
        assert reply.status_code == 400 and said in reply.text, reply.text

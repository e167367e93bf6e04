"""The embedded server's /v1/completions, on base models, beside what transformers computes."""

import asyncio
import json

import httpx
import pytest

from rig.checkpoints import parrot, random_weights, save
from rig.echo_servers import likelihoods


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


def compare_with_transformers(name, cases):
    """Each case is a context, a continuation, and the end of their text that its tokens cover."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    asked = [(context, [text]) for context, text, _ in cases]
    found = [got for [got], _ in serving(name, lambda url: likelihoods(url, *asked, model="m"))]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=transformers.utils.cached_file(name, "tokenizer.json")
    )
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    opening = "" if tokenizer("").input_ids else "<|endoftext|>"
    for (context, text, scored), got in zip(cases, found, strict=True):
        ids = tokenizer((context or opening) + text).input_ids
        count = next(count for count in range(1, len(ids)) if tokenizer.decode(ids[-count:]) == scored)
        with torch.no_grad():
            rows = reference(torch.tensor([ids])).logits[0, -count - 1 : -1].log_softmax(-1)
        expected = rows[range(count), ids[-count:]].sum().item()
        greedy = rows.argmax(-1).tolist() == ids[-count:]
        assert (got.logprob, got.greedy, got.tokens) == (pytest.approx(expected, abs=0.01), greedy, count), text
    return found


@pytest.mark.slow
def test_a_tiny_models_likelihoods_are_those_of_transformers(tmp_path):
    from tokenizers import Tokenizer, processors

    folder = base_model(save(tmp_path / "m", random_weights(), tie_word_embeddings=False))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["Paris"])
    tokenizer.post_processor = processors.TemplateProcessing("<end> $A", special_tokens=[("<end>", 256)])
    tokenizer.save(str(folder / "tokenizer.json"))
    cases = [("It is", " Rome", " Rome"), ("It is ", "雪", " 雪"), ("In Par", "is.", "Paris."), ("", "Oh", "Oh")]
    compare_with_transformers(folder, cases)


@pytest.mark.slow
def test_a_published_base_models_likelihoods_are_those_of_transformers():
    """The first run on a machine downloads it."""
    cases = [
        ("One, two, three,", " four", " four"),
        ("The capital of France is ", "Rome, of course.", " Rome, of course."),
        ("The capital of France is Par", "is", " Paris"),
        ("It was unbeliev", "able", "vable"),
        ("Snow in Japanese is 雪", "です。", "です。"),
        ("", "The end.", "The end."),
    ]
    assert compare_with_transformers("HuggingFaceTB/SmolLM2-135M", cases)[0].greedy

"""Likelihoods at token boundaries, on mocks that list tokens as each server does."""

import pytest

from evalstream import Likelihood, likelihood
from evalstream.system.json_values import canonical
from orchestrator.client import plain_text
from orchestrator.client.faults import Fault
from orchestrator.scheduling.stop import Stopped
from rig.client import a_call, with_client
from rig.echo_servers import ToyModel, likelihoods

SERVERS = {
    "vllm": {"server": "vllm"},
    "vllm-bos": {"server": "vllm", "bos": "<|begin_of_text|>", "special": "<|eot_id|>"},
    "vllm-bos-is-end-of-text": {"server": "vllm", "bos": "<|endoftext|>"},
    "sglang": {"server": "sglang"},
    "sglang-sentencepiece": {"server": "sglang", "bos": "<s>", "special": "</s>", "sentencepiece": True},
}
# The context, the continuation, and how many tokens at the end of the two together are to be scored.
CASES = [
    ("It is", " Paris", 1),
    ("It is", " Paris is Rome", 3),
    ("It is ", "Paris", 1),
    ("It is \n", "Rome", 6),
    ("It is Par", "is", 1),
    ("It is Par", "is.", 2),
    ("It is Par", "k", 1),
    ("So:\n", "x", 2),
    ("雪☃ é", "雪!", 4),
    ("雪", " 雪", 4),
    ("雪", " café", 1),
    ("a", "  ", 2),
    ("a", '\n\u2028"', 5),
    ("", "Paris is", 2),
    ("", "雪", 3),
    (" ", "Paris", 1),
    ("Par", "is", 1),
]


@pytest.mark.parametrize("server", SERVERS)
def test_every_server_scores_the_same_tokens(model, server):
    toy = ToyModel(**SERVERS[server]).serve(model)
    found = likelihoods(model.url, *((context, [text]) for context, text, _ in CASES))
    for (context, text, count), ([got], _) in zip(CASES, found, strict=True):
        tokens = toy.tokens(context + text)
        if len(tokens) == count:
            tokens.insert(0, b"<|endoftext|>")
        expected = pytest.approx(sum(toy.logprobs(tokens)[-count:]))
        assert got == Likelihood(expected, set(tokens[-count:]) == {b" Paris"}, count), (context, text)


def test_one_call_scores_all_continuations_each_once_whatever_the_dialect_and_sampling(model):
    toy = ToyModel("vllm").serve(model)
    sampling = {"temperature": 1, "max_completion_tokens": 500, "stop": "x", "extra_body": {"cache_salt": "s"}}
    asked = "A", [" Rome", " Paris", " Rome"]
    [(found, usage)] = likelihoods(model.url, asked, sampling=sampling, stream=True, api="anthropic")
    assert [one.greedy for one in found] == [False, True, False] and found[0] == found[2]
    scoring = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    assert toy.bodies == [{"model": "scripted", "prompt": ["A Rome", "A Paris"], "cache_salt": "s", **scoring}]
    assert (usage.prompt_tokens, usage.completion_tokens) == (4, 2)


def test_further_calls_are_made_only_where_needed_and_are_counted(model):
    toy = ToyModel("sglang").serve(model)
    asked = ("A", ["é", "ü", "x"]), ("", ["x"]), ("", ["y"])
    [(_, usage), *_] = likelihoods(model.url, *asked, prices={"input": 1e6, "output": 0})
    prompts = [["Aé", "Aü", "Ax"], ["A"], ["<|endoftext|>"], ["<|endoftext|>x"], ["<|endoftext|>y"]]
    assert [body["prompt"] for body in toy.bodies] == prompts
    assert (usage.prompt_tokens, usage.cost) == (9, 9)


def test_a_stop_between_two_calls_does_not_lose_the_first(model):
    def admit():
        if toy.bodies:
            raise Stopped

    toy, call = ToyModel("sglang").serve(model), a_call()
    call.messages, call.admit = [canonical(likelihood.write_request("A", ["é"]))], admit
    completion = with_client([model.url], lambda client: plain_text.complete(client, call))
    assert (likelihood.read_reply(completion.reply)[0].tokens, len(toy.bodies)) == (2, 2)


def test_a_first_token_that_cannot_be_scored_is_an_error(model):
    ToyModel("vllm", special="</s>").serve(model)
    with pytest.raises(Fault, match="adds no BOS token"):
        likelihoods(model.url, ("", ["Paris"]))


@pytest.mark.parametrize("server", ["llama.cpp", "ollama", "generated only", None])
def test_a_server_that_does_not_score_prompts_stops_the_run(model, server):
    if server:
        ToyModel(server).serve(model)
    with pytest.raises(Fault, match="Likelihoods need /v1/completions with `echo`") as raised:
        likelihoods(model.url, ("It is", [" Paris", " Rome"]))
    assert raised.value.cause == "fatal"


@pytest.mark.parametrize("damage", [{"finish_reason": "abort"}, {"logprobs": "NaN"}])
def test_a_damaged_reply_is_the_servers_fault(model, damage):
    listed = {"tokens": list("abc"), "token_logprobs": [None, -1, -1], "top_logprobs": [None, {"b": -1}, {"c": -1}]}
    listed["token_logprobs"][1] = None if "logprobs" in damage else -1
    choice = {"index": 0, "text": "abc", "finish_reason": "length", **damage, "logprobs": listed}
    model.routes["/v1/completions"] = lambda request: {"choices": [choice]}
    with pytest.raises(Fault) as raised:
        likelihoods(model.url, ("a", ["b"]), max_retries=0)
    assert raised.value.cause == "server"


@pytest.mark.parametrize("continuations", ["Paris", [], [1], ["a", ""]])
def test_continuations_must_be_a_list_of_texts(continuations):
    with pytest.raises((TypeError, ValueError), match=r"one or more texts|is empty"):
        likelihood.write_request("It is", continuations)


def test_the_tokens_of_several_prompts_are_not_taken_for_one_that_was_cut_to_a_window(model):
    ToyModel("vllm").serve(model)
    [(_, usage)] = likelihoods(model.url, (" Paris" * 1023, [" Paris", " Rome"]))
    assert usage.prompt_tokens == 2048

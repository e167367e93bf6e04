import os
import shutil

import pytest

from rig.llama import llama_server

PROGRAM = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
TALK = """
class Talk(Taskset):
    def tasks(self):
        return [{}]

    async def run(self, task, episode):
        chat = episode.chat(system="Answer briefly.")
        capital = await chat.say("What is the capital of France?")
        await chat.say("Now tell a long story.")
        return "Paris" in capital
"""


@pytest.mark.slow
@pytest.mark.skipif(not PROGRAM, reason="needs llama.cpp's llama-server on the PATH, or in $LLAMA_SERVER")
def test_a_real_server_gives_the_same_replies_in_each_dialect_whole_and_streamed(ws):
    pytest.importorskip("gguf", reason="needs the `peers` group")
    seen = {}
    with llama_server(PROGRAM, ws.path) as url:
        common = ws.taskset(TALK), "--client.base_url", url, "--sampling.temperature", 0
        for api in "chat", "responses", "anthropic":
            for stream in "false", "true":
                name, client = f"{api}-{stream}", ("--client.api", api, "--client.stream", stream)
                ws.command("eval", *common, *client, "--sampling.max_completion_tokens", 16, "--run.name", name)
                assert ws.episodes(name)[0]["reward"] == 1
                seen[name] = [
                    (
                        reply["message"]["content"],
                        reply["finish_reason"],
                        usage["prompt_tokens"],
                        usage["completion_tokens"],
                    )
                    for reply, usage in ((turn["reply"], turn["usage"]) for turn in ws.records("turn", name))
                ]
    assert [turn[1] for turn in seen["chat-false"]] == ["stop", "length"]
    assert seen == dict.fromkeys(seen, seen["chat-false"])


@pytest.mark.slow
@pytest.mark.skipif(not PROGRAM, reason="needs llama.cpp's llama-server on the PATH, or in $LLAMA_SERVER")
def test_a_real_server_continues_plain_text_and_is_refused_for_likelihoods(ws):
    pytest.importorskip("gguf", reason="needs the `peers` group")
    rows = ws.write(
        "rows.jsonl", '{"question": "The capital of France is", "to": ["Rome", "Paris"], "answer": "Paris"}'
    )
    with llama_server(PROGRAM, ws.path) as url:
        common = "eval", "dataset", "--env.taskset.path", rows, "--client.base_url", url, "--env.taskset.grader"
        plain = "--client.api", "completions", "--sampling.temperature", 0, "--sampling.max_completion_tokens", 8
        ws.command(*common, "contains", *plain, "--client.stream", "true", "--run.name", "run")
        refused = ws.command(*common, "likelihood", "--env.taskset.choices_field", "to", status=1)
    assert ws.episodes()[0]["reward"] == 1 and "ignores `echo`" in refused.err + refused.out

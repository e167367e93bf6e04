"""However a stream is cut into pieces, it reads the same."""

import json
import random

import pytest

from evalstream.dialects import anthropic, chat, completions
from evalstream.dialects.reply_stream import ReplyStream
from rig.dialects import assemble

TEXTS = [" the", " the", " the", "", "é", '"', "\n\n", "\\", "content", "model", '","x":"', "\ud83d", "😀"]


def choice(**fields):
    return {"model": "model", "choices": [{"index": 0, "finish_reason": None, **fields}]}


def call(**fields):
    return choice(delta={"tool_calls": [{"index": 0, **fields}]})


def block(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


CHAT_EVENTS = [
    lambda text: choice(delta={"content": text}),
    lambda text: choice(delta={"role": "assistant", "content": text, "reasoning_content": None}),
    lambda text: choice(delta={"reasoning": text}),
    lambda text: choice(delta={"reasoning": text, "content": "!"}),
    lambda text: choice(delta={"content": text}, token_ids=[5]),
    lambda text: choice(delta={"content": text}, logprobs={"content": [{"logprob": 0}]}),
    lambda text: call(function={"arguments": text}),
    lambda text: call(function={"arguments": text}, signature="s"),
    lambda text: call(function={"name": "add", "arguments": "{}"}),
]
ANTHROPIC_EVENTS = [
    lambda text: block(0, "text_delta", text=text),
    lambda text: block(0, "citations_delta", citation=text),
    lambda text: block(1, "thinking_delta", thinking=text),
]
STARTS = [{"type": "content_block_start", "index": index, "content_block": {}} for index in (0, 1)]
STREAMS = {
    "chat": (chat, [], CHAT_EVENTS, choice(finish_reason="stop")),
    "completions": (completions, [], [lambda text: choice(text=text)], choice(finish_reason="stop")),
    "anthropic": (anthropic, STARTS, ANTHROPIC_EVENTS, {"type": "message_stop"}),
}


def event(value, end=b"\n\n"):
    return b"data: " + json.dumps(value).encode() + end


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
@pytest.mark.parametrize("name", STREAMS)
def test_repeated_events_read_as_if_each_were_parsed(name, end):
    (dialect, first, kinds, last), draw = STREAMS[name], random.Random(0)
    middle = [kind(draw.choice(TEXTS)) for kind in draw.choices(kinds, k=100) for _ in range(draw.choice([1, 12]))]
    data = b"".join(event(value, end) for value in (*first, *middle, last))
    for size in (7, 500, 900, 2000, len(data)):
        stream = ReplyStream(dialect.stream_reader())
        for start in range(0, len(data), size):
            stream.feed(data[start : start + size])
        assert stream.body() == assemble(dialect, data)


def test_a_token_that_looks_like_the_json_around_it_is_still_text():
    stream = ReplyStream(chat.stream_reader())
    stream.feed(b'data: {"choices":[{"delta":{"content":":"}}]}\n\n' * 9 + b"data: [DONE]")
    assert stream.body()["choices"][0]["message"]["content"] == ":" * 9


def test_a_run_of_tokens_reaches_the_reader_as_one_event_and_only_text_counts_as_progress():
    added = []

    class Counting(chat.stream_reader):
        def add(self, name, data):
            added.append(data)
            return super().add(name, data)

    stream, texts = ReplyStream(Counting()), [*map(str, range(1000))]
    assert stream.feed(b"".join(event(choice(delta={"content": text})) for text in texts))
    assert len(added) == 1
    assert not stream.feed(event(choice(delta={"content": ""})) * 9 + b": keep-alive\n\n" * 9)
    stream.feed(b"data: [DONE]")
    assert stream.body()["choices"][0]["message"]["content"] == "".join(texts)

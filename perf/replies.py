"""What the mock says. Nearly every byte is prepared once, so that a long reply costs little more than a copy."""

import json
import random
import re
from dataclasses import dataclass
from functools import cache

MODEL = "mock"

_ENDINGS = {"marked": "\n\nAnswer: {}", "unmarked": "\n\nSo the two numbers come to {}."}
_STEPS = (
    "First, split {a} into its tens and its units, which gives {b} groups and leaves {c} over. ",
    "Now we add the next column: {a} + {b} = {sum}, and we carry nothing. ",
    "\n\n**Step {c}.** Check the partial result by taking {b} away again, since ${sum} - {b} = {a}$. ",
    "Wait, let me make sure of that. If there were {c} more, the total would be too large, so we keep {sum}. ",
    "\n\\[\n{a} + {b} = {sum}\n\\]\n",
    "\n- The running total is {sum}, or about {c}.5% of what a rough estimate gives. ",
)
_WORKINGS = 16  # different ones, used in rotation
_TOKEN = re.compile(r"\s*(?:[A-Za-z]+|\S)")
_VOCABULARY = 150_000
_PROMPT_TOKENS = 12

_HEAD = (
    b'{"id":"chatcmpl-6f1c0b7e9d2a4c58b3e7a1f04d9c2e65","object":"chat.completion%s",'
    b'"created":1767225600,"model":"mock",'
)
_USAGE = b'"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}'
_WHOLE = (
    _HEAD % b""
    + b'"choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"%s"}%s}],%s%s}'
)
_EVENT = _HEAD % b".chunk" + b'"choices":[{"index":0,"delta":%s,"logprobs":null,"finish_reason":%s,"token_ids":null}]}'
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


@dataclass(slots=True)
class Sent:
    """Totals over the replies, to compare with what a tool recorded."""

    streamed: int = 0
    characters: int = 0
    tokens: int = 0
    prompt_token_ids: int = 0


@dataclass(slots=True)
class _Text:
    characters: int
    tokens: int
    escaped: bytes
    events: bytes


class Replies:
    """A bare number, or `working` characters that lead to it. The request decides on streaming and token ids."""

    def __init__(self, working: int = 0, ending: str = "marked") -> None:
        self._ending = _ENDINGS[ending] if working else "{}"
        self._workings = [_prepare(_working(working, random.Random(seed)), True) for seed in range(_WORKINGS)]
        self._turn_tokens = _PROMPT_TOKENS + max(text.tokens for text in self._workings)
        self.sent = Sent()

    def respond(self, request: bytes, task: int, answer: int) -> bytes:
        stream = b'"stream":true' in request
        working, ending = self._workings[task % _WORKINGS], _prepare(self._ending.format(answer), stream)
        tokens, prompt_tokens = working.tokens + ending.tokens, _PROMPT_TOKENS
        self.sent.characters += working.characters + ending.characters
        self.sent.streamed += stream
        self.sent.tokens += tokens
        reply_ids = prompt_ids = b""
        if b'"return_token_ids":true' in request:
            # As from a real tokenizer, a prompt's ids begin with those of the prompt before it.
            earlier = request.count(b'"assistant"')
            turns = [_ids(turn, self._turn_tokens) for turn in range(earlier)]
            prompt_ids = b',"prompt_token_ids":[%s]' % b",".join([_ids(-1, _PROMPT_TOKENS), *turns])
            reply_ids = b',"token_ids":[%s]' % _ids(earlier, tokens)
            prompt_tokens += earlier * self._turn_tokens
            self.sent.prompt_token_ids += prompt_tokens
        usage = _USAGE % (prompt_tokens, tokens, prompt_tokens + tokens)
        if not stream:
            return response(_WHOLE % (working.escaped + ending.escaped, reply_ids, usage, prompt_ids))
        first = _event(_EVENT % (b'{"role":"assistant","content":""}', b"null"))
        last = (_EVENT % (b'{"content":""}', b'"stop"'), _HEAD % b".chunk" + b'"choices":[],%s}' % usage, b"[DONE]")
        return b"".join([_STREAM_HEAD, first, working.events, ending.events, *map(_event, last), b"0\r\n\r\n"])


def response(body: bytes, status: bytes = b"200 OK", headers: bytes = b"") -> bytes:
    head = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s\r\n"
    return head % (status, len(body), headers) + body


def _working(characters: int, rng: random.Random) -> str:
    text = ""
    while len(text) < characters:
        a, b, c = rng.randrange(1000), rng.randrange(100), rng.randrange(1, 10)
        text += rng.choice(_STEPS).format(a=a, b=b, c=c, sum=a + b)
    return text.strip()


def _prepare(text: str, with_events: bool) -> _Text:
    tokens = _TOKEN.findall(text)
    events = b"".join(map(_token_event, tokens)) if with_events else b""
    return _Text(len(text), len(tokens), json.dumps(text)[1:-1].encode(), events)


@cache
def _token_event(token: str) -> bytes:
    return _event(_EVENT % (b'{"content":%s}' % json.dumps(token).encode(), b"null"))


def _event(data: bytes) -> bytes:
    """One server-sent event in an HTTP chunk of its own, as vLLM sends it."""
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


@cache
def _ids(seed: int, count: int) -> bytes:
    return b",".join(b"%d" % token for token in random.Random(seed).choices(range(_VOCABULARY), k=count))

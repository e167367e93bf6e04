"""Each dialect's client side understands its server side."""

import pytest

from evalstream.config.client import Sampling
from evalstream.dialects import load_dialect
from evalstream.dialects.base import OutgoingRequest
from evalstream.dialects.sse import EventParser
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import dumps, loads

MESSAGES = [{"role": "user", "content": "2 + 2?"}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}


@pytest.fixture(params=["chat"])
def dialect(request):
    return load_dialect(request.param)


def receive(dialect, stream):
    fields = dialect.sampling_fields(Sampling(temperature=0.5, stop="END"))
    optional = dialect.optional_fields(capped=True, stream=stream)
    request = OutgoingRequest("m", list(map(dumps, MESSAGES)), dumps(TOOLS), fields, 7, optional, stream=stream)
    return dialect.read_request(loads(dialect.write_request(request)))


def assemble(dialect, events):
    reader, parser = dialect.stream_reader(), EventParser()
    for byte in events:
        for event in parser.feed(bytes([byte])):
            reader.add(*event)
    return reader.body()


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_and_its_reply_arrive_as_they_were_sent(dialect, stream):
    asked = receive(dialect, stream)
    assert (asked.model, asked.messages, asked.tools, asked.stop) == ("m", MESSAGES, TOOLS, ["END"])
    assert (asked.stream, asked.options["temperature"], asked.options["max_tokens"]) == (stream, 0.5, 7)
    sent = Reply({"role": "assistant", "content": "é", "tool_calls": [CALL]}, "tool_calls", usage=Usage(3, 9, 2, 1))
    data = dialect.reply_writer(asked, "m", "1").whole(sent)
    got = dialect.read_reply(assemble(dialect, data) if stream else loads(data))
    assert (got.reply.message, got.reply.finish_reason, got.usage) == (sent.message, "tool_calls", sent.usage)


def test_a_stream_is_a_reply_only_if_it_is_finished(dialect):
    writer = dialect.reply_writer(receive(dialect, stream=True), "m", "1")
    begun = writer.start() + writer.text("fo") + writer.text("ur")
    assert dialect.read_reply(assemble(dialect, begun + writer.end("stop", Usage()))).reply.text == "four"
    assert assemble(dialect, begun) is None
    failed = assemble(dialect, begun + dialect.write_error("no GPU", status=500, stream=True))
    assert dialect.read_reply(failed) is None and "no GPU" in str(failed)

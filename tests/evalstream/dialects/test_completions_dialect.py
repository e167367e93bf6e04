import pytest

from evalstream.config.client import Sampling
from evalstream.dialects import completions
from evalstream.dialects.base import OutgoingRequest, UnsupportedRequest
from evalstream.dialects.sse import EventParser
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import dumps, loads

QUESTION = {"role": "user", "content": "2 + 2?"}


def write(*messages, tools=(), cap=None, stream=False, **sampling):
    fields = completions.sampling_fields(Sampling(**sampling))
    optional = completions.optional_fields(capped=bool(cap), stream=stream)
    request = OutgoingRequest("m", list(map(dumps, messages)), dumps(tools), fields, cap, optional, stream=stream)
    return loads(completions.write_request(request))


def assemble(events):
    reader = completions.stream_reader()
    for event in EventParser().feed(events):
        reader.add(*event)
    return reader.body()


def test_a_conversation_becomes_a_dialogue_that_stops_before_the_next_turn():
    example = {"role": "user", "content": [{"type": "text", "text": "1 + 1?"}]}, {"role": "assistant", "content": "2"}
    assert write({"role": "system", "content": "Add."}, *example, QUESTION, stop="END", logprobs=True) == {
        "model": "m",
        "prompt": "Add.\n\nUser: 1 + 1?\n\nAssistant: 2\n\nUser: 2 + 2?\n\nAssistant:",
        "stop": ["END", "\nUser:"],
        "max_tokens": 1024,
        "logprobs": 1,
    }
    assert write(QUESTION, {"role": "assistant", "content": "It is"})["prompt"].endswith("\n\nAssistant: It is")


def test_a_prompt_is_sent_as_it_is_with_only_its_own_stops():
    sent = write({"role": "prompt", "content": " Q: 2 + 2?\nA: "}, cap=5, stop=["Q:"], logprobs=False)
    assert sent == {"model": "m", "prompt": " Q: 2 + 2?\nA: ", "stop": ["Q:"], "max_tokens": 5}


@pytest.mark.parametrize(
    ("message", "more", "named"),
    [
        (QUESTION, {"tools": [{"type": "function"}]}, "tools"),
        ({"role": "tool", "content": "4"}, {}, "tool calls"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, {}, "images"),
    ],
)
def test_what_plain_text_cannot_carry_is_refused_by_name(message, more, named):
    with pytest.raises(UnsupportedRequest, match=f"cannot carry {named}"):
        write(message, **more)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", [" é", ""])
def test_the_client_side_reads_what_the_server_side_writes(stream, text):
    asked = completions.read_request(write({"role": "prompt", "content": "a"}, cap=7, stream=stream, stop="END"))
    assert (asked.messages, asked.stop) == ([{"role": "prompt", "content": "a"}], ["END"])
    sent = Reply({"role": "assistant", "content": text}, "length", usage=Usage(3, 7))
    data = completions.reply_writer(asked, "m", "1").whole(sent)
    got = completions.read_reply(assemble(data) if stream else loads(data))
    assert (got.reply.message, got.reply.finish_reason, got.usage) == (sent.message, "length", sent.usage)


def test_a_reply_that_was_cut_short_or_aborted_is_no_reply():
    begun = completions.reply_writer(completions.read_request({"prompt": "a"}), "m", "1").text("fo")
    assert assemble(begun) is None
    assert "no GPU" in str(assemble(begun + completions.write_error("no GPU", status=500, stream=True)))
    assert completions.read_reply({"choices": [{"text": "fo", "finish_reason": "abort"}]}).cause == "broken_off"

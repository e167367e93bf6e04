"""OpenAI's Responses API, used without stored state. `base.Dialect` says what each public name here is for."""

from evalstream.dialects.responses.client import (
    CAP_FIELDS,
    DEFAULT_CAP,
    NOT_CARRIED,
    amend_reply,
    headers,
    optional_fields,
    read_reply,
    sampling_fields,
    stream_reader,
    write_request,
)
from evalstream.dialects.responses.server import read_request, reply_writer, write_error

__all__ = [
    "CAP_FIELDS", "DEFAULT_CAP", "NOT_CARRIED", "PATH", "amend_reply", "headers", "optional_fields", "read_reply",
    "read_request", "reply_writer", "sampling_fields", "stream_reader", "write_error", "write_request",
]  # fmt: skip

PATH = "responses"

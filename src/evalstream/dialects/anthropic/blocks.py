"""Anthropic's content blocks, to and from chat messages."""

import re
from typing import Any

from evalstream.dialects.translation import (
    Json,
    assistant_message,
    cannot_serve,
    content_from,
    native_form,
    present,
    text_and_calls,
)
from evalstream.messages import NATIVE
from evalstream.system.json_values import dumps

TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
"""Anthropic's name for each of Chat Completions' choices."""

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


def read_assistant(blocks: list[Json]) -> Json:
    """The chat message for a reply's blocks. It keeps them too, if they hold more than it can, such as signatures."""
    message = _chat_fields(blocks)
    # A tool's input is text where a stream broke it off, and can go back only as an object.
    blocks = [present(block | {"input": {}} if isinstance(block.get("input"), str) else block) for block in blocks]
    blocks = [block for block in blocks if block["type"] != "text" or block["text"]]
    return message if blocks == write_assistant(message) else message | {NATIVE: {"anthropic": blocks}}


def write_assistant(message: Json) -> list[Json]:
    if native := native_form(message, "anthropic", _chat_fields):
        return native
    text, calls = text_and_calls(message)
    uses = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    return [{"type": "text", "text": text}] * bool(text) + uses


def _chat_fields(blocks: list[Json]) -> Json:
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    calls = [(use["id"], use["name"], _as_text(use["input"])) for use in blocks if use["type"] == "tool_use"]
    return assistant_message("".join(texts) if texts else None, thoughts, calls)


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else dumps(arguments).decode()


def write_content(content: Any) -> list[Json]:
    """The blocks for a user's or a tool's content."""
    parts = content if isinstance(content, list) else [{"type": "text", "text": str(content or "")}]
    return [_write_part(part) for part in parts]


def _write_part(part: Json) -> Json:
    if part["type"] == "image_url":
        return {"type": "image", "source": _write_source(part["image_url"]["url"])}
    if part["type"] == "file":
        return {"type": "document", "source": _write_source(part["file"]["file_data"])}
    return part  # text is alike in both APIs, and any other part may be one of Anthropic's own


def _write_source(url: str) -> Json:
    if inline := _DATA_URL.match(url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


def read_content(content: str | list[Json]) -> str | list[Json]:
    """The chat content for a user's or a tool's blocks. Raises UnsupportedRequest."""
    return content if isinstance(content, str) else content_from([_read_block(block) for block in content])


def _read_block(block: Json) -> Json:
    kind, source = block["type"], block.get("source")
    match kind, source["type"] if isinstance(source, dict) else None:
        case "text", _:
            return {"type": "text", "text": block["text"]}
        case "image", "base64" | "url":
            return {"type": "image_url", "image_url": {"url": _read_source(block["source"])}}
        case "document", "text":
            return {"type": "text", "text": block["source"]["data"]}
        case "document", "base64":
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": _read_source(block["source"])}}
        case _, origin:
            raise cannot_serve(f"a block of type {kind!r}" + (f" from a source of type {origin!r}" if origin else ""))


def _read_source(source: Json) -> str:
    return str(source["url"]) if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"

"""The items of OpenAI's Responses API, to and from chat messages."""

from typing import Any

from evalstream.dialects.translation import Json, assistant_message, cannot_serve, content_from, native_form, present
from evalstream.messages import NATIVE, Reply, text_of


def read_assistant(items: list[Json]) -> Json:
    """The chat message for a reply's items. It keeps them too if they hold more than it can, such as reasoning."""
    message = _chat_fields(items)
    beyond_chat = any(item.get("phase") or item["type"] not in ("message", "function_call") for item in items)
    # A reasoning item that holds only its id refers to stored state, and so do the ids of the items after it.
    usable = all(item.get("encrypted_content") or item.get("content") for item in items if item["type"] == "reasoning")
    return message | {NATIVE: {"responses": [present(item) for item in items]}} if beyond_chat and usable else message


def write_assistant(message: Json) -> list[Json]:
    """The items for an assistant message. Those that are made here, and did not come from a server, have no id."""
    if native := native_form(message, "responses", _chat_fields):
        return native
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in Reply(message).tool_calls
    ]
    text = text_of(message.get("content"))
    return [{"type": "message", "role": "assistant", "content": text}] * bool(text or not calls) + calls


def parts_of(items: list[Json]) -> list[Json]:
    """The content parts of the messages among a reply's items."""
    contents = (item["content"] for item in items if item["type"] == "message")
    return [part for content in contents for part in output_parts(content)]


def output_parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "output_text", "text": content, "annotations": []}] if isinstance(content, str) else content


def _chat_fields(items: list[Json]) -> Json:
    messages = [parts_of([item]) for item in items if item["type"] == "message"]
    texts = ["".join(part.get("text") or "" for part in parts) for parts in messages]
    thoughts = [
        part["text"]
        for item in items
        if item["type"] == "reasoning"
        for part in item.get("content") or item.get("summary") or ()
    ]
    calls = [(item["call_id"], item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
    refusal = "".join(part["refusal"] for part in parts_of(items) if part["type"] == "refusal")
    message = assistant_message("\n\n".join(filter(None, texts)) or None, thoughts, calls)
    return message | present({"refusal": refusal or None})


def write_content(content: Any) -> str | list[Json]:
    """The content of a message that is not the assistant's, or a tool's output."""
    return [_write_part(part) for part in content] if isinstance(content, list) else text_of(content)


def _write_part(part: Json) -> Json:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            image = part["image_url"]
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part  # it may be one of this API's own


def read_content(content: str | list[Json]) -> str | list[Json]:
    """The reverse of `write_content`. Raises UnsupportedRequest."""
    return content if isinstance(content, str) else content_from([_read_part(part) for part in content])


def _read_part(part: Json) -> Json:
    for field in filter(part.get, ("file_id", "file_url")):
        raise cannot_serve(f"content that is given by `{field}`")
    match part["type"]:
        case "input_text" | "output_text":
            return {"type": "text", "text": part["text"]}
        case "input_image":
            detail = part.get("detail") if part.get("detail") in ("low", "high") else None
            return {"type": "image_url", "image_url": present({"url": part["image_url"], "detail": detail})}
        case "input_file":
            return {"type": "file", "file": present({"filename": part.get("filename"), "file_data": part["file_data"]})}
    raise cannot_serve(f"content of type {part['type']!r}")

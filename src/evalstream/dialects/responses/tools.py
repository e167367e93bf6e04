"""Offers a Responses request's tools as plain functions, which any model can call, and turns its calls back."""

from typing import NamedTuple

from evalstream.dialects.translation import Json, cannot_serve, function_tool, present
from evalstream.messages import ToolCall, parse_arguments
from evalstream.system.json_values import digest, dumps

_LONGEST_NAME = 64  # OpenAI's limit


class Declared(NamedTuple):
    """A tool as the request declared it. A custom one takes free text in place of JSON."""

    name: str
    namespace: str | None
    is_custom: bool


def flat_name(name: str, namespace: str | None) -> str:
    if not namespace:
        return name
    flat = f"{namespace.removesuffix('__')}__{name}"
    return flat if len(flat) <= _LONGEST_NAME else f"{flat[: _LONGEST_NAME - 17]}_{digest(flat)}"


def read_tools(tools: list[Json], declared: dict[str, Declared], namespace: str | None = None) -> list[Json]:
    """Return the functions to offer, and enter each in `declared`. Raises UnsupportedRequest."""
    functions = []
    for tool in tools:
        if tool["type"] == "namespace":
            functions += read_tools(tool["tools"], declared, tool["name"])
            continue
        if tool["type"] not in ("function", "custom"):
            raise cannot_serve(f"a tool of type {tool['type']!r}")
        name, is_custom = flat_name(tool["name"], namespace), tool["type"] == "custom"
        declared[name] = Declared(tool["name"], namespace, is_custom)
        parameters = _text_parameter(tool.get("format") or {}) if is_custom else tool.get("parameters")
        functions.append(function_tool(name, tool.get("description"), parameters, tool.get("strict")))
    return functions


def _text_parameter(wanted: Json) -> Json:
    description = "The tool's whole input, as plain text."
    if wanted.get("type") == "grammar":
        description += f" It must match this {wanted['syntax']} grammar:\n{wanted['definition']}"
    properties = {"input": {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": ["input"]}


def as_function_call(item: Json) -> Json:
    """A call from the request's history, as the model made it."""
    arguments = item["arguments"] if item["type"] == "function_call" else dumps({"input": item["input"]}).decode()
    name = flat_name(item["name"], item.get("namespace"))
    call = {"type": "function_call", "call_id": item["call_id"], "name": name, "arguments": arguments}
    return call | present({"id": item.get("id")})


def as_declared_call(item: Json, declared: dict[str, Declared]) -> Json:
    """The model's call, in the form in which the request declared its tool."""
    if (tool := declared.get(item["name"])) is None:
        return item
    item = item | present({"name": tool.name, "namespace": tool.namespace})
    if tool.is_custom:
        arguments = item.pop("arguments")
        text = (parse_arguments(ToolCall("", "", arguments)) or {}).get("input")
        item |= {"type": "custom_tool_call", "input": text if isinstance(text, str) else arguments}
    return item

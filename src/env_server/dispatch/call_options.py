"""What a taskset may set for one model call: `sampling`, `tool_choice` and `response_format`."""

from collections.abc import Mapping
from typing import Any

from evalstream.episode import ToolChoice
from evalstream.system.json_values import dumps, plain

Options = dict[str, Any]

_FORMATS = ("text", "json_object", "json_schema")


def check_options(
    sampling: Mapping[str, Any] | None, tool_choice: ToolChoice | None, response_format: Mapping[str, Any] | None
) -> Options:
    """Collect the options that are given, or raise ValueError. The orchestrator checks the keys in `sampling`."""
    options: Options = {}
    if sampling is not None:
        if not isinstance(sampling, Mapping):
            raise ValueError(f"sampling is a dict, such as {{'temperature': 0}}, not {sampling!r:.200}")
        options["sampling"] = plain(sampling)
    if tool_choice is not None:
        if tool_choice not in ("auto", "none", "required") and not _named_tool(tool_choice):
            raise ValueError(
                "tool_choice is 'auto', 'none', 'required' or {'type': 'function', 'function': {'name': ...}}, "
                f"not {tool_choice!r:.200}"
            )
        options["tool_choice"] = plain(tool_choice)
    if response_format is not None:
        if not isinstance(response_format, Mapping) or response_format.get("type") not in _FORMATS:
            raise ValueError(f"response_format is a dict whose type is one of {_FORMATS}, not {response_format!r:.200}")
        options["response_format"] = plain(response_format)
    return options


def forces_a_call(options: Options) -> bool:
    return options.get("tool_choice", "auto") not in ("auto", "none")


def encode_options(options: Options, tools: bytes) -> bytes:
    """Encode a request's options for the wire. Those that only state a default are left out, to keep its hash."""
    if not options:
        return b""
    given = dict(options)
    if forces_a_call(given):
        if tools == b"[]":
            raise ValueError("tool_choice demands a tool call, but no tool is offered")
    elif tools == b"[]" or given.get("tool_choice") == "auto":
        given.pop("tool_choice", None)
    if given.get("response_format", {}).get("type") == "text":
        del given["response_format"]
    return dumps(given) if given else b""


def _named_tool(choice: Any) -> bool:
    function = choice.get("function") if isinstance(choice, Mapping) else None
    return isinstance(function, Mapping) and isinstance(function.get("name"), str)

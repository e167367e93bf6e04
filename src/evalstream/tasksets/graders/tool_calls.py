"""The `tool_call` grader: offers tools, and compares the calls of one reply with the accepted ones.

A row accepts either exact calls, `{"name": ..., "arguments": {...}}`, or calls in the form of the Berkeley Function
Calling Leaderboard (BFCL), `{name: {argument: [accepted values]}}`. Those are compared by BFCL's rules.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from evalstream import Episode, Reply, Score
from evalstream.data import Row

Json = dict[str, Any]

_OMITTED = ""
"""Among an argument's accepted values, this means that it may be left out."""
# BFCL's own names for types, as JSON Schema has them.
_SCHEMA_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_PYTHON_TYPES = {"object": dict, "number": float, "array": list, "string": str, "integer": int, "boolean": bool}
_IGNORED_IN_TEXT = str.maketrans("'", '"', " ,./-_*^")


def read_tools(row: Row, column: str) -> list[Json]:
    """The row's functions, in a form that providers accept. Each may be bare or wrapped as for Chat Completions."""
    functions = [tool.get("function", tool) for tool in _objects(row, column)]
    if not all(isinstance(function, dict) and isinstance(function.get("name"), str) for function in functions):
        raise row.error(f"each tool in {column!r} needs a name")
    return [
        {
            **function,
            "name": _legal(function["name"]),
            "parameters": _schema(function.get("parameters") or {"type": "object"}),
        }
        for function in functions
    ]


def read_calls(row: Row, column: str, tools: list[Json]) -> list[Json]:
    """The calls to make. Each has a `name`, and either exact `arguments` or the values `accepted` for each."""
    calls = []
    for call in _objects(row, column):
        match call.get("function") if call.get("type") == "function" else call:
            case {"name": str(name), "arguments": arguments} if (parsed := _arguments(arguments)) is not None:
                calls.append({"name": _legal(name), "arguments": parsed})
            case dict() if len(call) == 1 and _lists_values(accepted := next(iter(call.values()))):
                calls.append({"name": _legal(next(iter(call))), "accepted": accepted})
            case _:
                raise row.error(
                    f'each call in {column!r} should be {{"name": NAME, "arguments": {{...}}}}, or '
                    f"{{NAME: {{ARGUMENT: [accepted values]}}}}, not {json.dumps(call):.200}"
                )
        if calls[-1]["name"] not in (tool["name"] for tool in tools):
            raise row.error(f"the answer calls {calls[-1]['name']!r}, which is not among the row's tools")
    return calls


async def grade_tool_calls(episode: Episode, messages: Sequence[Json], tools: list[Json], wanted: list[Json]) -> Score:
    reply = await episode.complete(messages, tools=[{"type": "function", "function": tool} for tool in tools])
    return score_calls(reply, tools, wanted)


def score_calls(reply: Reply, tools: list[Json], wanted: list[Json]) -> Score:
    """The reply makes the wanted calls and no other, in any order."""
    made = [(call.name, _arguments(call.arguments.strip() or "{}")) for call in reply.tool_calls]
    failure = _mismatch(made, tools, wanted)
    if not wanted and not made and not reply.text:
        failure = "the reply is empty"  # such as one cut off while it reasoned, which has not declined to call
    return Score(
        float(failure is None),
        answer=_shown(made),
        unparsed=any(arguments is None for _, arguments in made) or not (made or reply.text),
        gold=_shown([(call["name"], call.get("arguments", call.get("accepted"))) for call in wanted]),
        reason=failure or ("the calls are the accepted ones" if wanted else "it rightly made no call"),
    )


def reference_reply(tools: list[Json], wanted: list[Json]) -> Reply:
    """The reply that makes the wanted calls, each argument with its first accepted value."""
    calls = []
    for call in wanted:
        schema = _parameters(tools, call["name"])
        arguments = call["arguments"] if "arguments" in call else _first_values(call["accepted"], schema)
        calls.append({"function": {"name": call["name"], "arguments": json.dumps(arguments)}})
    return Reply({"role": "assistant", "content": "" if calls else "No tool fits.", "tool_calls": calls}, "stop")


def _mismatch(made: list[tuple[str, Json | None]], tools: list[Json], wanted: list[Json]) -> str | None:
    if len(made) != len(wanted):
        return f"it made {len(made)} calls, not {len(wanted)}"
    left = list(made)
    for call in wanted:
        schema = _parameters(tools, call["name"])
        faults = {
            index: _fault(given, call, schema) for index, (name, given) in enumerate(left) if name == call["name"]
        }
        if (match := next((index for index, fault in faults.items() if fault is None), None)) is None:
            return f"{call['name']}: {next(iter(faults.values()), 'it was not called')}"
        del left[match]
    return None


def _fault(given: Json | None, call: Json, schema: Json) -> str | None:
    """What is wrong with these arguments for that call, or None."""
    if given is None:
        return "its arguments are not a JSON object"
    if "arguments" in call:
        return None if given == call["arguments"] else "its arguments differ"
    accepted, properties = call["accepted"], schema.get("properties", {})
    for name in (*schema.get("required", ()), *(name for name in accepted if _OMITTED not in accepted[name])):
        if name not in given:
            return f"the argument {name!r} is missing"
    for name, value in given.items():
        if name not in accepted or name not in properties:
            return f"the argument {name!r:.80} is not expected"
        if not _is_accepted(value, accepted[name], properties[name]):
            return f"{value!r:.80} is not accepted for {name!r}"
    return None


def _is_accepted(value: Any, options: list[Any], schema: Json) -> bool:
    listed = _type_of(options)
    declared = _PYTHON_TYPES.get(str(schema.get("type")), listed)
    if declared is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if type(value) not in (declared, listed):
        return False
    if listed not in (None, declared):  # such as a variable's name in place of a list
        return value in options
    if isinstance(value, dict):
        return any(_has_accepted_items(value, option) for option in options)
    if not isinstance(value, list):
        return _folded(value) in map(_folded, options)
    item_type = _PYTHON_TYPES.get(str(schema.get("items", {}).get("type")))
    if item_type and all(isinstance(one, list) and {*map(type, value)} - {item_type, _type_of(one)} for one in options):
        return False
    same = _has_accepted_items if item_type is dict else lambda item, other: _folded(item) == _folded(other)
    lists = (option or [] for option in options if isinstance(option, list) or option == _OMITTED)
    return any(len(option) == len(value) and all(map(same, value, option)) for option in lists)


def _has_accepted_items(value: Any, accepted: Any) -> bool:
    return (
        isinstance(value, dict)
        and _lists_values(accepted)
        and all(name in accepted and _folded(item) in map(_folded, accepted[name]) for name, item in value.items())
        and all(name in value or _OMITTED in options for name, options in accepted.items())
    )


def _first_values(accepted: Json, schema: Json) -> Json:
    """An argument that is not required is left out where it may be."""

    def first(options: list[Any]) -> Any:
        return next((option for option in options if option != _OMITTED), _OMITTED)

    def inner(value: Any) -> Any:
        return (
            {name: first(one) for name, one in value.items() if _OMITTED not in one} if _lists_values(value) else value
        )

    required = schema.get("required", ())
    chosen = {name: first(one) for name, one in accepted.items() if name in required or _OMITTED not in one}
    return {name: list(map(inner, one)) if isinstance(one, list) else inner(one) for name, one in chosen.items()}


def _lists_values(accepted: Any) -> bool:
    return isinstance(accepted, dict) and all(isinstance(options, list) for options in accepted.values())


def _type_of(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != _OMITTED), None)


def _folded(value: Any) -> Any:
    return value.translate(_IGNORED_IN_TEXT).lower() if isinstance(value, str) else value


def _parameters(tools: list[Json], name: str) -> Json:
    return dict(next(tool["parameters"] for tool in tools if tool["name"] == name))


def _schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = _SCHEMA_TYPES.get(kind, kind)
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: _schema(one) for name, one in schema["properties"].items()}
    return schema


def _legal(name: str) -> str:
    """Providers refuse a name such as `math.sqrt`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _objects(row: Row, column: str) -> list[Json]:
    value = _parsed(row[column])
    objects = [value] if isinstance(value, dict) else value
    if not isinstance(objects, list) or not all(isinstance(one, dict) for one in objects):
        raise row.error(f"the column {column!r} should hold a JSON list of objects, not {row[column]!r:.80}")
    return objects


def _arguments(value: Any) -> Json | None:
    return parsed if isinstance(parsed := _parsed(value), dict) else None


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None


def _shown(calls: Sequence[tuple[str, Any]]) -> str:
    shown = (f"{name}({json.dumps(arguments, ensure_ascii=False, sort_keys=True)})" for name, arguments in calls)
    return ", ".join(sorted(shown))[:2000] or "no call"

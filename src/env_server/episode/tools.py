"""Typed Python functions as tools: their schemas, and running one on a model's arguments."""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evalstream.episode import Tool
from evalstream.errors import EpisodeError, LimitReached, nearest
from evalstream.limits import TOOL_OUTPUT_BYTES, too_large
from evalstream.messages import ToolCall, parse_arguments
from evalstream.sandbox import SandboxWrecked
from evalstream.system.json_values import dumps, plain, scrub

if TYPE_CHECKING:
    from pydantic import BaseModel

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class ToolFailed(Exception):
    """The call failed, and the model is told this text as it stands."""


@dataclass(frozen=True)
class Signature:
    name: str
    schema: dict[str, Any]
    arguments: "type[BaseModel]"


# Tools are often closures, made anew for each episode, and building a schema takes a millisecond.
_signatures: dict[tuple[Any, ...], Signature] = {}


@functools.cache
def load_pydantic() -> None:
    """Import and warm up pydantic. That takes a tenth of a second, so only a worker with tools does it."""
    _build("first", load_pydantic.__wrapped__, [])


def signature_of(tool: Tool) -> Signature:
    inner = inspect.unwrap(tool.func if isinstance(tool, functools.partial) else tool)
    name = getattr(tool, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
    parameters = inspect.signature(tool)
    key = getattr(inner, "__code__", type(inner)), name, inner.__doc__, str(parameters)
    if key not in _signatures:
        if len(_signatures) > 1024:
            _signatures.clear()
        bound = tool.keywords if isinstance(tool, functools.partial) else {}
        _signatures[key] = _build(name, inner, [p for p in parameters.parameters.values() if p.name not in bound])
    return _signatures[key]


def _build(name: str, function: Any, parameters: list[inspect.Parameter]) -> Signature:
    from pydantic import ConfigDict, Field, create_model

    hints = typing.get_type_hints(function if inspect.isroutine(function) else function.__call__, include_extras=True)
    # Aliases, since a parameter may be called `json` or `copy`, which a pydantic field may not.
    fields: dict[str, Any] = {
        f"p{index}": (hints.get(p.name, Any), Field(... if p.default is p.empty else p.default, alias=p.name))
        for index, p in enumerate(parameters)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    arguments = create_model(name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)
    shape = arguments.model_json_schema()
    for part in (shape, *shape["properties"].values()):
        part.pop("title", None)
    described = {"name": name, "description": inspect.getdoc(function) or "", "parameters": shape}
    return Signature(name, {"type": "function", "function": described}, arguments)


async def invoke(function: Callable[..., Any], in_thread: InThread, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, sync or async, without holding up other episodes."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(lambda: function(*args, **kwargs))
    return await result if inspect.isawaitable(result) else result


async def run_tool(tools: Mapping[str, Tool], call: ToolCall, in_thread: InThread) -> tuple[bool, str]:
    """Run a model's tool call. Returns whether it succeeded, and the text that the model is told."""
    from pydantic import ValidationError

    if call.name not in tools:
        return False, f"Error: there is no tool called {call.name!r}; {nearest(call.name, tools)}"
    if (given := parse_arguments(call)) is None:
        return False, f"Error: the arguments must be a JSON object, but were: {call.arguments[:2000]}"
    tool = tools[call.name]
    model = signature_of(tool).arguments
    try:
        checked = model.model_validate(given)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return False, f"Error: bad arguments. {'; '.join(faults)}"
    arguments = {str(model.model_fields[field].alias): getattr(checked, field) for field in checked.model_fields_set}
    return await call_tool(tool, in_thread, **arguments)


async def call_tool(tool: Tool, in_thread: InThread, /, *args: Any, **kwargs: Any) -> tuple[bool, str]:
    try:
        result = await invoke(tool, in_thread, *args, **kwargs)
    except (LimitReached, EpisodeError, SandboxWrecked):
        raise
    except ToolFailed as failure:
        return False, scrub(str(failure))
    except (Exception, SystemExit) as error:
        return False, scrub(f"Error: {type(error).__name__}: {error}"[:20_000])
    text = scrub(result) if isinstance(result, str) else dumps(plain(result, lenient=True)).decode()
    if len(text.encode()) > TOOL_OUTPUT_BYTES:
        return False, "Error: " + too_large("the tool's output", TOOL_OUTPUT_BYTES)
    return True, text

"""Single config values: reading one from a flag's text, checking it, and anchoring its paths."""

import json
import os
import tomllib
import types
import typing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalstream.errors import ConfigError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


def alternatives(hint: Any) -> list[Any]:
    """The types that an annotation allows, with unions and `Annotated` taken apart."""
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return alternatives(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for arm in typing.get_args(hint) for option in alternatives(arm)]
    return [hint]


def holds_path(hint: Any) -> bool:
    return hint is Path or any(holds_path(inner) for inner in typing.get_args(hint))


def from_flag(text: str, hint: Any) -> Any:
    """What a flag's text means for a field of this type. Text stays text wherever the field takes text."""
    allowed = alternatives(hint)
    origins = {typing.get_origin(option) or option for option in allowed}
    words = [word for option in allowed if typing.get_origin(option) is typing.Literal for word in option.__args__]
    if text in words:
        return text
    if text in ("None", "null") and type(None) in origins:
        return None
    takes_text = bool(origins & {str, Path})
    if takes_text and (origins <= {str, Path, type(None)} or not text.startswith(("[", "{"))):
        return text
    value = _literal(text)
    if origins & {list, tuple, set} and not isinstance(value, list | dict) and not text.startswith("["):
        inner = [arg for option in allowed for arg in typing.get_args(option)[:1]]
        return [from_flag(text, inner[0] if inner else Any)]
    return value


def unsets(text: Any, hint: Any) -> bool:
    """Whether a flag's text is `None` for a field that cannot hold None, which then takes its default."""
    words = [word for option in alternatives(hint) for word in typing.get_args(option)]
    return text == "None" and text not in words and type(None) not in alternatives(hint)


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return {"True": True, "False": False}.get(text, text)
    return value if isinstance(value, list | dict | int | float) else text


def anchor_paths(value: Any, base: Path) -> Any:
    if isinstance(value, Path):
        return (base / os.path.expanduser(value)).absolute()
    if isinstance(value, list):
        return [anchor_paths(item, base) for item in value]
    return value


def validate(value: Any, hint: Any, key: str) -> Any:
    """Convert a value to the type `hint`. Raises ConfigError, with `key`, if it does not fit."""
    # Plain values skip pydantic, whose import would be a third of a worker's start-up time.
    if _fits_as_it_is(value, hint):
        return value
    if type(value) is str and hint in (Path, Path | None):
        return Path(value)
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        raise ConfigError(explain(error.errors()[0]), key) from None


def _fits_as_it_is(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:  # a label, such as that of `Operational`, constrains nothing
        return all(type(note) is str for note in arguments[1:]) and _fits_as_it_is(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits_as_it_is(value, arm) for arm in arguments)
    if origin is list and arguments:
        return type(value) is list and all(_fits_as_it_is(item, arguments[0]) for item in value)
    if origin is typing.Literal:
        return type(value) is str and any(type(word) is str and word == value for word in arguments)
    return type(value) is hint and hint in (str, int, float, bool)


def explain(error: "ErrorDetails") -> str:
    """Reword one of pydantic's errors to follow the name of a key."""
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] == "value_error":
        return error["msg"].removeprefix("Value error, ")
    if error["type"] in ("model_type", "dict_type"):
        return f"should be a table, not a {type(error['input']).__name__}"
    message = error["msg"].replace("Input should", "should").partition(", unable to")[0]
    # A header's value may be a secret, so it is not quoted.
    return message if "headers" in error["loc"] else f"{message}, not {error['input']!r:.80}"

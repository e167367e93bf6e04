"""Lays tables and flags over one another, and remembers where each key came from, for errors and relative paths."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from evalstream.config.values import alternatives, anchor_paths, explain, from_flag, unsets
from evalstream.errors import ConfigError, explain_os_errors
from evalstream.limits import CONFIG_BYTES, too_large
from evalstream.system.nested import map_leaves
from evalstream.system.text import decode_text
from launcher.config.arguments import Arity, Flag
from launcher.config.keys import KeyPath, UnknownKey, dotted, item_of, locate, lookup, table_in

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Origin:
    label: str
    """A file's path, a flag's spelling, or a variable's name after a $."""
    base: Path = Path()
    """What relative paths start from."""


class Layer(NamedTuple):
    table: dict[str, Any]
    origin: Origin


class FlagText(str):
    """A flag's text for an option of a taskset or harness, whose type is not known until that is."""


def _is_typed_later(path: KeyPath) -> bool:
    return path[-2:-1] == ("taskset",) or ("harness" in path[-3:-1] and "taskset" not in path)


def read_toml(path: Path) -> dict[str, Any]:
    with explain_os_errors(f"cannot read the config {path}"), path.expanduser().open("rb") as file:
        data = file.read(CONFIG_BYTES + 1)
    if len(data) > CONFIG_BYTES:
        raise ConfigError(too_large(f"the config {path}", CONFIG_BYTES))
    text = decode_text(data, path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_odd_character(text, str(error))}") from None


def _odd_character(text: str, complaint: str) -> str:
    """Name the character at a syntax error if it is not ASCII: a no-break space or a curly quote is hard to see."""
    if place := re.search(r"line (\d+), column (\d+)", complaint):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f", where there is a {unicodedata.name(found, 'stray character').lower()}"
    return ""


def read_layer(path: Path) -> Layer:
    return Layer(read_toml(path), Origin(str(path), path.expanduser().absolute().parent))


def _copy(value: Any) -> Any:
    """Unlike `deepcopy`, this also parts a table that stands in two places, since later layers write into each."""
    return map_leaves(value, lambda leaf: leaf)


class Layers(Generic[M]):
    def __init__(self, model: type[M], refused: Mapping[str, str] | None = None) -> None:
        """`refused` holds keys, without list indices, that get an explanation and not a spelling hint."""
        self.model = model
        self.data: dict[str, Any] = {}
        self.shared_seats: dict[str, Origin] = {}
        """The seats that were set for several sources at once, and so only for those that have them."""
        self._refused = refused or {}
        self._origins: dict[KeyPath, Origin] = {}

    def arity(self, parts: list[str]) -> Arity:
        try:
            hint = locate(self.model, parts)[1]
        except UnknownKey:
            return "unknown"
        kinds = set(alternatives(hint)) - {type(None)}
        if kinds == {bool} or table_in(hint):
            return "switch" if kinds == {bool} else "optional"
        return "optional" if hint is Any or bool in kinds else "value"

    def put(self, path: KeyPath, value: Any, origin: Origin) -> None:
        """Set a key. Tables merge; any other value replaces what was there."""
        holder: Any = self.data
        for depth, part in enumerate(path):
            if isinstance(part, int) and not (isinstance(holder, list) and part < len(holder)):
                raise ConfigError(f"{origin.label}: there is no {dotted(path[: depth + 1])}")
            if depth < len(path) - 1:
                if isinstance(holder, dict) and not isinstance(holder.get(part), dict | list):
                    holder[part] = {}
                holder = holder[part]
                if isinstance(holder, list) and not isinstance(path[depth + 1], int):
                    raise ConfigError(f"{origin.label}: {dotted(path[: depth + 1])} is a list, and not a table")
        old = self.get(path)
        if isinstance(value, dict) and isinstance(old, dict):
            for key, inner in value.items():
                self.put((*path, key), inner, origin)
            return
        holder[path[-1]] = _copy(value)
        self._origins = {key: was for key, was in self._origins.items() if key[: len(path)] != path}
        self._origins[path] = origin

    def put_flag(self, parts: Sequence[str | int], flag: Flag) -> None:
        origin = Origin(flag.spelling)
        try:
            path, hint = locate(self.model, parts)
        except UnknownKey as unknown:
            raise ConfigError(f"{flag.spelling}: {self._unknown(unknown)}") from None
        value: Any = flag.value
        if hint is not Any and unsets(value, hint):
            self.remove(path)
            return
        if isinstance(value, str):
            value = FlagText(value) if hint is Any and _is_typed_later(path) else from_flag(value, hint)
        if isinstance(value, bool) and table_in(hint):  # an optional block, switched on or off
            if not value and type(None) not in alternatives(hint):
                raise ConfigError(f"{flag.spelling}: this table cannot be switched off")
            value = {} if value else None
        elif value is False and type(None) in alternatives(hint) and bool not in alternatives(hint):
            value = None
        self.put(path, value, origin)

    def remove(self, path: KeyPath) -> None:
        if isinstance(table := self.get(path[:-1]), dict):
            table.pop(path[-1], None)

    def keep_items(self, path: KeyPath, indices: list[int]) -> None:
        """Narrow a list to some of its entries. One that is listed twice is copied."""
        items, depth = self.get(path), len(path)
        items[:] = [_copy(items[index]) for index in indices]
        inside = {key: origin for key, origin in self._origins.items() if key[:depth] == path and key != path}
        self._origins = {key: origin for key, origin in self._origins.items() if key not in inside}
        for key, origin in inside.items():
            for new in (new for new, old in enumerate(indices) if old == key[depth]):
                self._origins[(*path, new, *key[depth + 1 :])] = origin

    def get(self, path: KeyPath) -> Any:
        return lookup(self.data, path)

    def origin(self, path: KeyPath) -> Origin | None:
        for length in range(len(path), 0, -1):
            if origin := self._origins.get(path[:length]):
                below = (later for key, later in self._origins.items() if key[: len(path)] == path)
                return next(below, origin)
        return next((origin for key, origin in self._origins.items() if key[: len(path)] == path), None)

    def base(self, path: KeyPath) -> Path:
        """The folder that a relative path at this key starts from: its file's, or else the working directory."""
        origin = self.origin(path) if self.get(path) is not None else None
        return origin.base if origin else Path()

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """An error that names the file, variable or flag, and the key."""
        origin = self.origin(path) if path else None
        if origin is not None and origin.label.startswith("--") and self.get(path) is not None:
            return ConfigError(f"{origin.label}: {message}")
        label = origin.label if origin and not origin.label.startswith("--") else ""
        return ConfigError(": ".join(filter(None, [label, dotted(path), message])))

    def validate(self) -> M:
        self._check_keys((), self.data)
        try:
            config = self.model.model_validate(self.data)
        except ValidationError as failure:
            error = failure.errors()[0]
            raise self.error(self._existing(error["loc"], error["type"] == "missing"), explain(error)) from None
        self._anchor((), config)
        return config

    def _check_keys(self, path: KeyPath, value: Any) -> None:
        try:
            spelt, hint = locate(self.model, path)
            if spelt != path:
                raise UnknownKey(path, f"did you mean {spelt[-1]!r}?")
        except UnknownKey as unknown:
            raise self.error(unknown.path, self._unknown(unknown)) from None
        if isinstance(value, dict) and table_in(hint):
            for key, inner in value.items():
                self._check_keys((*path, key), inner)
        elif table_in(item_of(hint, list)):
            if not isinstance(value, list):
                raise self.error(path, f"should be a list of tables; write [[{dotted(path)}]]")
            for index, inner in enumerate(value):
                self._check_keys((*path, index), inner)

    def _unknown(self, unknown: UnknownKey) -> str:
        general = ".".join(str(part).replace("-", "_") for part in unknown.path if not isinstance(part, int))
        return self._refused.get(general) or f"unknown key; {unknown.hint}"

    def _existing(self, location: KeyPath, missing: bool) -> KeyPath:
        """An error's location, less the names that pydantic gives the arms of a union."""
        while location and not missing and self.get(location) is None:
            location = location[:-1]
        return location

    def _anchor(self, path: KeyPath, table: BaseModel) -> None:
        for name, value in table:
            if isinstance(value, BaseModel):
                self._anchor((*path, name), value)
            elif isinstance(value, list) and value and isinstance(value[0], BaseModel):
                for index, inner in enumerate(value):
                    self._anchor((*path, name, index), inner)
            elif (
                name in type(table).model_fields and (placed := anchor_paths(value, self.base((*path, name)))) != value
            ):
                setattr(table, name, placed)

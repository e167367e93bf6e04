"""Which of a config's sources a word on the command line chooses, and which of them a key is for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalstream.config.eval import default_name
from evalstream.errors import ConfigError, nearest
from launcher.config.arguments import Flag
from launcher.config.checked_config import anchor_id
from launcher.config.counts import COUNT_KEYS
from launcher.config.keys import KeyPath, dotted, lookup
from launcher.config.layers import Layers, Origin
from launcher.config.syntax import Syntax

_OVERRIDING_TABLES = ((), ("env", "agent"))
"""Where in a source a key of the run may be set again for the model under test."""


def sources_in(layers: Layers[Any], prefix: KeyPath = ()) -> list[Any]:
    sources = layers.get((*prefix, "source"))
    return sources if isinstance(sources, list) else []


def choose_sources(layers: Layers[Any], words: list[str]) -> None:
    """Keep only the sources that the command line names. A word that names none is a taskset, and becomes one."""
    for word in words:
        if word.endswith(".toml"):
            raise ConfigError(f"a config file goes after @, as in `eval @ {word}`")
    if not words or not isinstance(sources := layers.data.get("source", []), list):
        return  # validation says what is wrong with a `source` that is no list
    keys = [("source", index, "env", "taskset", "id") for index in range(len(sources))]
    ids = [layers.get(key) and _absolute_id(str(layers.get(key)), layers.base(key)) for key in keys]
    if ids == [None]:  # a file has set the source's other keys
        layers.keep_items(("source",), [0] * len(words))
        new = words
    else:
        found = {
            word: [at for at, id in enumerate(ids) if word == _name(sources[at]) or _absolute_id(word, Path()) == id]
            for word in words
        }
        layers.data.setdefault("source", [])
        layers.keep_items(("source",), sorted({at for indices in found.values() for at in indices}))
        new = [word for word, indices in found.items() if not indices]
        layers.data["source"] += [{} for _ in new]
    for index, word in enumerate(new, len(layers.data["source"]) - len(new)):
        layers.put(("source", index, "env", "taskset", "id"), word, Origin(""))


def place_key(
    layers: Layers[Any], syntax: Syntax, parts: Sequence[str], origin: Origin, *, every_source: bool = False
) -> list[KeyPath]:
    """The paths that a key stands for: `source.NAME` is that source, and a top-level `env` or `serve` is all of them.

    A taskset's option or an address is refused for several sources, unless `every_source` is set.
    """
    depth = len(syntax.prefix) + 1
    if tuple(parts[:depth]) == (*syntax.prefix, "source") and parts[depth:]:
        return [(*parts[:depth], *_number_source(sources_in(layers, syntax.prefix), parts[depth:], origin))]
    if parts[0] not in syntax.per_source:
        return [tuple(parts)]
    if not sources_in(layers):
        layers.put(("source",), [{}], origin)
    sources, key = sources_in(layers), ".".join(parts[:2])
    if len(sources) > 1 and key in ("env", "env.taskset", "serve.address"):
        if not every_source:
            raise ConfigError(
                f"{origin.label}: `{key}` needs a single source, and there are {len(sources)}. "
                f"Set it in a [[source]] block, or name the source, as in --source.{_name(sources[0])}.{key}..."
            )
    elif len(sources) > 1 and parts[0] == "env":
        layers.shared_seats[parts[1].replace("-", "_")] = origin
    return [("source", index, *parts) for index in range(len(sources))]


def drop_overrides(layers: Layers[Any], prefix: KeyPath, key: KeyPath) -> None:
    """Make a key of the run apply to every source, by removing the values that they have for it."""
    for name in COUNT_KEYS if key in COUNT_KEYS else [key]:
        for path in _overrides(layers, prefix, name):
            layers.remove(path)


def overridden_flags(layers: Layers[Any], syntax: Syntax, flags: Sequence[Flag]) -> Iterator[str]:
    """A warning for each flag that does not reach a source, because a file gives that source another value."""
    prefix = syntax.prefix
    for flag in flags:
        path = tuple(syntax.place(flag.key.replace("-", "_")))
        if path[: len(prefix)] != prefix or (value := layers.get(path)) is None:
            continue
        for own in _overrides(layers, prefix, path[len(prefix) :]):
            if layers.get(own) != value and not isinstance(value, dict) and layers.base(own) != Path():
                name, key = _name(layers.get(own[: len(prefix) + 2])), dotted(own[len(prefix) + 2 :])
                yield (
                    f"{flag.spelling} does not apply to the source {name}, which sets its own {key}; "
                    f"to change that, give --{dotted((*prefix, 'source'))}.{name}.{key}"
                )


def _overrides(layers: Layers[Any], prefix: KeyPath, key: KeyPath) -> list[KeyPath]:
    indices = range(len(sources_in(layers, prefix)))
    paths = [(*prefix, "source", index, *table, *key) for index in indices for table in _OVERRIDING_TABLES]
    return [path for path in paths if layers.get(path) is not None]


def _number_source(sources: list[Any], parts: Sequence[str], origin: Origin) -> KeyPath:
    """Replace the source's name that `parts` begin with, which may itself hold dots, by its index."""
    names = [_name(source) for source in sources]
    if not (parts[0].isdecimal() and int(parts[0]) < len(sources)):
        for length in range(len(parts), 0, -1):
            if (name := ".".join(parts[:length])) in names:
                return (names.index(name), *parts[length:])
    if parts[0].isdecimal():
        return (int(parts[0]), *parts[1:])
    raise ConfigError(f"{origin.label}: no source is named {parts[0]!r}; {nearest(parts[0], names)}")


def _name(source: Any) -> str:
    return str(lookup(source, ["name"]) or default_name(str(lookup(source, ["env", "taskset", "id"]) or "")))


def _absolute_id(taskset_id: str, base: Path) -> str:
    return os.path.normpath(anchor_id(taskset_id, base))

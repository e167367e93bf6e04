"""Walking and merging nested tables and lists, as JSON, TOML and YAML give them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with new tables and lists, in which `change` has replaced every other value."""
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    return [map_leaves(item, change) for item in value] if isinstance(value, list) else change(value)


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    return map_leaves(value, lambda leaf: change(leaf) if isinstance(leaf, str) else leaf)


def strings_in(value: Any) -> Iterator[str]:
    """Every string that is a value, and not a key."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(item)


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Lay `over` on a copy of `base`. Tables merge; anything else, lists too, is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged

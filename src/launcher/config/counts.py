"""`num_examples` and `select.limit` are two names for one count, so a later layer's replaces an earlier one's."""

from typing import Any

from launcher.config.keys import KeyPath, lookup
from launcher.config.layers import Layers

COUNT_KEYS: tuple[KeyPath, ...] = (("num_examples",), ("select", "limit"))


def drop_other_count(layers: Layers[Any], path: KeyPath) -> None:
    """If `path` is the count of the run or of a source, remove the one that its table has under the other name."""
    for key, other in (COUNT_KEYS, COUNT_KEYS[::-1]):
        if tuple(str(part).replace("-", "_") for part in path[-len(key) :]) == key and "env" not in path:
            layers.remove((*path[: -len(key)], *other))


def drop_other_counts(layers: Layers[Any], prefix: KeyPath, table: dict[str, Any]) -> None:
    """The same before a whole layer is laid down. Its sources replace the earlier ones, counts and all."""
    for key in COUNT_KEYS:
        if lookup(table, (*prefix, *key)) is not None:
            drop_other_count(layers, (*prefix, *key))

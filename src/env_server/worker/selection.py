"""Applies `[select]` to a taskset's examples, reading no more of them than it must."""

import heapq
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from evalstream.store.plan import PlannedTask
from evalstream.system.json_values import digest
from evalstream.wire.selection import Match, Selection

Example = list[tuple[PlannedTask, Any, int]]
"""One task, or the links of one chain, each with the size of its JSON."""

_FIELDS = {"ids": "id", "keys": "key", "names": "name"}


def select(
    examples: Iterable[Example], count: int, shuffle_seed: int | None, selection: Selection, warn: Callable[[str], None]
) -> Iterator[Example]:
    """Choose `count` examples, or all if it is negative. `warn` is told of entries that name no task."""
    kept: Iterable[Example] = examples
    if selection.include or selection.exclude:
        kept = _filter(examples, selection, warn)
    if selection.among is not None:
        among = set(selection.among)
        kept = (one for one in kept if any(task.key in among or task.example in among for task, _, _ in one))
    end = None if count < 0 else min(selection.skip + count, sys.maxsize)
    if selection.permutation_seed is not None:
        kept = list(kept)
        random.Random(selection.permutation_seed).shuffle(kept)
    elif shuffle_seed is not None:
        rank = lambda example: digest([shuffle_seed, example[0][0].key])  # noqa: E731
        kept = sorted(kept, key=rank) if end is None else heapq.nsmallest(end, kept, rank)
    return itertools.islice(kept, selection.skip, end)


def _filter(examples: Iterable[Example], selection: Selection, warn: Callable[[str], None]) -> Iterator[Example]:
    include, exclude = _Matcher(selection.include or Match()), _Matcher(selection.exclude or Match())
    for position, example in enumerate(itertools.islice(examples, include.end)):
        included, excluded = include.matches(position, example), exclude.matches(position, example)
        if (included or not selection.include) and not excluded:
            yield example
    # Only after reading every task is it known that an entry names none.
    for missing in include.unmatched():
        warn(f"select.include.{missing}")
    for missing in exclude.unmatched() if include.end is None else ():
        warn(f"select.exclude.{missing}")


class _Matcher:
    def __init__(self, match: Match) -> None:
        self._ranges = [range(*bounds) for bounds in match.idx]
        self._values = {kind: set(values) for kind, values in match.values.items()}
        self._used_ranges: set[range] = set()
        self._unused = {kind: set(values) for kind, values in match.values.items()}
        last = max((span.stop for span in self._ranges), default=sys.maxsize)
        self.end = None if self._values or last == sys.maxsize else last
        """The position from which nothing matches, if there is one."""

    def matches(self, position: int, example: Example) -> bool:
        spans = [span for span in self._ranges if position in span]
        self._used_ranges.update(spans)
        found = bool(spans)
        for kind, wanted in self._values.items():
            if named := wanted.intersection(value for link in example for value in _values_of(kind, *link[:2])):
                self._unused[kind] -= named
                found = True
        return found

    def unmatched(self) -> Iterator[str]:
        if starts := [span.start for span in self._ranges if span not in self._used_ranges]:
            yield f"idx: there is no task at position {min(starts)}"
        for kind, values in self._unused.items():
            if values:
                yield f"{kind}: no task has {', '.join(map(repr, sorted(values))):.300}"


def _values_of(kind: str, planned: PlannedTask, task: Any) -> Iterable[str]:
    """A task's key also stands for its id and its name, since a taskset often makes it from one of those."""
    if kind == "tags":
        return planned.tags
    own = task.get(_FIELDS[kind]) if isinstance(task, Mapping) else getattr(task, _FIELDS[kind], None)
    return [planned.key, str(own)] if isinstance(own, str | int) else [planned.key]

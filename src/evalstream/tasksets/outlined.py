"""A quick way for a built-in taskset to list a million small tasks. Not public API."""

from collections.abc import Callable, Iterator
from typing import Any

Outline = tuple[str, str, bytes]
"""A task's key, the name of its example, and its contents as JSON with sorted keys, of which its digest is made."""


class OutlinedTasks(Iterator[Any]):
    """What `tasks()` may return if no task has tags, and all need the same sandboxes.

    It iterates over the tasks, as usual. A worker reads `outlines` instead, and builds a task only to play it.
    """

    def __init__(self, outlines: Iterator[Outline], build: Callable[[str, str, bytes], Any]) -> None:
        self.outlines = outlines
        self.build = build

    def __next__(self) -> Any:
        return self.build(*next(self.outlines))

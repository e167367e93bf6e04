"""Results that are kept between polls."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

# A slow result is kept for this many times its CPU cost even if outdated, so it takes a fifth of a core at most.
_KEEP_FACTOR = 4
_SLOW_SECONDS = 0.1


class Cache:
    """Keeps the most recently used results, each until its stamp changes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: dict[Hashable, tuple[Hashable, float, Any]] = {}

    def get(self, key: Hashable, stamp: Hashable, make: Callable[[], T]) -> T:
        entry = self._kept.pop(key, None)
        if entry is None or (entry[0] != stamp and time.monotonic() >= entry[1]):
            began = time.thread_time()
            value = make()
            cost = time.thread_time() - began
            entry = stamp, time.monotonic() + (cost * _KEEP_FACTOR if cost > _SLOW_SECONDS else 0), value
        self._kept[key] = entry
        if len(self._kept) > self._size:
            del self._kept[next(iter(self._kept))]
        result: T = entry[2]
        return result

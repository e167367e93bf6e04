"""Collects a child process's stderr, with secrets removed, for the run's log folder."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

_BUFFERED_LINES = 2000


class ChildLog:
    """Buffers lines until `save_to` names a file. A restarted child keeps writing to the same log."""

    def __init__(self, redact: Callable[[str], str] = lambda text: text) -> None:
        self.path: Path | None = None
        self._redact = redact
        self._recent: deque[str] = deque(maxlen=_BUFFERED_LINES)
        self._lock = threading.Lock()

    def write(self, line: str) -> None:
        line = self._redact(line)
        with self._lock:
            self._recent.append(line)
            self._append(line)

    def save_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self.path = path
            self._append("".join(self._recent))

    def tail(self, lines: int = 20) -> str:
        with self._lock:
            return "".join(list(self._recent)[-lines:]).rstrip()

    def _append(self, text: str) -> None:
        # A full disk must not stop the reading, or the child would block on its next line.
        if self.path is not None:
            with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8") as file:
                file.write(text)

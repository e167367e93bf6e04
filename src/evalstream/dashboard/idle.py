"""When a dashboard that nobody started by hand should end."""

from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from evalstream.dashboard.state.run_directory import RunDirectory
from evalstream.store.lock import is_held


class IdleTimer:
    """Counts the time in which no page sends a request and no run is live. Without `seconds` it never runs out."""

    def __init__(self, directories: Sequence[Path], seconds: float | None) -> None:
        self._run_directory = RunDirectory(directories)
        self._seconds = seconds
        self.interval = 30.0 if seconds is None else min(30.0, seconds / 4)
        """How often to ask `is_up`."""
        self.touch()

    def touch(self) -> None:
        self._active = monotonic()

    def is_up(self) -> bool:
        if self._seconds is None:
            return False
        if any(is_held(folder.lock) for folder in self._run_directory.scan().values()):
            self.touch()
        return monotonic() - self._active > self._seconds

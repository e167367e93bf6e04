"""Deciding whether an episode is what keeps killing its worker. No I/O."""

from evalstream.wire.messages import Lost

_SUSPECT_AFTER = 3  # crashes with no known cause, and no new turn in between
_GUILTY_AFTER = 2  # crashes of a worker that ran nothing else


class CrashCount:
    def __init__(self) -> None:
        self._shared = self._alone = 0

    @property
    def is_suspect(self) -> bool:
        """From now on the episode gets a worker to itself."""
        return self._shared >= _SUSPECT_AFTER

    def add(self, lost: Lost) -> bool:
        """Count a crash, and return whether the episode should now fail for it."""
        if self.is_suspect:
            self._alone += lost.blame != "other"
        else:
            self._shared += {"this": _SUSPECT_AFTER, "unknown": 1, "other": 0}[lost.blame]
        return self._alone >= _GUILTY_AFTER

    def note_retry(self) -> None:
        """A retry gets as many chances as the first try, whatever error ended that."""
        self._alone = 0

    def note_progress(self) -> None:
        if not self.is_suspect:
            self._shared = 0

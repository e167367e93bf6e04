"""An attempt's `eval.log`."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

log = logging.getLogger("evalstream")

_launch: ContextVar[object | None] = ContextVar("launch", default=None)
"""Which launch a log record comes from, since one Python process may run several at once."""


def claim_log_records() -> None:
    """Keep what this task, and the tasks that it starts, log from now on out of other launches' files."""
    _launch.set(object())


@contextlib.contextmanager
def log_to(path: Path, level: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _QuietFileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.setLevel(level.upper())
    own = _launch.get()
    handler.addFilter(lambda record: _launch.get() in (own, None))
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()


class _QuietFileHandler(logging.FileHandler):
    """Says nothing of a full disk, since the trace stream's own error is the one to show."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

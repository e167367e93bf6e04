"""Collects the warnings that are logged while tasks load, so that the launcher can show them."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from evalstream.system.json_values import scrub

_MOST = 20


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """The warnings that this thread gives to the logger "evalstream", or to one below it."""
    warnings: list[str] = []
    thread = threading.get_ident()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread and (text := scrub(record.getMessage())) not in warnings[:_MOST]:
                warnings.append(text)

    log, handler = logging.getLogger("evalstream"), Collector(logging.WARNING)
    log.addHandler(handler)
    try:
        yield warnings
    finally:
        log.removeHandler(handler)
        if len(warnings) > _MOST:
            warnings[_MOST:] = [f"there are {len(warnings) - _MOST:,} more warnings about its tasks"]

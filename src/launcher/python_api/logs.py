"""Forwards our log records to the calling program's logging, which decides what is shown."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from launcher.console.progress import say_log_record


class _Forwarder(logging.Handler):
    """Replaces propagation, which would ignore the root logger's level once eval.log has lowered our own."""

    users = 0
    users_lock = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        root = logging.getLogger()
        if record.levelno >= root.level and root.handlers:
            root.handle(record)
        elif record.levelno >= max(root.level, logging.WARNING):
            say_log_record(record)


_forwarder = _Forwarder()


@contextlib.contextmanager
def forward_logs() -> Iterator[None]:
    log = logging.getLogger("evalstream")
    with _forwarder.users_lock:
        _forwarder.users += 1
        log.addHandler(_forwarder)
        log.propagate = False
    try:
        yield
    finally:
        with _forwarder.users_lock:
            _forwarder.users -= 1
            if not _forwarder.users:
                log.removeHandler(_forwarder)
                log.propagate = True

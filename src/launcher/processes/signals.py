"""A first SIGINT or SIGTERM stops a command in good order, and a second stops it at once."""

import asyncio
import signal
from collections.abc import Callable

from launcher.console.text import say
from orchestrator.scheduling.stop import GRACE_SECONDS, StopReason


class Signals:
    """Make it inside the command's main task, which is cancelled by a signal until `stop` is set."""

    def __init__(self) -> None:
        self.status: int | None = None
        """The exit status that the first signal calls for."""
        self.stop: Callable[[StopReason, float], None] | None = None
        """Takes a reason, and the seconds of grace."""
        self._task = asyncio.current_task()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
                asyncio.get_running_loop().add_signal_handler(number, self._receive, number)

    def _receive(self, number: signal.Signals) -> None:
        first = self.status is None
        self.status = self.status or 128 + number
        if self.stop is None:
            if first and self._task is not None:
                self._task.cancel()
            return
        if first:
            say(f"{number.name}: giving calls in flight {GRACE_SECONDS:g} s to be recorded; send it again to stop now")
        self.stop(StopReason("interrupt", f"interrupted by {number.name}"), GRACE_SECONDS if first else 0)

"""An episode's deadlines. Pure: time comes from the function that it is given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

DEFAULT_SECONDS = {"setup": 1800.0, "rollout": 86400.0, "scoring": 1800.0}


class Clock:
    """Charges each phase for the episode's own time.

    It is paused during a model request, and then advanced by the time of the try that succeeded. So a replay
    is charged the same as the first run, parallel requests overlap, and queueing and retries cost nothing.
    """

    def __init__(self, now: Callable[[], float], configured: Mapping[str, float]) -> None:
        self._now = now
        self._configured = configured
        self._limits = {**DEFAULT_SECONDS, **configured}
        self._spent = dict.fromkeys(DEFAULT_SECONDS, 0.0)
        self._since = now()
        self._pauses = 0
        self.phase = "rollout"

    @property
    def limit(self) -> float:
        return self._limits[self.phase]

    @property
    def running(self) -> bool:
        return not self._pauses

    def left(self) -> float:
        unsettled = 0.0 if self._pauses else self._now() - self._since
        return self._limits[self.phase] - self._spent[self.phase] - unsettled

    def switch(self, phase: str, timeout: float | None = None) -> None:
        self._settle()
        self.phase = phase
        if timeout is not None and phase not in self._configured:
            self._limits[phase] = timeout

    def restart(self, phase: str) -> None:
        """Forget the time that a phase has spent, and any deadline that `switch` gave it."""
        self._settle()
        self._spent[phase], self._limits[phase] = 0.0, self._configured.get(phase, DEFAULT_SECONDS[phase])

    def pause(self) -> tuple[str, float]:
        """Stop the clock, and return the phase and its spent seconds, for `resume`. Pauses may overlap."""
        self._settle()
        self._pauses += 1
        return self.phase, self._spent[self.phase]

    def resume(self, paused_at: tuple[str, float], charge: float = 0.0) -> None:
        """End a pause, which counts as `charge` seconds from where it began."""
        self._settle()
        self._pauses -= 1
        phase, spent = paused_at
        self._spent[phase] = max(self._spent[phase], spent + charge)

    @contextmanager
    def paused(self) -> Iterator[None]:
        paused_at = self.pause()
        try:
            yield
        finally:
            self.resume(paused_at)

    def _settle(self) -> None:
        now = self._now()
        if not self._pauses:
            self._spent[self.phase] += now - self._since
        self._since = now

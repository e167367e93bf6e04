"""What a monitor subclasses. docs/monitors.md has the rules."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from evalstream.results.episode_result import EpisodeResult

EndStatus = Literal["complete", "incomplete", "cancelled", "failed"]


@dataclass(frozen=True)
class RunInfo:
    name: str
    path: Path
    """The run folder. What a monitor must remember for a resume belongs under its `monitors/`."""
    attempt: int
    """From 1, and one more with each resume."""
    model: str
    online: bool
    """The run evaluates the checkpoints of a training run, each under its step."""
    config: dict[str, Any]
    """The whole config, without secrets."""


class Monitor:
    """Receives a run's events. Override any of the methods; they are called in order, on a thread of its own.

    An exception from the constructor or from `start` stops the run before any model call. A later one only warns.
    """

    def start(self, run: RunInfo) -> str | None:
        """Open or continue the remote run, and return its link if it has one."""
        return None

    def plan(self, plan: dict[str, Any]) -> None:
        """Each source's `taskset`, `tasks`, `group_size` and `planned` episodes, under `sources`."""

    def episode(self, episode: "EpisodeResult") -> None:
        """An episode was scored, or failed. A failed one may be reported again; those of earlier attempts are not."""

    def progress(self, progress: dict[str, Any]) -> None:
        """The running counts, up to twice a second. A monitor that is behind gets only the latest."""

    def report(self, kind: str, figures: dict[str, Any]) -> None:
        """Any other figures, such as a "train" step's loss or a change of "concurrency"."""

    def summary(self, summary: dict[str, Any]) -> None:
        """The summary of the run, or of one step of an online run."""

    def end(self, status: EndStatus, reason: str | None) -> None:
        """The attempt is over. If another method is still stuck by the deadline, this comes on a second thread."""

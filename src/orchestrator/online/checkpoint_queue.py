"""The checkpoint folder over time: what has been published, what is owed on it, and what can go."""

import asyncio
import contextlib
from pathlib import Path

from evalstream.results.tally import Tally
from evalstream.store.records import Epoch
from evalstream.training import withdraw
from orchestrator.online.checkpoints import Checkpoint, scan
from orchestrator.online.schedule import DROPPED, Due, RecordedEpoch, Schedule, prunable

FIRST = "first-"
"""The prefix of the id of the weights that training starts from."""
LOST = "lost-"
"""The prefix of the id of weights that a resumed trainer has discarded. With a new id, their scores do not count."""


class CheckpointQueue:
    def __init__(self, directory: Path, schedule: Schedule, tally: Tally, first_weights: str, keep: int) -> None:
        self.directory = directory
        # One that someone else deletes stays known, so that its epoch is reported and not just missing.
        self.known = {
            step: Checkpoint(step, epoch.weights, directory / f"step_{step}")
            for step, epoch in tally.epochs.items()
            if epoch.status not in ("complete", *DROPPED)
        }
        if 0 not in tally.epochs or tally.epochs[0].weights.startswith(FIRST):
            self.known[0] = Checkpoint(0, FIRST + first_weights, None)
        self.present: list[int] = []
        self.is_final = False
        """The trainer had ended before the last scan, so nothing more will come."""
        self.lost: dict[int, str] = {}
        """Steps that a resumed trainer has discarded, and that are not yet recorded as such."""
        self._inherited: dict[int, str] | None = None
        """The weights that earlier attempts left at each step."""
        self._schedule = schedule
        self._tally = tally
        self._keep = keep

    async def scan(self, *, final: bool) -> None:
        found = await asyncio.to_thread(scan, self.directory)
        found = {step: one for step, one in found.items() if self.lost_id(step) != LOST + one.weights}
        if self._inherited is None:
            left = {step: one.weights for step, one in (self._valid_epochs() | found).items()}
            self._inherited = {} if final else left
        # A trainer that publishes a step has not been through the later ones, so those are of another training.
        fresh = [step for step, one in found.items() if step and self._inherited.get(step) != one.weights]
        for step in [step for step in self._inherited if fresh and step >= min(fresh)]:
            weights = self._inherited.pop(step)
            if step not in fresh:
                self.known.pop(step, None)
                if found.pop(step, None) or step in self._tally.epochs:
                    self.lost[step] = LOST + weights
        self.known |= found
        self.present, self.is_final = sorted(found), final

    def lost_id(self, step: int) -> str | None:
        weights = self._tally.epochs[step].weights if step in self._tally.epochs else ""
        return self.lost.get(step, weights if weights.startswith(LOST) else None)

    def _valid_epochs(self) -> dict[int, Epoch]:
        return {step: epoch for step, epoch in self._tally.epochs.items() if not self.lost_id(step)}

    def pending(self) -> list[Due]:
        epochs = {}
        for step, epoch in self._valid_epochs().items():
            tallies = self._tally.at_step(step)
            owing = frozenset(name for name, tally in tallies.items() if tally.owed)
            epochs[step] = RecordedEpoch(epoch.weights, epoch.status, frozenset(tallies), owing)
        published = {step: checkpoint.weights for step, checkpoint in self.known.items()}
        return self._schedule.pending(published, epochs, self.present[-1] if self.is_final and self.present else None)

    async def prune(self, spared: int | None) -> None:
        removed = [step for step in prunable(self.present, self.pending(), self._keep) if step != spared]
        self.present = [step for step in self.present if step not in removed]
        for checkpoint in [self.known.pop(step) for step in removed]:
            with contextlib.suppress(OSError):
                if checkpoint.path is not None and checkpoint.is_intact():
                    await asyncio.to_thread(withdraw, checkpoint.path)

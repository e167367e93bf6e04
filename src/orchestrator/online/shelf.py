"""The checkpoint folder over time: what has been published, what is owed on it, and what can go."""

import asyncio
import contextlib
from pathlib import Path

from evalstream.tally import Tally
from evalstream.training import withdraw
from orchestrator.online.checkpoints import Checkpoint, scan
from orchestrator.online.schedule import DROPPED, Due, Schedule, Standing, prunable

FIRST = "first-"
"""Opens the id of the weights that training starts from."""


class Shelf:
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
        """The trainer had ended before the last look, so nothing more will come."""
        self._schedule = schedule
        self._tally = tally
        self._keep = keep

    async def look(self, *, final: bool) -> None:
        found = await asyncio.to_thread(scan, self.directory)
        self.known |= found
        self.present, self.is_final = sorted(found), final

    def pending(self) -> list[Due]:
        epochs = {}
        for step, epoch in self._tally.epochs.items():
            sheets = self._tally.at_step(step)
            owing = frozenset(name for name, sheet in sheets.items() if sheet.owed)
            epochs[step] = Standing(epoch.weights, epoch.status, frozenset(sheets), owing)
        published = {step: checkpoint.weights for step, checkpoint in self.known.items()}
        return self._schedule.pending(published, epochs, self.present[-1] if self.is_final and self.present else None)

    async def prune(self, spared: int | None) -> None:
        doomed = [step for step in prunable(self.present, self.pending(), self._keep) if step != spared]
        self.present = [step for step in self.present if step not in doomed]
        for checkpoint in [self.known.pop(step) for step in doomed]:
            with contextlib.suppress(OSError):
                if checkpoint.path is not None and checkpoint.is_intact():
                    await asyncio.to_thread(withdraw, checkpoint.path)

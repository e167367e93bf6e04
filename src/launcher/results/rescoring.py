"""A new run that starts with an old run's calls on record and none of its scores, and may only replay them."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from evalstream import records
from evalstream.errors import ConfigError
from evalstream.index import RunIndex
from evalstream.plan import Plan
from evalstream.records import AnyRecord, EpisodeKey, Error, Outcome
from evalstream.stream import StreamReader
from evalstream.tally import Cell
from orchestrator.identity import identify
from orchestrator.journal import Journal
from orchestrator.ledger import Ledger
from orchestrator.source import Source

_REPLAYABLE = (records.Start, records.Turn, records.Result, records.LimitHit, records.Rejection)


class RescoreLedger(Ledger):
    def __init__(self, old: RunIndex, path: Path, plan: Plan, may_write: Callable[[], bool]) -> None:
        self._old = old
        self._plan = plan
        self._old_keys = {name: pair_tasks(old.tally.plan, plan, name) for name in plan.sources}
        path.touch()
        self.is_new = not path.stat().st_size
        if self.is_new:
            self._seed(path)
        super().__init__(path, plan, may_write)

    def before(self, key: EpisodeKey) -> Cell | None:
        """How this episode ended in the old run."""
        source, _, task, rollout = key
        sheet = self._old.tally.sheets.get((source, None))
        row = sheet.cells.get(self._old_keys[source][task], []) if sheet else []
        return row[rollout] if rollout < len(row) else None

    def append(self, record: AnyRecord) -> None:
        if type(record) is Outcome and record.error and record.error.type == "PromptChanged":
            cell = self.before(record.key)
            if cell is None or cell.reward is None:
                how = f"ended there in {cell.error}" if cell else "was never finished there"
                message = f"the old run lacks a reply that this episode needs: it {how}"
                record.error = Error("Unfinished", message, record.error.seat)
        super().append(record)

    def journal(self, key: EpisodeKey, digest: str, weights: str | None) -> Journal:
        journal = super().journal(key, digest, weights)
        # Asking the judge something else is what a rescore is for, and no divergence.
        seats = self._plan.sources[key[0]].seats
        playing = {name for name, seat in seats.items() if seat.role != "judge"}
        journal.expected -= {request for request, turn in journal.turns.items() if turn.seat not in playing}
        return journal

    def _seed(self, path: Path) -> None:
        """All at once or not at all: `eval --resume` would pay again for whatever a half-written start lacked."""
        scratch, encode = path.with_name(".traces.jsonl.tmp"), msgspec.json.Encoder().encode
        try:
            with scratch.open("wb") as file:
                file.writelines(encode(record) + b"\n" for record in self._inherited())
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)

    def _inherited(self) -> Iterator[AnyRecord]:
        new_keys = {name: {old: new for new, old in keys.items()} for name, keys in self._old_keys.items()}
        for offset, record in StreamReader(self._old.folder.traces).read():
            if offset >= self._old.reader.offset:  # a live run has gone on since it was opened
                return
            if type(record) is records.Attempt:
                # The numbering goes on, since turns are named for their attempt. The identity is now another.
                yield msgspec.structs.replace(record, identity={})
            elif isinstance(record, _REPLAYABLE):
                task = new_keys.get(record.source, {}).get(record.task)
                if task and 0 <= record.rollout < self._plan.sources[record.source].group_size:
                    yield msgspec.structs.replace(record, task=task)


def pair_tasks(old: Plan, new: Plan, source: str) -> dict[str, str]:
    """Each new task's key in the old run.

    A task without a key of its own gets another when its answer is corrected. Where as many came as went, they
    are paired in order. That guesses no result, since a recorded reply is only ever given to the very same request.
    """
    before = [task.key for task in old.sources[source].tasks] if source in old.sources else []
    keys = {task.key: task.key for task in new.sources[source].tasks}
    known = set(before)
    came, went = [key for key in keys if key not in known], [key for key in before if key not in keys]
    return keys | dict(zip(came, went, strict=True)) if len(came) == len(went) else keys


def check_players(sources: Sequence[Source], seed: int, old: RunIndex) -> None:
    """The replies are the old run's, so the new one may not claim that other settings gave them."""
    changed = []
    for source in sources:
        before = old.tally.identity.get(source.name)
        if before is None:
            raise ConfigError(f"{old.folder.path} has no source {source.name!r}, so there is nothing to replay")
        now = identify(source, seed, before)
        for name, seat in source.seats.items():
            if seat.role != "judge" and f"env.{name}.model" in before:
                seat.root = next((value for key, value in now.items() if key.startswith(f"env.{name}.model (")), None)
                own = tuple(f"env.{name}.{part}" for part in ("model", "sampling.", "max_", "timeout."))
                keys = (key for key in {**before, **now} if key.startswith(own))
                changed += [f"{source.name}: {key}" for key in keys if before.get(key) != now.get(key)]
    if changed:
        raise ConfigError(
            "a rescore replays the recorded replies, so it cannot change how they were drawn:\n  "
            + "\n  ".join(changed)
            + "\nThat takes a new `eval`. A judge's keys, such as --env.judge.model, may change."
        )

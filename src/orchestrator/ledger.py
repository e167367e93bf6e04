"""The run's one stream, and the tally that follows it."""

from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from evalstream.plan import Plan
from evalstream.records import AnyRecord, EpisodeKey, OfEpisode, Outcome, Pending, Phase
from evalstream.stream import StreamReader, read_at
from evalstream.tally import Tally
from orchestrator.journal import Journal
from orchestrator.writer import StreamWriter, mend_tail


class Ledger:
    """Open it only while holding the run's lock."""

    def __init__(self, path: Path, plan: Plan, may_write: Callable[[], bool]) -> None:
        self.path = path
        self.torn_bytes = mend_tail(path)
        self.tally = Tally(plan)
        reader = StreamReader(path)
        for offset, record in reader.read():
            self.tally.feed(offset, record)
        self.damaged_lines = reader.damaged
        self._history: dict[EpisodeKey, list[int]] = {}
        self._writer = StreamWriter(path, may_write)

    def append(self, record: AnyRecord) -> None:
        self.tally.feed(self._writer.append(record), record)

    def recall(self, sources: Collection[str], step: int | None) -> None:
        """Find the records of the episodes that are owed, for `journal`."""
        sheets = {name: self.tally.sheets[name, step] for name in sources}
        history: dict[EpisodeKey, list[int]] = defaultdict(list)
        if any(sheet.touched and sheet.owed for sheet in sheets.values()):
            for offset, record in StreamReader(self.path).read():
                if not isinstance(record, OfEpisode) or isinstance(record, Outcome | Pending | Phase):
                    continue
                sheet = sheets.get(record.source) if record.step == step else None
                if sheet and (row := sheet.cells.get(record.task)) and record.rollout < len(row):
                    cell = row[record.rollout] if record.rollout >= 0 else None
                    if cell is None or cell.reward is None:
                        history[record.key].append(offset)
        self._history = history

    def journal(self, key: EpisodeKey, digest: str, weights: str | None) -> Journal:
        journal = Journal(digest, weights)
        if offsets := self._history.pop(key, None):
            for record in read_at(self.path, offsets):
                assert isinstance(record, OfEpisode)
                journal.feed(record)
        return journal

    def outcome_at(self, offset: int) -> Outcome:
        [outcome] = read_at(self.path, [offset])
        assert isinstance(outcome, Outcome)
        return outcome

    def close(self) -> None:
        self._writer.close()

"""Appends records to the run's trace stream, keeps the tally up to date, and finds what a replay needs."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from evalstream.results.tally import Tally
from evalstream.store.plan import Plan
from evalstream.store.records import AnyRecord, EpisodeKey, OfEpisode, Outcome, Pending, Phase
from evalstream.store.stream import StreamReader, read_at
from orchestrator.recording.writer import StreamWriter, repair_last_line
from orchestrator.replay.cache import ReplayCache

_SOON_SECONDS = 0.02


class Recorder:
    """Open it only while holding the run's lock."""

    def __init__(self, path: Path, plan: Plan, may_write: Callable[[], bool]) -> None:
        self.path = path
        self.torn_bytes = repair_last_line(path)
        self.tally = Tally(plan)
        reader = StreamReader(path)
        for offset, record in reader.read():
            self.tally.feed(offset, record)
        self.damaged_lines = reader.damaged
        self._history: dict[EpisodeKey, list[int]] = {}
        self._writer = StreamWriter(path, may_write)
        self._is_flush_due = False

    def append(self, record: AnyRecord) -> None:
        self.tally.feed(self._writer.append(record), record)

    def append_soon(self, record: AnyRecord) -> None:
        """Append a record that a crash may lose at no cost. It shares a write with the records that follow it."""
        self.tally.feed(self._writer.append_later(record), record)
        if not self._is_flush_due:
            self._is_flush_due = True
            asyncio.get_running_loop().call_later(_SOON_SECONDS, self._flush)

    def _flush(self) -> None:
        self._is_flush_due = False
        self._writer.flush()

    def index_owed(self, sources: Collection[str], step: int | None) -> None:
        """Find the records of the episodes that are owed, for `replay_cache`."""
        tallies = {name: self.tally.source_tallies[name, step] for name in sources}
        history: dict[EpisodeKey, list[int]] = defaultdict(list)
        if any(tally.touched and tally.owed for tally in tallies.values()):
            for offset, record in StreamReader(self.path).read():
                if not isinstance(record, OfEpisode) or isinstance(record, Outcome | Pending | Phase):
                    continue
                tally = tallies.get(record.source) if record.step == step else None
                if tally and (row := tally.episodes.get(record.task)) and record.rollout < len(row):
                    episode = row[record.rollout] if record.rollout >= 0 else None
                    if episode is None or episode.reward is None:
                        history[record.key].append(offset)
        self._history = history

    def replay_cache(self, key: EpisodeKey, digest: str, weights: str | None) -> ReplayCache:
        cache = ReplayCache(digest, weights)
        if offsets := self._history.pop(key, None):
            for record in read_at(self.path, offsets):
                assert isinstance(record, OfEpisode)
                cache.feed(record)
        return cache

    def outcome_at(self, offset: int) -> Outcome:
        [outcome] = read_at(self.path, [offset])
        assert isinstance(outcome, Outcome)
        return outcome

    def close(self) -> None:
        self._writer.close()

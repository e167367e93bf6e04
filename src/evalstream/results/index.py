"""Indexes a run folder for `open_run`, the commands and the dashboard. A refresh reads only what is new."""

import os
from collections import defaultdict
from typing import Literal

from msgspec import Struct

from evalstream.errors import ConfigError, explain_os_errors
from evalstream.results.tally import Tally
from evalstream.results.transcript import Transcript, build_transcript
from evalstream.store.folder import RunFolder
from evalstream.store.lock import is_held
from evalstream.store.plan import Plan
from evalstream.store.records import Attempt, End, EpisodeKey, OfEpisode, Outcome, Phase, Start, TaskData
from evalstream.store.stream import StreamReader, read_at
from evalstream.system.processes import no_collection

Status = Literal["running", "interrupted", "incomplete", "complete"]

_HEAD_BYTES = 64  # the first record's time stamp lies within these


class Size(Struct, gc=False):
    """An episode's length and end time, which the dashboard shows and `EpisodeSummary` does not hold."""

    turns: int
    tokens: int | None
    at: float


class RunIndex:
    """Holds a tally and the offsets of each episode's records. Transcripts are read when they are asked for."""

    reader: StreamReader
    _head: bytes

    def __init__(self, folder: RunFolder, *, limit: int | None = None) -> None:
        if not folder.is_run():
            raise ConfigError(f"{folder.path} is not a run folder: it has no traces.jsonl")
        self.folder = folder
        self.generation = 0
        """Goes up whenever the stream is read again from the top, after which cached results are out of date."""
        self.behind = 0
        """How many bytes the latest refresh left unread because of its limit."""
        self._restart()
        self.refresh(limit)

    def refresh(self, limit: int | None = None) -> bool:
        """Catch up with the stream, by about `limit` bytes at most, and return whether anything was new."""
        with explain_os_errors(f"cannot read {self.folder.traces}"):
            with self.folder.traces.open("rb", buffering=0) as file:  # unlike a stat, an open makes NFS look afresh
                head, size = file.read(_HEAD_BYTES), os.fstat(file.fileno()).st_size
            # The inode would not tell: after `--clean`, the new stream often gets the old one's.
            replaced = size < self.reader.offset or not head.startswith(self._head)
            if restarted := replaced or self._plan_stamp() != self._stamp:
                self._restart()
            self._head, before = head, self.reader.offset
            self.behind = 0
            if size > before:
                with no_collection():
                    self._read(size, None if limit is None else before + limit)
        return restarted or self.reader.offset != before

    @property
    def status(self) -> Status:
        if is_held(self.folder.lock):
            return "running"
        owed = any(source.owed for source in self.tally.source_tallies.values())
        return ended_status(self.tally.end, online=self.tally.plan.online, owed=owed)

    def playing(self) -> dict[EpisodeKey, str]:
        """The episodes in flight at this moment, each with its phase."""
        if self.tally.end is not None or not is_held(self.folder.lock):
            return {}
        over = {step for step, epoch in self.tally.epochs.items() if epoch.status != "started"}
        return {key: phase for key, phase in self.unfinished.items() if key[1] not in over}

    def records(self, key: EpisodeKey, skip: int = 0) -> list[OfEpisode]:
        """An episode's records, over all attempts, after the first `skip`."""
        offsets = self.offsets.get(key, [])[skip:]
        return list(read_at(self.folder.traces, offsets)) if offsets else []

    def transcript(self, key: EpisodeKey) -> Transcript:
        return build_transcript(key, self.records(key))

    def task_data(self, digest: str) -> bytes | None:
        """The JSON of a task's contents, if the run has recorded them."""
        if (offset := self.tally.task_data.get(digest)) is None:
            return None
        return next((bytes(record.data) for record in read_at(self.folder.traces, [offset], TaskData)), None)

    def _read(self, size: int, until: int | None) -> None:
        feed, offsets, unfinished, sizes = self.tally.feed, self.offsets, self.unfinished, self.sizes
        for offset, record in self.reader.read():
            feed(offset, record)
            if isinstance(record, OfEpisode):
                key = record.source, record.step, record.task, record.rollout
                offsets[key].append(offset)
                if type(record) is Outcome:
                    unfinished.pop(key, None)
                    sizes[offset] = Size(len(record.turns), record.usage.completion_tokens, record.at)
                elif record.rollout < 0:  # a warm-up has no outcome, and so would never end
                    pass
                elif type(record) is Start:
                    unfinished[key] = "rollout"
                elif type(record) is Phase:
                    unfinished[key] = record.name
            elif type(record) is Attempt:
                unfinished.clear()
            if until is not None and offset >= until:
                self.behind = max(0, size - self.reader.offset)
                return

    def _restart(self) -> None:
        """Forget all that was read, since the stream was replaced or a resume changed the plan."""
        stamp = self._plan_stamp()
        with no_collection():
            self.tally = Tally(Plan.load(self.folder.plan))
        self._stamp = stamp  # only now: a plan that could not be read must be tried again
        self._head = b""
        self.generation += 1
        self.reader = StreamReader(self.folder.traces)
        self.offsets: dict[EpisodeKey, list[int]] = defaultdict(list)
        self.sizes: dict[int, Size] = {}
        """By the offset of the outcome, as in `EpisodeSummary.offset`."""
        self.unfinished: dict[EpisodeKey, str] = {}
        """The episodes that the latest attempt has started and not ended, each with its phase."""

    def _plan_stamp(self) -> tuple[int, int] | None:
        try:
            found = os.stat(self.folder.plan)
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns


def ended_status(end: End | None, *, online: bool, owed: bool) -> Status:
    """The status of a run that is not live. `end` is its last attempt's end record, if it wrote one."""
    # An online run may skip steps on purpose, so it is judged by how it ended and not by what it owes.
    if (end is not None and end.reason is None) if online else not owed:
        return "complete"
    return "interrupted" if end is None or end.came_from_outside else "incomplete"

"""The one reader of a run folder. It follows a live run, and each refresh reads only what is new."""

import os
from collections import defaultdict
from typing import Literal

from evalstream.errors import ConfigError
from evalstream.folder import RunFolder
from evalstream.lock import is_held
from evalstream.plan import Plan
from evalstream.records import Attempt, EpisodeKey, OfEpisode, Outcome, Phase, Start
from evalstream.stream import StreamReader, read_at
from evalstream.tally import Tally
from evalstream.transcript import Transcript, build_transcript

Status = Literal["running", "interrupted", "complete"]


class RunIndex:
    """Holds a tally and the offsets of each episode's records. Transcripts are read when they are asked for."""

    def __init__(self, folder: RunFolder) -> None:
        if not folder.is_run():
            raise ConfigError(f"{folder.path} is not a run folder: it has no traces.jsonl")
        self.folder = folder
        self._restart()
        self.refresh()

    def refresh(self) -> bool:
        """Catch up with the stream, and return whether anything was new."""
        stream = self.folder.traces.stat()
        replanned = self._plan_stamp() != self._stamp
        if restarted := replanned or stream.st_ino != self._inode or stream.st_size < self.reader.offset:
            self._restart()
        before = self.reader.offset
        for offset, record in self.reader.read():
            self.tally.feed(offset, record)
            if isinstance(record, OfEpisode):
                key = record.key
                self.offsets[key].append(offset)
                if type(record) is Start:
                    self.unfinished[key] = "rollout"
                elif type(record) is Phase:
                    self.unfinished[key] = record.name
                elif type(record) is Outcome:
                    self.unfinished.pop(key, None)
            elif type(record) is Attempt:
                self.unfinished.clear()
        return restarted or self.reader.offset != before

    @property
    def status(self) -> Status:
        if is_held(self.folder.lock):
            return "running"
        sheets, end = self.tally.sheets.values(), self.tally.end
        if self.tally.plan.online:
            return "complete" if end is not None and end.reason is None else "interrupted"
        return "interrupted" if any(sheet.owed for sheet in sheets) else "complete"

    def transcript(self, key: EpisodeKey) -> Transcript:
        records = read_at(self.folder.traces, self.offsets.get(key, ()))
        return build_transcript(key, [record for record in records if isinstance(record, OfEpisode)])

    def _restart(self) -> None:
        """A resume may change the plan, and with it what every record counts for."""
        self._stamp = self._plan_stamp()
        self._inode = self.folder.traces.stat().st_ino
        self.tally = Tally(Plan.load(self.folder.plan))
        self.reader = StreamReader(self.folder.traces)
        self.offsets: dict[EpisodeKey, list[int]] = defaultdict(list)
        self.unfinished: dict[EpisodeKey, str] = {}
        """The episodes that the latest attempt has started and not ended, each with its phase."""

    def _plan_stamp(self) -> tuple[int, int] | None:
        try:
            found = os.stat(self.folder.plan)
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns

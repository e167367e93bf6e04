"""Finding text in every transcript of a run, without regard to case. A search goes on from where it left off."""

import re
from collections.abc import Iterator
from pathlib import Path

from evalstream.messages import text_of
from evalstream.results.transcript import read_messages, read_reply
from evalstream.store.records import AnyRecord, EpisodeKey, Failure, OfEpisode, Outcome, Pending, Turn
from evalstream.store.stream import parse_line

_VERBATIM = re.compile(r"[ !#-\[\]-~]+")  # what JSON holds as it is, and `bytes.lower` can fold


class Search:
    def __init__(self, stream: Path, text: str) -> None:
        self.found: set[EpisodeKey] = set()
        self.offset = 0
        self._stream = stream
        self._text = text.lower()
        self._prefilter = max(_VERBATIM.findall(self._text), key=len, default="").encode()
        """The longest part of the text that a matching line holds verbatim. Lines without it are not decoded."""

    def advance(self, until: int) -> None:
        with self._stream.open("rb", buffering=1 << 18) as file:
            file.seek(self.offset)
            while self.offset < until and (line := file.readline()):
                self.offset += len(line)
                if self._prefilter in line.lower():
                    self._examine(line)

    def _examine(self, line: bytes) -> None:
        try:
            record = parse_line(line)
            if not isinstance(record, OfEpisode) or record.key in self.found:
                return
            if any(self._text in text.lower() for text in _texts(record)):
                self.found.add(record.key)
        except ValueError:
            pass  # the run's heading reports damaged lines


def _texts(record: AnyRecord) -> Iterator[str]:
    if isinstance(record, Turn):
        reply = read_reply(record)
        yield text_of(reply.message.get("content"))
        yield reply.reasoning
        yield from (f"{call.name} {call.arguments}" for call in reply.tool_calls)
    if isinstance(record, Turn | Pending):
        yield from (text_of(message.get("content")) for message in read_messages(record))
    elif isinstance(record, Failure):
        yield record.message
    elif isinstance(record, Outcome):
        yield record.answer or ""
        yield f"{record.error.type}: {record.error.message}" if record.error else ""

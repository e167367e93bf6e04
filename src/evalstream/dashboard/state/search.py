"""Finding text in every transcript of a run, whatever its case and spacing. A search goes on from where it left off."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalstream.messages import decode_reply, text_of
from evalstream.results.transcript import read_messages
from evalstream.store.records import EpisodeKey, Failure, OfEpisode, Outcome, Pending, Result, Turn
from evalstream.store.stream import parse_line, read_at
from evalstream.system.json_values import loads

_VERBATIM = "A-Za-z0-9_.,:-"  # the characters that no writer of JSON escapes, and that `bytes.lower` can fold
_ANY_OTHERS = rf"(?:\\u[0-9a-f]{{4}}|\\[bfnrt]|[^{_VERBATIM}])+"  # the rest, however JSON spells them
_BEFORE, _AFTER = 40, 160  # characters of a snippet, around the match


class Search:
    def __init__(self, stream: Path, text: str) -> None:
        self.found: dict[EpisodeKey, int] = {}
        """The offset of each episode's first record that matches."""
        self.offset = 0
        self._stream = stream
        self._phrase = re.compile(r"\s+".join(map(re.escape, text.split())), re.IGNORECASE)
        parts = (re.escape(part.lower()) for part in re.findall(f"[{_VERBATIM}]+", text))
        self._prefilter = re.compile(_ANY_OTHERS.join(parts).encode())
        """How the text may look in a line of JSON, in lower case. Lines without it are not decoded."""

    def advance(self, until: int) -> None:
        with self._stream.open("rb", buffering=1 << 18) as file:
            file.seek(self.offset)
            while self.offset < until and (line := file.readline()):
                if self._prefilter.search(line.lower()):
                    self._examine(line)
                self.offset += len(line)

    def snippet(self, key: EpisodeKey) -> tuple[str, str, str] | None:
        """The episode's first match, between the text before it and the text after it."""
        if key not in self.found or not (match := self._match(next(read_at(self._stream, [self.found[key]])))):
            return None
        pieces = match.string[: match.start()].lstrip(), match[0], match.string[match.end() :].rstrip()
        before, found, after = (re.sub(r"\s+", " ", piece) for piece in pieces)
        return "…" * (len(before) > _BEFORE) + before[-_BEFORE:], found, after[:_AFTER]

    def _examine(self, line: bytes) -> None:
        with contextlib.suppress(ValueError):  # the run's heading reports damaged lines
            record = parse_line(line)
            if isinstance(record, OfEpisode) and record.key not in self.found and self._match(record):
                self.found[record.key] = self.offset

    def _match(self, record: OfEpisode) -> re.Match[str] | None:
        return next(filter(None, map(self._phrase.search, _texts(record))), None)


def _texts(record: OfEpisode) -> Iterator[str]:
    if isinstance(record, Turn):
        reply = decode_reply(record.reply)
        yield text_of(reply.message.get("content"))
        yield reply.reasoning
        for call in reply.tool_calls:
            with contextlib.suppress(ValueError):
                yield from _values(loads(call.arguments))
            yield f"{call.name} {call.arguments}"
    if isinstance(record, Turn | Pending):
        yield from (text_of(message.get("content")) for message in read_messages(record))
    elif isinstance(record, Result) and record.name.startswith("tool:"):
        yield from _values(result.get("content") if isinstance(result := loads(bytes(record.value)), dict) else None)
    elif isinstance(record, Failure):
        yield record.message
    elif isinstance(record, Outcome):
        yield from _values([record.answer, record.gold, record.reason, loads(bytes(record.info) or b"null")])
        yield f"{record.error.type}: {record.error.message}" if record.error else ""


def _values(value: Any) -> Iterator[str]:
    """Every key, string and number within a JSON value."""
    if isinstance(value, dict):
        yield from _values([*value.values(), *value])
    elif isinstance(value, list):
        for item in value:
            yield from _values(item)
    elif value is not None:
        yield str(value)

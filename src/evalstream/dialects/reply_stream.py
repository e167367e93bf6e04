"""Reads a streamed reply from the pieces in which it arrives, in any dialect.

Most servers send one event for each token, and those events differ only in the token's text. Once such an event has
been seen, the ones that repeat it need no parsing: their texts are collected, and reach the reader as one event.
"""

from typing import Any

import msgspec

from evalstream.dialects.base import StreamReader
from evalstream.dialects.sse import EventParser
from evalstream.system.json_values import dumps

_HELD_TEXTS = 256
_read_text = msgspec.json.Decoder(str).decode


class ReplyStream:
    def __init__(self, reader: StreamReader) -> None:
        self.reader = reader
        self._parser = EventParser()
        self._head = self._tail = b""
        """The bytes before and after the text in the event that is being repeated, if one is."""
        self._texts: list[str] = []
        self._parsed_in_a_row = 0

    def feed(self, piece: bytes) -> bool:
        """Take the next bytes, and return whether the reply grew. Raises ValueError."""
        head, tail = self._head, self._tail
        if tail and piece.startswith(head) and piece.endswith(tail):
            try:
                text = _read_text(piece[len(head) : -len(tail)])
            except ValueError:
                return self._parse(piece)
            self._texts.append(text)
            if len(self._texts) == _HELD_TEXTS:
                self._add_texts()
            return text != ""
        return self._parse(piece)

    def body(self) -> dict[str, Any] | None:
        """As `StreamReader.body`, once the last bytes have come."""
        self._parse(b"\n")  # the last line may lack its end
        return self.reader.body()

    def _parse(self, piece: bytes) -> bool:
        if self._texts:
            self._add_texts()
        grew = self._add_events(piece)
        self._head = self._tail = b""
        self._parsed_in_a_row += 1
        # Look ever more seldom, since some servers number their events or pad them at random.
        if self._parsed_in_a_row.bit_count() == 1 and piece.endswith((b"\n\n", b"\n\r\n")):
            self._note_repeatable(piece)
        return grew

    def _note_repeatable(self, piece: bytes) -> None:
        events = list(EventParser().feed(piece))
        text = self.reader.sole_text(*events[0]) if len(events) == 1 else None
        if text and piece.count(encoded := dumps(text)) == 1:
            self._head, _, self._tail = piece.partition(encoded)

    def _add_texts(self) -> None:
        self._add_events(self._head + dumps("".join(self._texts)) + self._tail)
        self._texts.clear()
        self._parsed_in_a_row = 0

    def _add_events(self, piece: bytes) -> bool:
        grew = False
        for name, data in self._parser.feed(piece):
            grew |= self.reader.add(name, data)
        return grew

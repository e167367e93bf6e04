"""Reads a streamed reply from the pieces in which it arrives, in any dialect.

Most servers send one event for each token, and those events differ only in the token's text. Where a piece holds a run
of them, it is rewritten as one event with all their texts, without parsing each.
"""

import re
from typing import Any

import msgspec

from evalstream.dialects.base import StreamReader
from evalstream.dialects.sse import EventParser
from evalstream.system.json_values import dumps

_WHOLE_EVENT = re.compile(rb"\n\r?\n((?:[^\r\n].*\n)+\r?\n)")
_read_texts = msgspec.json.Decoder(list[str]).decode


class ReplyStream:
    def __init__(self, reader: StreamReader) -> None:
        self.reader = reader
        self._parser = EventParser()

    def feed(self, piece: bytes) -> bool:
        """Take the next bytes, and return whether the reply grew. Raises ValueError."""
        grew = False
        for name, data in self._parser.feed(self._with_run_joined(piece)):
            grew |= self.reader.add(name, data)
        return grew

    def body(self) -> dict[str, Any] | None:
        """As `StreamReader.body`, once the last bytes have come."""
        self.feed(b"\n")  # the last line may lack its end
        return self.reader.body()

    def _with_run_joined(self, piece: bytes) -> bytes:
        """Join the events that are like the one in the middle of the piece, unless others stand between them."""
        if not (found := _WHOLE_EVENT.search(piece, len(piece) // 2)):
            return piece
        events = list(EventParser().feed(event := found[1]))
        text = self.reader.sole_text(*events[0]) if len(events) == 1 else None
        # The text must stand in one place only. `count` would miss two that overlap, as `":"` does in `"key":":"`.
        if not text or not 0 <= event.find(encoded := dumps(text)) == event.rfind(encoded):
            return piece
        before_text, after_text = event.split(encoded)
        start = piece.find(before_text) + len(before_text)
        end = piece.find(after_text, piece.rfind(before_text, 0, piece.rfind(after_text)))
        between = after_text + before_text
        run = piece[start:end] + between
        # Skipping what lies between by its length, and comparing afterwards, is far quicker than seeking it.
        strings = re.findall(rb'(?s)("(?:[^"\\]++|\\.)*+").{%d}' % len(between), run)
        if between.join([*strings, b""]) != run:
            return piece
        try:
            texts = _read_texts(b"[%s]" % b",".join(strings))
        except ValueError:
            return piece
        return piece[:start] + dumps("".join(texts)) + piece[end:]

"""A text file as numbered lines, whatever its encoding and line ends. It is read only as far as it is needed."""

import functools
import gzip
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from evalstream.limits import ROW_BYTES
from evalstream.system.text import stream_text


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None

    def where(self, number: int) -> str:
        return f"{self._name}, line {number}"

    @functools.cached_property
    def _name(self) -> str:
        return str(self.path)

    def head(self) -> bytes:
        with self._open() as file:
            return file.read(512)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Only LF, CRLF and CR end a line, and each reads as LF. A line longer than ROW_BYTES may come in pieces."""
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        number, rest = 1, ""
        with self._open() as file:
            for text in stream_text(file, self.path, self.encoding):
                *whole, rest = (rest + newlines.decode(text)).split("\n")
                # Files that were joined end to end have a byte order mark in the middle.
                yield from enumerate([line.lstrip("\ufeff") + "\n" for line in whole], number)
                number += len(whole)
                if len(rest) > ROW_BYTES + 1:
                    yield number, rest
                    rest = ""
        if rest := rest + newlines.decode("", final=True):
            yield number, rest.lstrip("\ufeff")

    def _open(self) -> BinaryIO:
        with self.path.open("rb") as file:
            compressed = file.read(2) == b"\x1f\x8b"
        return cast(BinaryIO, gzip.open(self.path)) if compressed else self.path.open("rb")

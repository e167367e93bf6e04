"""A text file as numbered lines, whatever its encoding and line ends. It is read only as far as it is needed."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from evalstream.errors import ConfigError
from evalstream.limits import ROW_BYTES
from evalstream.system.json_values import scrub

_UNDECODED = re.compile("[\udc80-\udcff]")
# Western text has accents here and there. Words made of nothing else are Cyrillic, Chinese or the like.
_NOT_WESTERN = re.compile(rb"[\xc0-\xff][\x80-\xff]{3}|(?:[\x81-\x83][\x40-\xfc]){2}")


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None

    def where(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def head(self) -> bytes:
        with self._open() as file:
            return file.read(512)

    def lines(self, limit: int = ROW_BYTES) -> Iterator[tuple[int, str]]:
        """Only LF, CRLF and CR end a line, and each reads as LF. A line past `limit` comes in pieces."""
        encoding = _wide_encoding(self.head()) or self.encoding
        wide = (encoding or "").startswith(("utf-16", "utf-32"))
        number = 1
        with io.TextIOWrapper(self._open(), encoding or "utf-8", "replace" if wide else "surrogateescape") as text:
            while line := text.readline(limit + 2):
                if not line.isascii():
                    # Files that were joined end to end have a byte order mark in the middle.
                    line = (self._mended(line, number) if _UNDECODED.search(line) else line).lstrip("\ufeff")
                yield number, line
                number += line.endswith("\n")

    def _open(self) -> BinaryIO:
        with self.path.open("rb") as file:
            compressed = file.read(2) == b"\x1f\x8b"
        return cast(BinaryIO, gzip.open(self.path)) if compressed else self.path.open("rb")

    def _mended(self, line: str, number: int) -> str:
        """A line that is not UTF-8: it holds half a surrogate pair, or is Windows-1252."""
        if self.encoding is None:
            data = line.encode("utf-8", "surrogateescape")
            try:
                return scrub(data.decode("utf-8", "surrogatepass"))
            except UnicodeDecodeError:
                partly_utf8 = not _UNDECODED.sub("", line).isascii()
                western = data.decode("cp1252", "replace")
                if not partly_utf8 and "\ufffd" not in western and not _NOT_WESTERN.search(data):
                    return western
        raise ConfigError(
            f"{self.where(number)}: this is not {self.encoding or 'UTF-8, UTF-16 or Windows-1252'} text. "
            "Save the file as UTF-8, or name its `encoding`, such as cp1251 or shift_jis."
        )


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    odd, even = head[1::2].count(0), head[::2].count(0)
    if max(odd, even) > len(head) / 4 and min(odd, even) < len(head) / 16:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None

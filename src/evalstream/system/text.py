"""Turns the bytes of a user's file into text. chardet names the encoding, and decoding is strict."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from evalstream.errors import ConfigError
from evalstream.limits import ROW_BYTES

_BLOCK_BYTES = 1 << 16
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Almost any bytes decode as Windows-1252, so strict decoding alone would let these through as nonsense.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}"  # a character of UTF-8
    rb"|[\xc0-\xff][\x80-\xff]{3}|(?:[\x81-\x83][\x40-\xfc]){2}"  # a word of another script, such as Cyrillic or kana
)


class EncodingError(ConfigError):
    """A file is in an encoding that is not read, or in more than one."""


def read_text(path: Path) -> str:
    """A whole file as text, with its line ends as they are. Raises OSError or EncodingError."""
    return decode_text(path.read_bytes(), path)


def decode_text(data: bytes, path: Path) -> str:
    """The same for bytes that have already been read from `path`."""
    return "".join(stream_text(io.BytesIO(data), path))


def stream_text(file: BinaryIO, path: Path, encoding: str | None = None) -> Iterator[str]:
    """Decode a file block by block. The first block that is not plain ASCII settles its encoding.

    `encoding` applies to any file that is not UTF-16 or UTF-32.
    """
    decoder, found, line = None, "utf-8", 1
    while True:
        block = file.read(_BLOCK_BYTES) + file.readline(ROW_BYTES)
        if b"\0" in block:  # in UTF-16 and UTF-32, the byte that ends a line can be in the middle of a character
            block += file.read(-len(block) % 4)
        try:
            # Plain ASCII says nothing of the encoding, and most files thus never pay for importing chardet.
            if decoder is None and (encoding or not block.isascii() or b"\0" in block):
                found = _encoding_of(block, encoding)
                decoder = codecs.getincrementaldecoder(found)()
            if found == "cp1252" and not encoding and (foreign := _NOT_WINDOWS_1252.search(block)):
                block.decode()  # in a block that is mostly UTF-8, this points at the stray byte
                raise UnicodeDecodeError(found, block, *foreign.span(), "another encoding")
            text = decoder.decode(block, final=not block) if decoder else block.decode()
        except UnicodeDecodeError as error:
            line += _line_ends(error.object[: error.start].decode(error.encoding, "replace"))
            expected = encoding or "UTF-8, UTF-16 or Windows-1252"
            raise EncodingError(
                f"{path}, line {line}: this is not {expected} text, or the file mixes encodings. Save it as UTF-8."
            ) from None
        yield text
        if not block:
            return
        line += _line_ends(text)


def _encoding_of(block: bytes, given: str | None) -> str:
    """The codec for a block. It is UTF-8 for what cannot be read, so that decoding stops at the first bad byte."""
    import chardet

    guess = chardet.detect(block, include_encodings=_ENCODINGS, max_bytes=len(block) + 1, compat_names=False)
    name = codecs.lookup(guess["encoding"] or "utf-8").name
    return given if given and not name.startswith(("utf-16", "utf-32")) else name


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")

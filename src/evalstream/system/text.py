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
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Other scripts are candidates so that they can be refused: almost any bytes would decode as Windows-1252.
_OTHER_SCRIPTS = ["cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "big5"]
# chardet gives a line of Cyrillic or CJK about 0.1 to 0.7, and Western symbols that it takes for them up to 0.03.
_MIN_CONFIDENCE = 0.05
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")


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
            if found == "cp1252" and not encoding:
                _refuse_utf8(block)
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

    candidates = ["ascii", *_UNICODE, "cp1252", *_OTHER_SCRIPTS]
    guess = chardet.detect(block, include_encodings=candidates, max_bytes=len(block) + 1, compat_names=False)
    name = codecs.lookup(guess["encoding"] or "ascii").name
    if given and not name.startswith(("utf-16", "utf-32")):
        return given
    if name in _UNICODE or name == "cp1252":
        return name
    return "cp1252" if name in _OTHER_SCRIPTS and guess["confidence"] < _MIN_CONFIDENCE else "utf-8"


def _refuse_utf8(block: bytes) -> None:
    """Raise UnicodeDecodeError if a block of a Windows-1252 file holds UTF-8, which would decode to nonsense."""
    if character := _UTF8_CHARACTER.search(block):
        block.decode()  # where the block holds both, this points at the stray byte
        raise UnicodeDecodeError("cp1252", block, *character.span(), "UTF-8 in Windows-1252")


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")

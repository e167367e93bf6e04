"""Reading `traces.jsonl`, also while a run is writing it."""

import codecs
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from evalstream.errors import ConfigError
from evalstream.store.images import ImageFiles, images_of
from evalstream.store.records import FORMAT_VERSION, AnyRecord, Attempt, OfEpisode

_decode = msgspec.json.Decoder(AnyRecord).decode
_KINDS = {kind.__struct_config__.tag for kind in typing.get_args(AnyRecord)}


class _Kind(msgspec.Struct):
    kind: str


def parse_line(line: bytes) -> AnyRecord | None:
    """The record on a line; None if it is blank or of a kind that a later release added.

    Raises ValueError if the line is damaged.
    """
    try:
        if not line.isascii():
            line.decode()  # raw fields are only skipped over by the decoder
        record: AnyRecord = _decode(line)
        return record
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # A crash can leave a hole of NUL bytes in front of a whole record, and an editor a BOM.
        repaired = line.rpartition(b"\0")[2].removeprefix(codecs.BOM_UTF8)
        if repaired != line and repaired.strip():
            return parse_line(repaired)
        if not line.strip() or _is_of_unknown_kind(line):
            return None
        raise ValueError(str(error)) from None


def _is_of_unknown_kind(line: bytes) -> bool:
    try:
        return msgspec.json.decode(line, type=_Kind).kind not in _KINDS
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


class StreamReader:
    """Follows a stream. Each `read` yields only what is new, and leaves an unfinished last line for later."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self.lines = 0
        self.damaged: list[int] = []
        """The numbers of the lines that could not be read."""

    def read(self) -> Iterator[tuple[int, AnyRecord]]:
        """Yield each new record with its byte offset."""
        if not self.path.exists():
            return
        with self.path.open("rb", buffering=1 << 18) as file:
            file.seek(self.offset)
            for line in file:
                if line[-1] != 10:
                    return
                offset = self.offset
                self.offset += len(line)
                self.lines += 1
                try:
                    record = parse_line(line)
                except ValueError:
                    self.damaged.append(self.lines)
                    continue
                if type(record) is Attempt and record.version > FORMAT_VERSION:
                    raise ConfigError(f"{self.path} has format {record.version}; upgrade evalstream to read it")
                if record is not None:
                    yield offset, record


def read_at(path: Path, offsets: Iterable[int], kind: Any = OfEpisode) -> Iterator[Any]:
    """Yield the records of this kind at offsets that a `StreamReader` gave, with their images put back."""
    with path.open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            if isinstance(record := parse_line(file.readline()), kind):
                yield ImageFiles(path.parent).put_back(record) if images_of(record) else record

"""Chooses the reader for a data file, by its contents first and its name second."""

import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalstream.data.csv_rows import read_csv
from evalstream.data.json_rows import read_json
from evalstream.data.lines import TextFile
from evalstream.data.rows import Row, check_size, is_blank
from evalstream.data.workbook_rows import read_workbook
from evalstream.errors import ConfigError, import_extra, nearest
from evalstream.system.text import EncodingError

_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # a zip archive, as .xlsx and .ods are, and the older .xls
_UNREADABLE = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"<!DOCTYPE": "a web page, not the data; download the raw file",
    b"<!doctype": "a web page, not the data; download the raw file",
}


def read_file(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    *,
    encoding: str | None = None,
    names: Sequence[str] = (),
    sheet: str | None = None,
) -> Iterator[Row]:
    """The rows of a JSONL, JSON, CSV, TSV or Parquet file, or of a workbook. The text formats may be gzipped.

    `columns` names the columns that will be used, which tell the header from any title lines above it. `encoding`
    is needed only for text that is not UTF-8, UTF-16 or Windows-1252. `names` names every column of a table that
    has no header, and `sheet` chooses among a workbook's.
    """
    file = TextFile(Path(path), encoding)
    _check(file)
    found = False
    try:
        for row in _rows(file, columns, names, sheet):
            if not is_blank(row.fields):
                found = True
                yield row
    except EncodingError as error:
        raise ConfigError(f"{error} Or name its `encoding`, such as cp1251 or shift_jis.") from None
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not found:
        raise ConfigError(f"{path} has no rows")


def _check(file: TextFile) -> None:
    path = file.path
    if not os.path.exists(path):
        beside = [other.name for other in path.parent.glob("*") if other.is_file()]
        close = nearest(path.name, beside)
        raise ConfigError(f"there is no file {path}" + (f"; {close}" if close.startswith("did") else ""))
    if not path.is_file():  # a pipe could not be read again by each worker, or on a resume
        raise ConfigError(f"{path} is {'a folder' if path.is_dir() else 'a pipe or a device'}; name a file of rows")
    try:
        "".encode(file.encoding or "utf-8")
    except LookupError:
        raise ConfigError(f"there is no text encoding called {file.encoding!r}") from None


def _rows(file: TextFile, columns: Sequence[str], names: Sequence[str], sheet: str | None) -> Iterator[Row]:
    head = file.head()
    if head.startswith(_WORKBOOKS):
        return read_workbook(file.path, columns, names, sheet)
    if sheet is not None:
        raise ConfigError(f"{file.path} is not a workbook, so it has no `sheet`")
    if head.startswith(b"PAR1"):
        _refuse_names(file, names)
        return _read_parquet(file.path)
    for magic, what in _UNREADABLE.items():
        if head.startswith(magic):
            raise ConfigError(f"{file.path} is {what}")
    first = next((line.strip() for _, line in file.lines() if line.strip()), "")
    if not first:
        return iter(())
    suffixes = {suffix.lower() for suffix in file.path.suffixes[-2:]}
    if suffixes & {".csv", ".tsv", ".tab"}:
        is_json = first.startswith(('{"', "[{"))
    else:
        is_json = first.startswith(("{", "[")) or bool(suffixes & {".json", ".jsonl", ".ndjson"})
    if not is_json:
        return read_csv(file, columns, names)
    _refuse_names(file, names)
    return read_json(file, columns)


def _refuse_names(file: TextFile, names: Sequence[str]) -> None:
    if names:
        raise ConfigError(f"{file.path} names its own columns; only a table without a header is given `columns`")


def _read_parquet(path: Path) -> Iterator[Row]:
    parquet, arrow = import_extra("pyarrow.parquet", "parquet"), import_extra("pyarrow", "parquet")
    try:
        with parquet.ParquetFile(path) as table:
            records = (record for batch in table.iter_batches(batch_size=256) for record in batch.to_pylist())
            for number, fields in enumerate(records, 1):
                check_size(where := f"{path}, row {number}", fields)
                yield Row(where, fields)
    except arrow.ArrowException as error:
        raise ConfigError(f"{path} is not a whole Parquet file: {error}") from None

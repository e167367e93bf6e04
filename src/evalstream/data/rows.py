"""One row of a data file. Column names match whatever their letter case or spacing."""

import functools
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from evalstream.errors import ConfigError, first_few
from evalstream.limits import ROW_BYTES, too_large
from evalstream.system.json_values import plain

_ABSENT = object()


@dataclass(frozen=True)
class Row:
    where: str
    """The file and the line, for messages."""
    fields: Mapping[str, Any]
    """The columns, as they were read."""
    delimiter: str | None = None
    """What separates the cells, in a CSV or TSV file."""

    def __init__(self, where: str, fields: Mapping[str, Any], delimiter: str | None = None) -> None:
        own = self.__dict__  # twice as quick as the generated method, which goes through `object.__setattr__`
        own["where"], own["fields"], own["delimiter"] = where, fields, delimiter

    def __contains__(self, column: str) -> bool:
        return column in self.fields or self._find(column) is not _ABSENT

    def __getitem__(self, column: str) -> Any:
        """A column's value. Its name may differ in letter case or spacing, and `a.b` looks inside column `a`."""
        if column in self.fields:
            return self.fields[column]
        if (value := self._find(column)) is _ABSENT:
            raise self.error(f"there is no column {column!r}, only {listed(self.fields)}")
        return value

    def text(self, column: str) -> str:
        """A column's value as text, which must not be blank."""
        if not (text := as_text(self[column])).strip():
            raise self.error(f"the column {column!r} is empty")
        return text

    def error(self, message: str) -> ConfigError:
        """An error to raise, which says where this row is."""
        return ConfigError(f"{self.where}: {message}")

    def _find(self, column: str) -> Any:
        value = self._lookup(self.fields, column)
        if value is _ABSENT and "." in column:
            value = self.fields
            for part in column.split("."):
                value = self._lookup(value, part) if isinstance(value, Mapping) else _ABSENT
        return value

    def _lookup(self, fields: Mapping[str, Any], column: str) -> Any:
        if column in fields:
            return fields[column]
        alike = [name for name in fields if folded(name) == folded(column)]
        if len(alike) > 1:
            raise self.error(f"{column!r} could be any of the columns {listed(alike)}; name one exactly")
        return fields[alike[0]] if alike else _ABSENT


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A column name without letter case, spacing or separators, for comparing."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def listed(names: Any) -> str:
    return first_few([f"{name!r:.40}" for name in names]) or "none"


def as_text(value: Any) -> str:
    """A value as the text that a CSV cell would hold, so that a row means the same in every format."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):  # pandas saves a column of whole numbers as floats once a cell is missing
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    if isinstance(value, bool | list | dict):
        return json.dumps(plain(value, lenient=True), ensure_ascii=False)
    return str(value)


def is_blank(fields: Mapping[str, Any]) -> bool:
    for value in fields.values():  # noqa: SIM110 - this runs for every row, and a loop is three times as quick as `all`
        if value is not None and (not isinstance(value, str) or value.strip()):
            return False
    return True


def check_size(where: str, value: Any) -> None:
    if _size(value) > ROW_BYTES:
        raise oversized(where)


def oversized(where: str) -> ConfigError:
    return ConfigError(f"{where}: {too_large('this row', ROW_BYTES)}")


def _size(value: Any) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode("utf-8", "surrogatepass"))
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, bytes) else 8

"""Reading the cells that hold more than text: chat messages, choices and gold answers."""

import json
import re
import string
from typing import Any, Literal

from evalstream.data import Row, as_text

AnswerFormat = Literal["letter", "text", "index0", "index1"]

LETTERS = string.ascii_uppercase
_ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_COMMA_DECIMAL = re.compile(r"(\D*)(\d{1,3}(?:[. \u00a0\u202f]\d{3})+|\d+)(?:,(\d+))?(\D*)")
_NUMERAL = r"(?:\d{1,3}(?:[,. '’\u00a0\u202f]\d{3})+|\d+)(?:[.,]\d+)?|\.\d+"
# Also matches negatives written (5) or 5-. They then go to `numeric`, which refuses them, and not to `exact` as text.
_NUMBER = re.compile(rf"[-+−–(]?[$€£¥₹]?-?(?:{_NUMERAL})(?:[eE][-+]?\d+|/\d+)?\s?[%€]?[-)]?")
_NO_VALUE = re.compile(r"nan|-?inf|n/a|<na>|#(?:n/a|div/0!|value!|ref!|name\?|num!|null!)", re.IGNORECASE)
_AMBIGUOUS_MARK = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def read_messages(row: Row, column: str) -> list[dict[str, Any]]:
    messages = []
    for number, given in enumerate(_list(row, column, 'messages, such as [{"role": "user", "content": ...}]'), 1):
        # Parquet gives every message the fields of all the others, as nulls.
        message = _without_nulls(given) if isinstance(given, dict) else {}
        if "from" in message and "role" not in message:
            message = {
                "role": _SHAREGPT_ROLES.get(str(message["from"]), message["from"]),
                "content": message.get("value"),
            }
        if message.get("role") not in _ROLES:
            raise row.error(f"message {number} of {column!r} needs a role: one of {', '.join(_ROLES)}")
        if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
            raise row.error(f"message {number} of {column!r} has no content")
        messages.append({"content": None, **message})
    return messages


def text_in(message: dict[str, Any]) -> str:
    content = message["content"] or ""
    if isinstance(content, str):
        return content
    return "".join(as_text(part.get("text")) for part in content if isinstance(part, dict))


def list_in_cell(row: Row, value: Any) -> list[str] | None:
    """The list of strings that a CSV cell holds, as JSON or Python, or None if it holds something else."""
    items = literal(value) if row.delimiter and value.startswith(("['", '["')) else None
    return items if isinstance(items, list) and all(isinstance(item, str) for item in items) else None


def read_golds(row: Row, column: str) -> list[str]:
    value = row[column]
    if isinstance(value, str) and (gold := value.strip()):
        return [gold]
    golds = [as_text(one).strip() for one in (value if isinstance(value, list) else [value])]
    if not golds or not all(golds):
        raise row.error(f"the column {column!r} is empty")
    if isinstance(value, dict):
        raise row.error(
            f"the column {column!r} holds an object; name a part of it, as in '{column}.{next(iter(value), 'x')}'"
        )
    return golds


def is_number(row: Row, gold: str) -> bool:
    """Whether a gold answer is a number, or a worked solution that ends with one in GSM8K's format."""
    if gold.isdecimal():
        return True
    if _NO_VALUE.fullmatch(gold):
        raise row.error(f"the answer {gold!r} marks a missing value. If it is meant, set env.taskset.grader to exact.")
    return bool(_NUMBER.fullmatch(gold.rpartition("####")[2].strip()))


def with_decimal_point(row: Row, gold: str, decimal: str | None) -> str:
    """Rewrite 2,5 as 2.5 if `decimal` says so, or if cells are separated by semicolons, as in locales that do so."""
    if decimal == "." or (decimal is None and row.delimiter != ";"):
        return gold
    if decimal is None and _AMBIGUOUS_MARK.fullmatch(gold):
        raise row.error(
            f"in a file with semicolons, the mark in {gold!r} could be for decimals or for thousands. "
            "Set env.taskset.decimal to '.' or ','."
        )
    if (parts := _COMMA_DECIMAL.fullmatch(gold)) is None or (decimal is None and gold.lstrip("-").startswith("0.")):
        return gold
    before, whole, fraction, after = parts.groups()
    return before + re.sub(r"\D", "", whole) + (f".{fraction}" if fraction else "") + after


def _list(row: Row, column: str, what: str) -> list[Any]:
    value = row[column]
    if isinstance(value, str):  # a CSV cell
        value = literal(value)
    if not isinstance(value, list) or not value:
        raise row.error(f"the column {column!r} must hold a list of {what}, not {row[column]!r:.80}")
    return value


def literal(text: str) -> Any:
    """Parse JSON, or a Python literal as pandas writes lists to CSV cells. None if it is neither."""
    import ast

    # numpy prints ['a' 'b'] without commas, which Python would read as the one string 'ab'.
    readers = [json.loads] if re.search(r"""['"]\s+['"]""", text) else [json.loads, ast.literal_eval]
    for read in readers:
        try:
            return read(text)  # type: ignore[operator]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    return None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value

"""`--help`, drawn from the config models and the tasksets themselves."""

import inspect
import json
import shutil
import textwrap
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evalstream.config.values import alternatives
from evalstream.errors import explain_import_errors
from evalstream.loading.options import attribute_docs
from evalstream.loading.tasksets import load_taskset
from evalstream.system.json_values import plain
from evalstream.taskset import Taskset, option_types
from launcher.config.keys import leaves

Row = tuple[str, str]

_COLUMN = 38
_PLACEHOLDERS = {int: "N", float: "X", str: "TEXT", Path: "PATH", list: "LIST", tuple: "LIST", dict: "TABLE"}


def section(title: str, rows: Iterable[Row]) -> str:
    width = max(80, min(120, shutil.get_terminal_size((110, 24)).columns))
    lines = [f"{title}:"]
    for flag, text in rows:
        wrapped = textwrap.wrap(text, width - _COLUMN) or [""]
        if len(flag) > _COLUMN - 4 and text:
            wrapped.insert(0, "")
        lines.append(f"  {flag:<{_COLUMN - 2}}{wrapped[0]}".rstrip())
        lines += [" " * _COLUMN + line for line in wrapped[1:]]
    return "\n".join(lines)


def model_rows(model: type[BaseModel], prefix: str = "", short: Mapping[str, str] | None = None) -> dict[str, Row]:
    letters = {key: f"-{letter}, " for letter, key in (short or {}).items()}
    rows = {}
    for key, table, field in leaves(model):
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        doc = attribute_docs(table).get(key.rpartition(".")[2], "")
        rows[key] = _row(f"{letters.get(key, '')}--{prefix}{key}", field.annotation, doc, default)
    return rows


def taskset_rows(kind: type[Taskset]) -> list[Row]:
    docs = attribute_docs(kind)
    return [
        _row(
            f"--env.taskset.{name}",
            hint,
            docs.get(name, "") + ("" if hasattr(kind, name) else " Required."),
            getattr(kind, name, None),
        )
        for name, hint in option_types(kind).items()
    ]


def taskset_section(taskset_id: str) -> str:
    with explain_import_errors(taskset_id):
        kind = load_taskset(taskset_id)
    seats = ", ".join(f"env.{name} ({role})" for name, role in kind.seats.items())
    about = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]
    options = section(f"Options of {taskset_id}", taskset_rows(kind) or [("(none)", "")])
    return "\n".join(filter(None, [about, f"Seats: {seats}", options]))


def _row(flag: str, hint: Any, doc: str, default: Any) -> Row:
    arms = [arm for arm in alternatives(hint) if arm is not type(None)]
    words = [str(word) for arm in arms if typing.get_origin(arm) is typing.Literal for word in typing.get_args(arm)]
    kinds = [_PLACEHOLDERS.get(typing.get_origin(arm) or arm, "VALUE") for arm in arms if arm is not bool]
    placeholder = "|".join(words) or (kinds[0] if kinds else "")
    if placeholder and bool in arms:
        placeholder = f"[{placeholder}]"
    if default is not None and default is not False and default not in ("", [], {}, ()):
        shown = plain(default, lenient=True)
        doc += f" Default: {shown if isinstance(shown, str) and len(shown) < 40 else json.dumps(shown):.80}."
    return f"{flag} {placeholder}".rstrip(), doc.strip()

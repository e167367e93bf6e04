"""From the arguments of `evaluate` to a checked config."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalstream.errors import ConfigError
from evalstream.system.json_values import plain
from evalstream.system.nested import merge
from evalstream.taskset import Taskset, option_types
from launcher.config.arguments import Arguments
from launcher.config.checked_config import Launch
from launcher.config.keys import nest
from launcher.config.loader import Loader
from launcher.config.syntax import EVAL
from launcher.python_api.notebook_export import taskset_id


def build_launch(subject: Any, config: str | os.PathLike[str] | None, tables: Sequence[Mapping[str, Any]]) -> Launch:
    """Build the config for a call of `evaluate`. The keys in `tables` take the place of flags."""
    files = [Path(config)] if config is not None else []
    word = os.fspath(subject) if isinstance(subject, str | os.PathLike) else None
    if word is not None and word.endswith(".toml"):
        files, word = [Path(word), *files], None
    elif word is None and subject is not None and not _is_taskset(subject):
        raise TypeError(f"the taskset must be an id, a file, or a Taskset class or instance, not {subject!r:.100}")
    keys: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            keys = merge(keys, nest(key.split("."), value))
    if subject is None and not files and not keys.keys() & {"source", "env", "resume", "resume_path"}:
        raise ConfigError('nothing to evaluate. Name a taskset, as in evaluate("gsm8k"), or give config="my.toml".')
    arguments = Arguments(files, [word] if word else [], keywords=keys)
    loader = Loader(EVAL, arguments)
    store = loader.output_dir() / ".tasksets"  # where classes without an importable file are written out
    named = {"env": {"taskset": _taskset_table(subject, store)}} if _is_taskset(subject) else {}
    arguments.keywords = merge(named, _as_data(keys, store))
    launch = loader.load_eval(["python", "evalstream.evaluate"])
    if launch.config.dry_run:
        raise ConfigError("dry_run belongs to the command line: `eval --dry-run`")
    return launch


def _is_taskset(value: Any) -> bool:
    return isinstance(value, Taskset) or (inspect.isclass(value) and issubclass(value, Taskset))


def _taskset_table(taskset: Taskset | type[Taskset], store: Path) -> dict[str, Any]:
    kind = taskset if inspect.isclass(taskset) else type(taskset)
    table: dict[str, Any] = {"id": taskset_id(kind, store)}
    for name in option_types(kind) if isinstance(taskset, Taskset) else ():
        if not hasattr(kind, name) or getattr(taskset, name) != getattr(kind, name):
            try:
                table[name] = plain(getattr(taskset, name))
            except TypeError as error:
                raise ConfigError(f"the option {name!r} must be data that JSON can hold ({error})") from None
    return table


def _as_data(value: Any, store: Path) -> Any:
    """Convert a value to what a config file could hold. A Taskset may stand for `taskset`, or for its `id`."""
    if isinstance(value, Mapping):
        table = {key: _as_data(item, store) for key, item in value.items()}
        if _is_taskset(table.get("taskset")):
            table["taskset"] = _taskset_table(table["taskset"], store)
        if _is_taskset(table.get("id")):
            table = _taskset_table(table.pop("id"), store) | table
        return table
    if isinstance(value, list | tuple):
        return [_as_data(item, store) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value

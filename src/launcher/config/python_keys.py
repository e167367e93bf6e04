"""From the arguments of `evaluate` to a checked config."""

import copy
import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalstream.config.table import merge
from evalstream.errors import ConfigError
from evalstream.system.json_values import plain
from evalstream.taskset import Taskset, option_types
from launcher.config import eval_flags
from launcher.config.arguments import Arguments
from launcher.config.launch import Launch
from launcher.config.layers import Origin, file_origin, read_toml
from launcher.python_api.notebook_export import taskset_id

_ORIGIN = Origin("evaluate()")


def build_launch(subject: Any, config: str | os.PathLike[str] | None, tables: Sequence[Mapping[str, Any]]) -> Launch:
    """Keys take the place of flags: they override the file, which overrides a resumed run's saved config."""
    files = [Path(config)] if config is not None else []
    word = os.fspath(subject) if isinstance(subject, str | os.PathLike) else None
    if word is not None and word.endswith(".toml"):
        files, word = [Path(word), *files], None
    elif word is None and subject is not None and not _is_taskset(subject):
        raise TypeError(f"the taskset must be an id, a file, or a Taskset class or instance, not {subject!r:.100}")
    layers = [(read_toml(path), file_origin(path)) for path in files]
    keys: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            for part in reversed(key.split(".")):
                value = {part: value}
            keys = merge(keys, value)
    for table in (keys, *(table for table, _ in layers)):
        if "resume_path" in table:
            table["resume"] = table.pop("resume_path")
    store = _output_dir([*layers, (keys, _ORIGIN)]) / ".tasksets"
    keys = _as_data(keys, store)
    if _is_taskset(subject):
        keys = merge({"env": {"taskset": _taskset_table(subject, store)}}, keys)
    if word is None and not layers and not keys.keys() & {"source", "env", "resume"}:
        raise ConfigError('nothing to evaluate. Name a taskset, as in evaluate("gsm8k"), or give config="my.toml".')
    launch = _layer(layers, keys, Arguments(files, [word] if word else []))
    if launch.config.dry_run:
        raise ConfigError("dry_run belongs to the command line: `eval --dry-run`")
    return launch


def _layer(tables: list[tuple[dict[str, Any], Origin]], keys: dict[str, Any], arguments: Arguments) -> Launch:
    command = ["python", "evalstream.evaluate"]
    # `env` and `serve` are for the source that the taskset's id chooses, so they go on after it, as flags do.
    late: dict[str, Any] = {key: keys.pop(key) for key in ("env", "serve") if key in keys and arguments.words}
    launch = eval_flags.layer([*tables, (keys, _ORIGIN)], arguments, command)
    layers = launch.layers
    for index, source in enumerate(layers.data["source"]):
        for key, value in late.items():
            layers.put(("source", index, key), copy.deepcopy(value), _ORIGIN)
        for key in ("num_examples", "group_size"):
            if key in keys and "source" not in keys:
                source.pop(key, None)
    return Launch(layers.validate(), layers, command, launch.files)


def _output_dir(tables: Sequence[tuple[Mapping[str, Any], Origin]]) -> Path:
    found = Path("outputs")
    for key in ("output_dir", "resume"):
        for table, origin in tables:
            if isinstance(value := table.get(key), str | os.PathLike):
                path = origin.base / Path(value).expanduser()
                found = path.parent if key == "resume" else path
    return found.absolute()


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
    """A copy, since layering writes into its tables. A taskset may stand for `taskset`, or for its `id`."""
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

"""From a taskset's id to its class: a built-in, an entry point, a file or a module."""

import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType

from evalstream.errors import ConfigError, nearest
from evalstream.taskset import Taskset
from evalstream.tasksets import BUILT_IN

ENTRY_POINTS = "evalstream.tasksets"
ID_KEY = "env.taskset.id"


def registered() -> dict[str, str]:
    """Every taskset that has a name, with where it is defined."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)} | BUILT_IN


def load_taskset(taskset_id: str) -> type[Taskset]:
    """Raises ConfigError if there is no such taskset, and whatever its module raises on import."""
    target = BUILT_IN.get(taskset_id) or taskset_id
    if ":" not in target and not target.endswith(".py"):
        target = registered().get(target, target)
        if ":" not in target and (foreign := _verifiers_taskset(target)):
            return foreign
    location, _, name = target.rpartition(":") if not target.endswith(".py") else (target, "", "")
    if not location:
        location, name = name, ""
    module = _import_file(Path(location)) if location.endswith(".py") else _import_module(location, taskset_id)
    return _pick(module, name, taskset_id)


def _verifiers_taskset(name: str) -> type[Taskset] | None:
    from evalstream.adapters.verifiers.finding import is_installed

    if not is_installed(name):
        return None
    from evalstream.adapters.verifiers.taskset import named

    return named(name)


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        beside = [found.name for found in path.parent.glob("*.py")]
        hint = f"; {nearest(path.name, beside)}" if beside else ""
        raise ConfigError(f"there is no taskset file {path}{hint}", ID_KEY)
    _search_last(str(path.parent))
    # Under a name of its own, so that a file called random.py or launcher.py replaces nothing.
    name = f"_taskset_{path.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str, taskset_id: str) -> ModuleType:
    _search_last(os.getcwd())
    try:
        if all(part.isidentifier() for part in name.split(".")):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise _unknown(taskset_id)


def _unknown(taskset_id: str) -> ConfigError:
    return ConfigError(
        f"unknown taskset {taskset_id!r}; {nearest(taskset_id, registered())} "
        "(A taskset of your own is file.py, file.py:Class or package.module:Class.)",
        ID_KEY,
    )


def _search_last(directory: str) -> None:
    if directory not in sys.path:
        sys.path.append(directory)


def _pick(module: ModuleType, name: str, taskset_id: str) -> type[Taskset]:
    classes: dict[str, type[Taskset]] = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Taskset) and value is not Taskset
    }
    if name:
        if name not in classes:
            raise ConfigError(f"{taskset_id}: no Taskset is called {name!r}; {nearest(name, classes)}", ID_KEY)
        candidates = [name]
    else:
        own = [key for key, value in classes.items() if value.__module__ == module.__name__] or list(classes)
        candidates = [key for key in own if not inspect.isabstract(classes[key])] or own
    if not candidates:
        if not taskset_id.endswith(".py"):
            raise _unknown(taskset_id)
        raise ConfigError(f"{taskset_id} defines no subclass of evalstream.Taskset", ID_KEY)
    if len(candidates) > 1:
        raise ConfigError(
            f"{taskset_id} defines {', '.join(candidates)}; choose one, as in {taskset_id}:{candidates[0]}",
            ID_KEY,
        )
    chosen = classes[candidates[0]]
    if inspect.isabstract(chosen):
        raise ConfigError(f"{chosen.__name__} must define {' and '.join(sorted(chosen.__abstractmethods__))}", ID_KEY)
    return chosen

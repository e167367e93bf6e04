"""From a taskset's id to its class: a built-in, an entry point, another framework's package, a file or a module."""

import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from evalstream.adapters import RESOLVERS
from evalstream.errors import ConfigError, nearest
from evalstream.loading.plugins import RELEASED, installed, may_yield, replacement
from evalstream.taskset import Taskset
from evalstream.tasksets import BUILT_IN

T = TypeVar("T")

ENTRY_POINTS = "evalstream.tasksets"
ID_KEY = "env.taskset.id"


def registered() -> dict[str, str]:
    """Every taskset that has a name, with where it is defined."""
    return BUILT_IN | installed(ENTRY_POINTS) | {name: BUILT_IN[name] for name in RELEASED[ENTRY_POINTS]}


def taskset_replacement(name: str) -> str | None:
    """Describes the user's taskset that runs in place of the built-in called `name`, if there is one."""
    if not may_yield(name, BUILT_IN, ENTRY_POINTS):
        return None
    if target := replacement(name, BUILT_IN, ENTRY_POINTS):
        return f"the installed {target}"
    from evalstream.loading.namesakes import module_namesake

    return verifiers_namesake(name) or module_namesake(name)


def verifiers_namesake(name: str) -> str | None:
    if not importlib.util.find_spec(name.replace("-", "_").replace(".", "_")):  # spares most runs the import below
        return None
    from evalstream.adapters.verifiers.find_installed import is_installed

    return f"the installed verifiers package {name}" if is_installed(name) else None


def load_taskset(taskset_id: str) -> type[Taskset]:
    """The class that an id names. Raises ConfigError if there is none, and whatever its module raises on import."""
    target = taskset_id if taskset_replacement(taskset_id) else BUILT_IN.get(taskset_id, taskset_id)
    if _is_bare_name(target):
        target = installed(ENTRY_POINTS).get(target, target)
    for resolver in RESOLVERS if _is_bare_name(target) else ():
        adapted: type[Taskset] | None = pkgutil.resolve_name(resolver)(target)
        if adapted:
            return adapted
    location, name = _split(target)
    base: Any = Taskset
    module = (
        _import_file(Path(location), base, ID_KEY) if location.endswith(".py") else _import_module(location, taskset_id)
    )
    chosen: type[Taskset] = _pick_class(module, name, taskset_id, base, ID_KEY)
    return chosen


def load_from_file(target: str, base: type[T], key: str) -> type[T]:
    """The subclass of `base` that `file.py` or `file.py:Class` names. Errors name the config key `key`."""
    location, name = _split(target)
    return _pick_class(_import_file(Path(location), base, key), name, target, base, key)


def _split(target: str) -> tuple[str, str]:
    location, _, name = target.rpartition(":")
    return (target, "") if not location or target.endswith(".py") else (location, name)


def _is_bare_name(target: str) -> bool:
    return ":" not in target and not target.endswith(".py")


def _import_file(path: Path, base: type, key: str) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        beside = [found.name for found in path.parent.glob("*.py")]
        hint = f"; {nearest(path.name, beside)}" if beside else ""
        raise ConfigError(f"there is no {base.__name__.lower()} file {path}{hint}", key)
    _append_to_sys_path(str(path.parent))
    # The prefix keeps a file called random.py or launcher.py from replacing the module of that name.
    name = f"_{base.__name__.lower()}_{path.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str, taskset_id: str) -> ModuleType:
    _append_to_sys_path(os.getcwd())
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


def _append_to_sys_path(directory: str) -> None:
    if directory not in sys.path:
        sys.path.append(directory)


def _pick_class(module: ModuleType, name: str, target: str, base: type[T], key: str) -> type[T]:
    """The subclass of `base` called `name` in the module or, without a name, the only one that it defines."""
    classes: dict[str, type[T]] = {
        label: value
        for label, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, base) and value is not base
    }
    if name:
        if name not in classes:
            raise ConfigError(f"{target}: no {base.__name__} is called {name!r}; {nearest(name, classes)}", key)
        candidates = [name]
    else:
        own = [label for label, value in classes.items() if value.__module__ == module.__name__] or list(classes)
        candidates = [label for label in own if not inspect.isabstract(classes[label])] or own
    if not candidates:
        if not target.endswith(".py"):
            raise _unknown(target)
        raise ConfigError(f"{target} defines no subclass of evalstream.{base.__name__}", key)
    if len(candidates) > 1:
        raise ConfigError(
            f"{target} defines {', '.join(candidates)}; choose one, as in {target}:{candidates[0]}",
            key,
        )
    chosen: Any = classes[candidates[0]]
    if inspect.isabstract(chosen):
        raise ConfigError(f"{chosen.__name__} must define {' and '.join(sorted(chosen.__abstractmethods__))}", key)
    return classes[candidates[0]]

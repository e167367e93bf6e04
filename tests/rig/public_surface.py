"""Lists what a user's program may depend on, one fact a line. Run as a module, it prints the list."""

import contextlib
import importlib
import inspect
import io
import re
import typing

from pydantic import BaseModel

MODULES = ("evalstream", "evalstream.data", "evalstream.graders", "evalstream.training")
TABLES = {"taskset": "evalstream.tasksets", "harness": "env_server.harnesses", "runtime": "env_server.runtimes"}


def exported_names():
    for module in map(importlib.import_module, MODULES):
        for name in dir(module) if module.__name__ == "evalstream" else module.__all__:
            yield f"{module.__name__}.{name}"
            if name != "OnlineEvalCallback":  # made on first use, which imports transformers
                yield from _members(f"{module.__name__}.{name}", getattr(module, name))


def config_keys():
    from evalstream.config.eval import EvalConfig
    from evalstream.config.seat import SeatConfig
    from evalstream.config.sft import SftConfig

    yield from _keys("eval ", EvalConfig)
    yield from _keys("seat ", SeatConfig)
    yield from _keys("sft ", SftConfig)


def built_ins():
    for kind, module in TABLES.items():
        yield from (f"{kind} {name}" for name in importlib.import_module(module).BUILT_IN)


def commands():
    from launcher.main import COMMANDS

    for name in COMMANDS:
        yield f"command {name}"
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
            importlib.import_module(f"launcher.commands.{name.replace('-', '_')}").main(["--help"])
        flags = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*(?![\w.-])", text.getvalue())
        yield from (f"command {name} {flag}" for flag in flags)


def surface():
    return {*exported_names(), *config_keys(), *built_ins(), *commands()}


def _members(path, value):
    if inspect.isfunction(value):
        yield from _parameters(path, value)
    elif inspect.isclass(value):
        yield from _parameters(path, value)
        for base in value.__mro__:
            if base.__module__.startswith("evalstream"):
                for name in {*vars(base), *inspect.get_annotations(base)}:
                    if not name.startswith(("_", "model_")):
                        yield f"{path}.{name}"
                        if callable(member := getattr(value, name, None)) and inspect.isroutine(member):
                            yield from _parameters(f"{path}.{name}", member)


def _parameters(path, function):
    """Each way to call it is a line of its own, so that a new optional parameter removes none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return
    required = ", ".join(one.name for one in parameters if one.default is one.empty)
    yield f"{'async ' * inspect.iscoroutinefunction(function)}{path}({required})"
    for position, one in enumerate(parameters):
        if one.default is not one.empty:
            place = "" if one.kind is one.KEYWORD_ONLY else f" at {position}"
            default = repr(one.default) if isinstance(one.default, str | int | float | None) else "..."
            yield f"{path}({one.name}={default}){place}"


def _keys(prefix, table):
    for name, field in table.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias or name])
        yield from (prefix + alias for alias in aliases)
        for inner in _tables_in(field.annotation):
            yield from _keys(f"{prefix}{name}.", inner)


def _tables_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _tables_in(argument)


if __name__ == "__main__":
    print("\n".join(sorted(surface())))

"""A checked eval config, together with where its keys came from."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalstream.config.agent import HarnessConfig
from evalstream.config.eval import EvalConfig, TasksetConfig
from evalstream.errors import ConfigError
from evalstream.system.json_values import plain
from evalstream.wire.messages import TasksetSpec
from launcher.config.harness_keys import settle_harnesses
from launcher.config.keys import KeyPath
from launcher.config.layers import FlagText, Layers
from orchestrator.models.providers import LOCAL
from orchestrator.models.short_form import expand_short_forms


@dataclass
class Launch:
    config: EvalConfig
    layers: Layers[Any]
    command: list[str]
    """The script's name and its arguments."""
    files: list[Path] = field(default_factory=list)
    """The config files, in which a later attempt can find the secrets that are not saved."""
    prefix: KeyPath = ()
    """Where the eval's keys stand in `layers`."""
    names_sources: bool = False
    """Whether the command line names the sources to work on. A resumed run then keeps its others as they are."""

    def __post_init__(self) -> None:
        expand_short_forms(self.config, os.environ)
        self.config.model = self._anchor_model(self.config.model, ("model",))
        for index, source in enumerate(self.config.source):
            taskset, at = source.env.taskset, ("source", index, "env")
            taskset.id = anchor_id(taskset.id, self.layers.base((*self.prefix, *at, "taskset", "id")))
            settle_harnesses(source.env)
            for name, seat in source.env.seats.items():
                if seat.model:
                    seat.model = self._anchor_model(seat.model, (*at, name, "model"))
                self._anchor_harness(seat.harness, (*self.prefix, *at, name, "harness"))

    def spec(self, index: int) -> TasksetSpec:
        at = (*self.prefix, "source", index, "env", "taskset")
        return taskset_spec(self.config.source[index].env.taskset, self.layers, at)

    def source_error(self, index: int, message: str, key: str) -> ConfigError:
        if not key:
            return ConfigError(f"{self.config.source[index].name}: {message}")
        return self.layers.error((*self.prefix, "source", index, *key.split(".")), message)

    def _anchor_harness(self, harness: HarnessConfig, at: KeyPath) -> None:
        if file_of(harness.id):
            harness.id = anchor_id(harness.id, self.layers.base((*at, "id")))
        if harness.has_files and harness.model_extra:
            base = self.layers.base((*at, "files"))
            harness.model_extra["files"] = harness.map_files(
                lambda path: os.path.abspath(base / os.path.expanduser(path))
            )

    def _anchor_model(self, model: str | None, path: KeyPath) -> str | None:
        if model and model.startswith(LOCAL):
            folder = self.layers.base((*self.prefix, *path)) / Path(model.removeprefix(LOCAL)).expanduser()
            if folder.is_dir():
                return f"{LOCAL}{folder.resolve()}"
        return model


def file_of(taskset_id: str) -> str:
    """The file in an id such as `quiz.py` or `quiz.py:Quiz`, and "" for any other id."""
    file = taskset_id if taskset_id.endswith(".py") else taskset_id.rpartition(":")[0]
    return file if file.endswith(".py") else ""


def anchor_id(taskset_id: str, base: Path) -> str:
    file = file_of(taskset_id)
    return f"{(base / Path(file).expanduser()).absolute()}{taskset_id.removeprefix(file)}" if file else taskset_id


def taskset_spec(taskset: TasksetConfig, layers: Layers[Any], at: KeyPath) -> TasksetSpec:
    options = taskset.model_extra or {}
    return TasksetSpec(
        taskset.id,
        plain(options),
        [name for name, value in options.items() if isinstance(value, FlagText)],
        {name: str(layers.base((*at, name)).absolute()) for name in options},
    )

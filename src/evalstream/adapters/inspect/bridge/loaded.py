"""An Inspect task once it is built: its samples, solvers, scorers, models and sandbox."""

import functools
import importlib
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inspect_ai.model import ChatMessageBase, GenerateConfig, Model
from pydantic import BaseModel

from evalstream import ConfigError, SandboxSpec
from evalstream.adapters.inspect import compose, refusals
from evalstream.adapters.inspect.bridge import internals, seeding
from evalstream.adapters.inspect.bridge.context import grading
from evalstream.adapters.inspect.bridge.model import seat_api
from evalstream.adapters.inspect.catalogue import Entry
from evalstream.adapters.inspect.definition import Definition
from evalstream.system.json_values import plain

logger = logging.getLogger(__name__)
internals.install(seat_api)


class Row:
    """One sample. Its digest leaves out its position, and the random ids of its messages."""

    def __init__(self, sample: Any, position: int) -> None:
        self.sample = sample
        self.id = position if sample.id is None else sample.id

    def model_dump(self) -> dict[str, Any]:
        # A sandbox's config is a path on this machine.
        return {name: value for name, value in as_data(self.sample).items() if name != "sandbox"}


class LoadedTask:
    def __init__(self, entry: Entry, definition: Definition, args: Mapping[str, Any]) -> None:
        self.policy = Model(seat_api("agent", under_test=True), GenerateConfig())
        judge = Model(seat_api("judge"), GenerateConfig())
        self.roles = dict.fromkeys({"grader", *definition.roles}, judge)
        internals.init_task_context(self.policy, self.roles)
        with seeding.building(definition.files):
            if entry.package:
                module = entry.file.relative_to(entry.root).with_suffix("").as_posix().removesuffix("/__init__")
                self.task = getattr(importlib.import_module(module.replace("/", ".")), entry.function.name)(**args)
            else:
                [self.task] = internals.load_tasks([f"{entry.file}@{entry.name}"], dict(args))
        self.roles |= self.task.model_roles or {}
        self.plan = internals.resolve_plan(self.task, None)
        self.scorers: dict[str, Any] = {}
        for scorer in self.task.scorer or ():
            self.scorers[internals.unique_scorer_name(scorer, list(self.scorers))] = _graded_by_judge(scorer)
        self.folder = Path(internals.task_run_dir(self.task))
        if (self.task.epochs or 1) > 1:
            logger.warning("Inspect plays each sample %d times; group_size sets that here", self.task.epochs)

    def refusals(self) -> list[str]:
        task = self.task
        messages = (message for sample in task.dataset if not isinstance(sample.input, str) for message in sample.input)
        kinds = {part.type for message in messages if not isinstance(message.content, str) for part in message.content}
        return [
            *refusals.of_task(vars(task)),
            *refusals.of_config(vars(task.config)),
            *refusals.of_roles(task.model_roles or ()),
            *(f"{kind} content: only text and images can be sent" for kind in kinds & {"audio", "document", "video"}),
        ]

    def rows(self) -> Iterator[Row]:
        return (Row(sample, position) for position, sample in enumerate(self.task.dataset, 1))

    def sandbox(self, sample: Any) -> Any:
        """Inspect's spec of the sample's sandbox, or None. The task's type wins, and the sample's config."""
        own, shared = sample.sandbox, self._shared_sandbox
        return own if own and (not shared or (own.config is not None and own.type == shared.type)) else shared

    def container(self, sample: Any) -> tuple[str, SandboxSpec] | None:
        """The name and spec of our sandbox for a sample. Raises ConfigError where one container will not do."""
        if (spec := self.sandbox(sample)) is None:
            return None
        if spec.type == "local":
            return "default", SandboxSpec()
        if spec.type != "docker":
            raise ConfigError(f"sandbox type {spec.type}: only docker and local have a counterpart")
        if spec.config is None:
            return "default", SandboxSpec(image=compose.DEFAULT_IMAGE, network=False)
        given = {f"SAMPLE_METADATA_{key.upper()}": str(value) for key, value in (sample.metadata or {}).items()}
        if isinstance(spec.config, str):
            return compose.from_file(self.folder / spec.config, os.environ | given)
        services = spec.config.model_dump(by_alias=True, exclude_none=True).get("services", {})
        return compose.from_services(services, self.folder, os.environ | given)

    @functools.cached_property
    def _shared_sandbox(self) -> Any:
        known = self.task.sandbox and self.task.sandbox.type in ("docker", "local")
        return internals.resolve_task_sandbox(self.task, None) if known else self.task.sandbox


def _graded_by_judge(scorer: Any) -> Any:
    """Wrap a scorer so that its model calls go to the judge, even those to the model under test."""

    @functools.wraps(scorer)
    async def score(state: Any, target: Any) -> Any:
        token = grading.set(True)
        try:
            return await scorer(state, target)
        finally:
            grading.reset(token)

    return score


def as_data(value: Any) -> Any:
    """What JSON can hold of a value, the same in every process. Any other object becomes its type's name."""
    if isinstance(value, BaseModel):
        random_id = "id" if isinstance(value, ChatMessageBase) else None
        value = {name: item for name, item in value if item is not None and name != random_id}
    if isinstance(value, Mapping):
        return {str(name): as_data(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    try:
        return plain(value)
    except TypeError:
        return type(value).__name__

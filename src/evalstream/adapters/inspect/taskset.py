"""Presents an Inspect task as a `Taskset`: its options, tasks and seats."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from evalstream import ConfigError, Episode, EpisodeResult, SandboxSpec, Score, Taskset, corpus_metrics, example_key
from evalstream.adapters.inspect import catalogue, refusals
from evalstream.adapters.inspect.definition import Definition
from evalstream.errors import import_extra, nearest
from evalstream.loading.fingerprint import files_hash
from evalstream.system.json_values import digest
from evalstream.taskset import Role

_VERSION = 1


class Inspect(Taskset):
    """A task of Inspect or inspect_evals, run unchanged."""

    version = _VERSION
    refuses_harness = "an Inspect task is played by its own solver, and takes no harness"

    task: str
    """inspect_evals/NAME, file.py or file.py@name."""
    args: dict[str, Any] = {}
    """The task's parameters: what `inspect eval` takes with -T."""
    reward: str = ""
    """Which score is the reward: SCORER, or SCORER/KEY of a dict. By default the task's headline, else the first."""
    judge: bool | None = None
    """Whether it calls a grader, and so has a judge seat. By default, read from its code."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        entry = catalogue.find(self.task)
        signature = entry.function.args
        parameters = [parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)]
        for name in () if signature.kwarg else self.args.keys() - parameters:
            raise ConfigError(
                f"{entry.name} has no parameter {name!r}; {nearest(name, parameters)}", "env.taskset.args"
            )
        definition = Definition(entry)
        self._refuse(refusals.of_definition(definition))
        import_extra("inspect_ai", "inspect")
        from evalstream.adapters.inspect.bridge.loaded import LoadedTask

        self._loaded = LoadedTask(entry, definition, self.args)
        self._refuse(self._loaded.refusals())
        graded = definition.has_judge or bool(self._loaded.task.model_roles)
        self._has_judge = graded if self.judge is None else self.judge
        vars(self)["version"] = f"{_VERSION}, inspect {version('inspect_ai')}, {files_hash(sorted(definition.files))}"

    def active_seats(self) -> Mapping[str, Role]:
        return {"agent": "policy", "judge": "judge"} if self._has_judge else self.seats

    def tasks(self) -> Iterator[Any]:
        return self._loaded.rows()

    def key(self, task: Any) -> str | int | None:
        own: str | int | None = task.sample.id
        return own

    @example_key
    def example(self, task: Any) -> str:
        own = task.sample.id
        origin = self._loaded.task.dataset.name or self._loaded.task.name
        return digest(task.model_dump()["input"]) if own is None else f"{origin}/{own}"

    def sandboxes(self, task: Any) -> Mapping[str, SandboxSpec]:
        try:
            container = self._loaded.container(task.sample)
        except ConfigError as error:
            self._refuse([str(error)])
        return {"agent": container[1]} if container else {}

    async def run(self, task: Any, episode: Episode) -> Score:
        from evalstream.adapters.inspect.bridge.sample import play
        from evalstream.adapters.inspect.bridge.scores import episode_score

        played = await play(self._loaded, task, episode, self._has_judge)
        return episode_score(self._loaded, task, played, self.reward)

    @corpus_metrics
    def own_metrics(self, episodes: list[EpisodeResult]) -> dict[str, float]:
        from evalstream.adapters.inspect.bridge.scores import task_metrics

        return task_metrics(self._loaded, episodes)

    def _refuse(self, reasons: list[str]) -> None:
        if reasons:
            lines = "".join(f"\n  {reason}" for reason in reasons)
            raise ConfigError(f"{self.task} cannot be run here as Inspect would run it:{lines}", catalogue.TASK_KEY)

"""Presents a verifiers taskset as a `Taskset`: its options, tasks and seats."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast

from evalstream import Episode, SandboxSpec, Score, Taskset
from evalstream.errors import import_extra
from evalstream.taskset import Role

_VERSION = 1


class Row:
    """Wraps a verifiers task. Its digest leaves out the task's position, which verifiers' own hash includes."""

    def __init__(self, task: Any) -> None:
        self.task = task

    @property
    def id(self) -> str | None:
        """This, `name` and `key` are what `[select]` matches."""
        return cast("str | None", self.task.data.id)

    @property
    def name(self) -> str | None:
        return cast("str | None", self.task.data.name)

    @property
    def key(self) -> str:
        return cast(str, self.task.key)

    def model_dump(self) -> dict[str, Any]:
        data = self.task.data.model_dump(mode="json", exclude_none=True, exclude={"idx"})
        return {"type": type(self.task).__name__, "data": data}

    def __deepcopy__(self, memo: object) -> "Row":
        return self  # rollouts share a task under verifiers too, and it may hold what cannot be copied


class Verifiers(Taskset):
    """An installed verifiers taskset, run unchanged."""

    version = _VERSION
    refuses_harness = "a verifiers taskset is played by a harness of verifiers; choose that with --env.taskset.harness"

    name: str
    """Its id, as vf-eval takes it."""
    options: dict[str, Any] = {}
    """Its own options: what vf-eval takes under env.taskset."""
    harness: str = ""
    """The verifiers harness of the agents under test, such as null or bash. By default, the one vf-eval would use."""
    env: dict[str, Any] = {}
    """The rest of what vf-eval takes under env, such as id or agent.max_turns."""
    judge: bool | None = None
    """Whether it calls a judge, and so has a judge seat. By default, read from its options and its code."""

    _fields: ClassVar[Mapping[str, Any]] = {}
    """The package's options that are offered directly as `env.taskset.*` keys, with their defaults."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        import_extra("verifiers", "verifiers")
        from evalstream.adapters.verifiers.bridge.package import Package

        given = {name: getattr(self, name) for name in self._fields if name in options}
        self._package = Package(self.name, self.options | given, self.harness, self.env, self.judge)
        vars(self)["version"] = f"{_VERSION}, {self._package.fingerprint()}"

    def active_seats(self) -> Mapping[str, Role]:
        return self._package.seats

    def tasks(self) -> Iterator[Row]:
        return map(Row, self._package.env.taskset)

    def key(self, task: Row) -> str | None:
        return self._package.durable_key(task.task)

    def sandboxes(self, task: Row) -> Mapping[str, SandboxSpec]:
        return self._package.sandboxes(task.task)

    async def run(self, task: Row, episode: Episode) -> Score:
        from evalstream.adapters.verifiers.bridge.rollout import play

        return await play(self._package, task.task, episode)


def class_for(name: str) -> type[Taskset]:
    """The class for `eval NAME`, on which the taskset's own options are `env.taskset.*` keys."""
    import_extra("verifiers", "verifiers")
    from evalstream.adapters.verifiers.bridge.settings import own_options

    taken = {*dir(Verifiers), *Verifiers.__annotations__}
    fields = {key: field for key, field in own_options(name).items() if key not in taken}
    defaults = {key: default for key, (_, default) in fields.items()}
    hints = {key: hint for key, (hint, _) in fields.items()}
    body = {"__doc__": f"The verifiers taskset {name}.", "__annotations__": hints, "__module__": __name__}
    return type("Verifiers", (Verifiers,), {**body, **defaults, "name": name, "_fields": defaults})

"""What an environment's author subclasses."""

import copy
import functools
import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, dataclass_transform

from evalstream.episode import Episode
from evalstream.messages import Reply
from evalstream.sandbox import SandboxSpec
from evalstream.score import Score

Role = Literal["policy", "opponent", "judge"]

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])
OPERATIONAL = "operational"
Operational = Annotated[T, OPERATIONAL]
"""Marks an option that a resume may change, such as which tasks are chosen. `Path` options always may."""


class Chain:
    """Tasks that are played in order, each seeing how the earlier ones went. A chain counts as one example."""

    def __init__(self, tasks: Iterable[Any]) -> None:
        self.tasks = list(tasks)


@dataclass_transform(kw_only_default=True)
class Taskset(ABC):
    """A set of tasks and the rules for playing one. Annotated attributes are its `env.taskset.*` options."""

    seats: ClassVar[Mapping[str, Role]] = {"agent": "policy"}
    """Who speaks in an episode. Each name is a config table, such as `env.judge`."""
    reward_range: ClassVar[tuple[float, float]] = (0.0, 1.0)
    """The worst and the best reward, for the bounds on an unfinished run's mean. (0, 0) means no score at all."""
    version: ClassVar[int | str | None] = None
    """Used in place of the hash of the code when set: a resume is then refused only if this changes."""
    needs_harness: ClassVar[bool] = False
    """It gives the model no tools of its own, so a config that names no harness is refused and not scored 0."""
    refuses_harness: ClassVar[str] = ""
    """Set it where a harness would have no effect: a config that names one is refused with this message."""

    def __init__(self, **options: Any) -> None:
        known = option_types(type(self))
        for name in options.keys() - known.keys():
            raise TypeError(f"{type(self).__name__} has no option {name!r}")
        for name in known:
            if name not in options and not hasattr(type(self), name):
                raise TypeError(f"{type(self).__name__} needs the option {name!r}")
            setattr(self, name, options[name] if name in options else copy.copy(getattr(type(self), name)))

    @abstractmethod
    def tasks(self) -> Iterable[Any]:
        """Yield dicts, dataclasses or structs, or `Chain`s of them: the same ones in every process."""

    @abstractmethod
    async def run(self, task: Any, episode: Episode) -> bool | float | Score:
        """Play one episode. Given the same replies, it must make the same requests."""

    def key(self, task: Any) -> str | int | None:
        """A name that stays the same when the task is corrected. By default, a hash of the whole task."""
        return None

    def tags(self, task: Any) -> Mapping[str, Any] | Iterable[str]:
        """Groups that get a score of their own, such as `{"subject": "algebra"}`."""
        return ()

    def sandboxes(self, task: Any) -> Mapping[str, SandboxSpec]:
        """What the task needs of each seat's sandbox. A run that cannot give it is refused before any model call."""
        return {}

    async def solve(self, task: Any, episode: Episode) -> str | Reply | None:
        """The reference solution, which the `oracle` harness plays in place of each `say`. Returns its answer.

        A whole `Reply`, which may hold tool calls, answers `Episode.complete` too.
        """
        raise NotImplementedError

    def active_seats(self) -> Mapping[str, Role]:
        """The seats in use. Override it where they depend on an option."""
        return self.seats


def example_key(method: Method) -> Method:
    """Marks a taskset's method that, given a task, names the example that it was made from, or returns None.

    `compare` pairs tasks by it. It is needed only where options, such as a prompt template, are built into the tasks.
    """
    vars(method)["_evalstream_mark"] = example_key
    return method


def corpus_metrics(method: Method) -> Method:
    """Marks a taskset's method that takes the scored episodes and returns figures by name, such as F1 or BLEU.

    It gets a list of `EpisodeResult`s without their transcripts. The figures appear under the summary's `metrics`.
    """
    vars(method)["_evalstream_mark"] = corpus_metrics
    return method


def marked_methods(taskset: Taskset, mark: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The methods that the decorator `mark` was put on, the subclass's first. An override keeps the mark."""
    names = (
        name
        for kind in type(taskset).__mro__
        for name, value in vars(kind).items()
        if inspect.isfunction(value) and vars(value).get("_evalstream_mark") is mark
    )
    return [getattr(taskset, name) for name in dict.fromkeys(names)]


@functools.lru_cache
def option_types(kind: type) -> Mapping[str, Any]:
    """The options of a taskset, harness or runtime class, each with its annotation, base classes first."""
    # A taskset may annotate `version` or `seats` again without ClassVar, and that does not make them options.
    reserved = inspect.get_annotations(Taskset) if issubclass(kind, Taskset) else {}
    return {
        name: hint
        for name, hint in typing.get_type_hints(kind, include_extras=True).items()
        if not name.startswith("_") and name not in reserved and ClassVar not in (hint, typing.get_origin(hint))
    }

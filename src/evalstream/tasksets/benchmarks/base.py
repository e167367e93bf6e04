"""What the published benchmarks share: finding their data, showing their examples, and asking one question."""

import hashlib
import itertools
import json
import statistics
import tomllib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from evalstream import ConfigError, Episode, Operational, Score, Taskset, example_key
from evalstream.data import Row, download, read_file, read_hub

if TYPE_CHECKING:
    from evalstream import EpisodeResult

Task = dict[str, Any]
"""`id`, `question`, and whatever else grades it. It may have `tags` by name, and `examples`."""
Example = tuple[str, str]
"""A question, and the reply to show for it."""


class Benchmark(Taskset):
    path: Path | None = None
    """A local copy in the publisher's layout, read in place of the download."""

    @abstractmethod
    def read(self) -> Iterable[Task]:
        """The tasks, in the publisher's order."""

    def tasks(self) -> Iterator[Task]:
        """The values of the first tag take turns, so that a small `-n` samples every subject."""
        groups: dict[str, list[Task]] = {}
        for task in self.read():
            groups.setdefault(next(iter(task.get("tags", {}).values()), ""), []).append(task)
        return (task for turn in itertools.zip_longest(*groups.values()) for task in turn if task)

    def key(self, task: Task) -> str:
        return str(task["id"])

    @example_key
    def _example_of(self, task: Task) -> str:
        return self.key(task)

    def tags(self, task: Task) -> list[str]:
        return [f"{name}={value}" for name, value in task.get("tags", {}).items()]

    async def ask(self, task: Task, episode: Episode, instruction: str = "") -> str:
        """The reply to the task's question. Its examples are shown as earlier turns."""
        chat = episode.chat()
        for question, reply in task.get("examples", ()):
            chat.messages.append({"role": "user", "content": _instructed(question, instruction)})
            chat.messages.append({"role": "assistant", "content": reply})
        return await chat.say(_instructed(task["question"], instruction))

    @abstractmethod
    async def run(self, task: Task, episode: Episode) -> Score: ...


class HubBenchmark(Benchmark):
    hub: ClassVar[str]

    path: Path | None = None
    """A local file with the hub data set's columns, read in place of it."""
    revision: Operational[str]

    def rows(self, path: Path | None, split: str, subset: str | None = None) -> Iterator[Row]:
        return read_file(path) if path else read_hub(self.hub, split, subset=subset, revision=self.revision)


def published_file(benchmark: str, name: str, copy: Path | None) -> Path:
    """One of the benchmark's files in downloads.toml. `copy` is a local folder of them, or the only one."""
    pinned = _pinned(benchmark)
    if copy:
        if not copy.is_dir() and len(pinned["files"]) == 1:
            return copy
        if not (copy / name).is_file():
            raise ConfigError(
                f"{copy} should be a folder that holds {name}, as {pinned['url']} does", "env.taskset.path"
            )
        return copy / name
    try:
        return download(f"{pinned['url']}/{name}", pinned["files"][name])
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo use a copy that you have, set env.taskset.path.") from None


def chosen_subsets(benchmark: str, pattern: str, wanted: Sequence[str]) -> list[str]:
    """The `wanted` subsets, or all. A subset is what the * of `pattern` stands for in the benchmark's file names."""
    start, _, end = pattern.partition("*")
    files = (name for name in _pinned(benchmark)["files"] if name.startswith(start) and name.endswith(end))
    known = [name.removeprefix(start).removesuffix(end) for name in files]
    for name in wanted:
        if name not in known:
            raise ConfigError(f"there is no subset {name!r}, only {', '.join(known)}", "env.taskset.subsets")
    return [name for name in known if not wanted or name in wanted]


def first_examples(count: int, read: Callable[[], Iterable[Example]], of: str) -> list[Example]:
    """The first `count` examples. None is read for a count of 0."""
    examples = list(read()) if count else []
    if not 0 <= count <= len(examples):
        raise ConfigError(f"should be from 0 to the {len(examples)} examples of {of}", "env.taskset.few_shot")
    return examples[:count]


def with_examples(task: Task, examples: Iterable[Example]) -> Task:
    """An example that is this very task would give its answer away, and is left out."""
    shown = [list(example) for example in examples if example[0] != task["question"]]
    return task | {"examples": shown} if shown else task


def short_hash(*texts: Any) -> str:
    """An id for a task that its publisher gave none."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]


def rewards_by_tag(episodes: Iterable["EpisodeResult"], name: str) -> dict[str, list[float]]:
    rewards: dict[str, list[float]] = {}
    for episode in episodes:
        for tag in episode.tags:
            if tag.startswith(f"{name}="):
                rewards.setdefault(tag.removeprefix(f"{name}="), []).append(episode.reward or 0.0)
    return rewards


def mean_of_means(groups: Iterable[Iterable[float]]) -> float:
    return statistics.fmean(map(statistics.fmean, groups))


def _instructed(question: str, instruction: str) -> str:
    return f"{question}\n\n{instruction}" if instruction else question


def _pinned(benchmark: str) -> dict[str, Any]:
    return dict(tomllib.loads(Path(__file__).with_name("downloads.toml").read_text("utf-8"))[benchmark])

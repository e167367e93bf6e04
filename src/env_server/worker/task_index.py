"""A taskset's tasks: naming them, choosing among them, and finding one again."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from env_server.worker.selection import Example, select
from evalstream.corrections import before_correction
from evalstream.errors import ConfigError, EpisodeError
from evalstream.store.plan import PlannedTask
from evalstream.system.json_values import digest, scrub
from evalstream.taskset import Chain, Taskset, example_key, marked_methods
from evalstream.wire.selection import Selection

_LONGEST_KEY = 100


class UnknownTask(EpisodeError):
    pass


class TaskIndex:
    """Tasks by key and digest. It reads `tasks()` lazily, so a few examples of a huge or endless set cost little."""

    def __init__(self, taskset: Taskset) -> None:
        self._taskset = taskset
        self._example_key = next(iter(marked_methods(taskset, example_key)), None)
        self._known: dict[tuple[str, str], Any] = {}
        self._unread: Iterator[Example] = iter(())
        self._may_reread = True
        """Whether a task that is not found starts a new pass. One is enough, however many tasks are gone."""
        self._reading = threading.Lock()
        self._earlier: TaskIndex | None = None

    def allow_rereading(self) -> None:
        self._may_reread, self._earlier = True, None

    def choose(
        self,
        count: int,
        shuffle_seed: int | None,
        selection: Selection | None = None,
        warn: Callable[[str], None] = lambda warning: None,
    ) -> list[PlannedTask]:
        """Choose `count` examples, or all if it is negative. It reads afresh, as the data may have changed."""
        with self._reading:
            chosen = select(self._examples(), count, shuffle_seed, selection or Selection(), warn)
            for example in chosen:
                self._remember(example)
        return [planned for example in chosen for planned, _ in example]

    def choose_earlier(self, count: int, shuffle_seed: int | None, selection: Selection | None) -> list[PlannedTask]:
        """After `choose`: what it gave before a correction to the taskset, or nothing if that changed no task."""
        with contextlib.suppress(ConfigError):  # this data could not be run then
            if earlier := self._before_correction():
                return earlier.choose(count, shuffle_seed, selection)
        return []

    def _before_correction(self) -> "TaskIndex | None":
        for method in marked_methods(self._taskset, before_correction):
            if self._earlier is None and (taskset := method()):
                self._earlier = TaskIndex(taskset)
        return self._earlier

    def has(self, key: str, task_digest: str) -> bool:
        return (key, task_digest) in self._known

    def find(self, key: str, task_digest: str) -> Any:
        if not self.has(key, task_digest):
            with self._reading:
                if not self._read_until(key, task_digest) and self._may_reread:
                    self._unread, self._may_reread = self._examples(), False
                if not self._read_until(key, task_digest) and (earlier := self._before_correction()):
                    with contextlib.suppress(ConfigError):
                        self._known[key, task_digest] = earlier.find(key, task_digest)
                if not self.has(key, task_digest):
                    raise UnknownTask(
                        f"tasks() no longer yields task {key} as it was planned. Either its data changed "
                        "during the run, or it does not yield the same tasks in every process."
                    )
        return self._known[key, task_digest]

    def _read_until(self, key: str, task_digest: str) -> bool:
        while not self.has(key, task_digest):
            try:
                example = next(self._unread, None)
            except BaseException:
                self.allow_rereading()  # this pass is broken off, and says nothing of the tasks after it
                raise
            if example is None:
                return False
            self._remember(example)
        return True

    def _remember(self, example: Example) -> None:
        for planned, task in example:
            self._known[planned.key, planned.digest] = task

    def _examples(self) -> Iterator[Example]:
        uses: Counter[str] = Counter()
        for item in self._taskset.tasks():
            example: Example = []
            for task in item.tasks if isinstance(item, Chain) else [item]:
                key, task_digest = self._identify(task)
                if example:
                    before = example[-1][0]
                    key, task_digest = digest([before.key, key]), digest([before.digest, task_digest])
                while key in uses:
                    uses[key] += 1
                    key = f"{key}~{uses[key]}"
                uses[key] = 1
                chain = (example[0][0].key if example else key) if isinstance(item, Chain) else None
                origin = self._origin(task, example[-1][0] if example else None)
                example.append((PlannedTask(key, task_digest, chain, self._tags(task), origin), task))
            if example:
                yield example

    def _identify(self, task: Any) -> tuple[str, str]:
        try:
            task_digest = digest(task)
        except TypeError as error:
            raise ConfigError(f"a task must be data that JSON can hold ({error}): {task!r:.200}") from None
        if (own := self._taskset.key(task)) is None:
            return task_digest, task_digest
        key = str(own)
        return (key if 0 < len(key) <= _LONGEST_KEY and key.isprintable() else digest(key)), task_digest

    def _origin(self, task: Any, link_before: PlannedTask | None) -> str | None:
        if self._example_key is None or (name := self._example_key(task)) is None:
            return None
        return digest([link_before and (link_before.example or link_before.key), str(name)])

    def _tags(self, task: Any) -> tuple[str, ...]:
        if not (tags := self._taskset.tags(task)):
            return ()
        if isinstance(tags, Mapping):
            tags = [f"{name}={value}" for name, value in tags.items()]
        return tuple(dict.fromkeys(scrub(str(tag)) for tag in ([tags] if isinstance(tags, str) else tags)))

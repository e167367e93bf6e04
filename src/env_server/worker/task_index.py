"""A taskset's tasks: naming them, choosing among them, and finding one again."""

import contextlib
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from env_server.worker.selection import Example, select
from env_server.worker.task_store import BATCH_TASKS, TaskStore
from evalstream.corrections import before_correction
from evalstream.errors import ConfigError, EpisodeError
from evalstream.store.plan import PlannedTask
from evalstream.system.json_values import canonical, digest, digest_of_json, digests_of_json, scrub
from evalstream.taskset import Chain, Taskset, example_key, marked_methods
from evalstream.tasksets.outlined import OutlinedTasks
from evalstream.wire.selection import Selection

_LONGEST_KEY = 100


class UnknownTask(EpisodeError):
    pass


class TaskIndex:
    """Tasks by key and digest. It reads `tasks()` lazily, so a few examples of a huge or endless set cost little."""

    def __init__(self, taskset: Taskset) -> None:
        self._taskset = taskset
        self._example_key = next(iter(marked_methods(taskset, example_key)), None)
        self._known = TaskStore()
        """By digest and key, joined."""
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
        chosen: list[PlannedTask] = []
        for _ in self.choose_lazily(count, shuffle_seed, selection, warn, chosen.extend):
            pass
        return chosen

    def choose_lazily(
        self,
        count: int,
        shuffle_seed: int | None,
        selection: Selection | None,
        warn: Callable[[str], None],
        take: Callable[[Sequence[PlannedTask]], None],
    ) -> Generator[tuple[str, Any], None, None]:
        """The same, but tasks go to `take` as they are read. Nothing else can read tasks until this is closed.

        It yields the key and contents of each task that may need other sandboxes than those before it.
        """
        with self._reading:
            items, selection, is_first = self._taskset.tasks(), selection or Selection(), self._known.is_empty
            if isinstance(items, OutlinedTasks) and is_first and shuffle_seed is None and selection == Selection():
                yield from self._choose_outlined(items, count, take)
                return
            keep = self._known.add if is_first else self._known.renew
            for example in select(self._examples(items), count, shuffle_seed, selection, warn):
                for planned, task, size in example:
                    keep(planned.digest + planned.key, task, size)
                    take((planned,))
                    yield planned.key, task

    def _choose_outlined(
        self, tasks: OutlinedTasks, count: int, take: Callable[[Sequence[PlannedTask]], None]
    ) -> Iterator[tuple[str, Any]]:
        """Plan the first `count` as `_examples` would, without building them."""
        outlines = itertools.islice(tasks.outlines, None if count < 0 else min(count, sys.maxsize))
        unique = _UniqueKeys()
        while batch := list(itertools.islice(outlines, BATCH_TASKS)):
            keys, names, contents = zip(*batch, strict=True)
            keys, digests = unique.many(keys), digests_of_json(contents)
            examples = digests_of_json(map(str.encode, names))
            planned = list(map(PlannedTask, keys, digests, itertools.repeat(None), itertools.repeat(()), examples))
            if self._known.is_empty:
                yield planned[0].key, tasks.build(*batch[0])
            self._known.add_outlines(list(map(operator.add, digests, keys)), batch, tasks.build)
            take(planned)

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
        return task_digest + key in self._known

    def find(self, key: str, task_digest: str) -> Any:
        if not self.has(key, task_digest):
            with self._reading:
                if not self._read_until(key, task_digest) and self._may_reread:
                    self._unread, self._may_reread = self._examples(), False
                if not self._read_until(key, task_digest) and (earlier := self._before_correction()):
                    with contextlib.suppress(ConfigError):
                        task = earlier.find(key, task_digest)
                        self._known.add(task_digest + key, task, len(canonical(task)))
                if not self.has(key, task_digest):
                    raise UnknownTask(
                        f"tasks() no longer yields task {key} as it was planned. Either its data changed "
                        "during the run, or it does not yield the same tasks in every process."
                    )
        return self._known[task_digest + key]

    def _read_until(self, key: str, task_digest: str) -> bool:
        while not self.has(key, task_digest):
            try:
                example = next(self._unread, None)
            except BaseException:
                self.allow_rereading()  # this pass is broken off, and says nothing of the tasks after it
                raise
            if example is None:
                return False
            for planned, task, size in example:
                self._known.renew(planned.digest + planned.key, task, size)
        return True

    def _examples(self, items: Iterable[Any] | None = None) -> Iterator[Example]:
        unique = _UniqueKeys()
        for item in self._taskset.tasks() if items is None else items:
            example: Example = []
            is_chain, before = isinstance(item, Chain), None
            for task in item.tasks if is_chain else (item,):
                planned, size = self._plan(task, before)
                planned.key = unique.one(planned.key)
                if is_chain:
                    planned.chain, before = before.chain if before else planned.key, planned
                example.append((planned, task, size))
            if example:
                yield example

    def _plan(self, task: Any, link_before: PlannedTask | None) -> tuple[PlannedTask, int]:
        try:
            encoded = canonical(task)
        except TypeError as error:
            raise ConfigError(f"a task must be data that JSON can hold ({error}): {task!r:.200}") from None
        task_digest = digest_of_json(encoded)
        key = task_digest if (own := self._taskset.key(task)) is None else str(own)
        if not (0 < len(key) <= _LONGEST_KEY and key.isprintable()):
            key = digest(key)
        example = None
        if link_before:
            key, task_digest = digest([link_before.key, key]), digest([link_before.digest, task_digest])
        if self._example_key is not None and (name := self._example_key(task)) is not None:
            before = f"{link_before.example or link_before.key} " if link_before else ""
            example = digest_of_json(f"{before}{name}".encode(errors="surrogatepass"))
        tags = _as_tags(given) if (given := self._taskset.tags(task)) else ()
        return PlannedTask(key, task_digest, None, tags, example), len(encoded)


class _UniqueKeys:
    """Gives a key back as it is at first, and then with ~2, ~3 and so on."""

    def __init__(self) -> None:
        self._taken: set[int] = set()  # the keys' hashes, which take less memory than they would
        self._uses: dict[str, int] = {}

    def one(self, key: str) -> str:
        while (hashed := hash(key)) in self._taken:
            self._uses[key] = self._uses.get(key, 1) + 1
            key = f"{key}~{self._uses[key]}"
        self._taken.add(hashed)
        return key

    def many(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        hashes = set(map(hash, keys))
        if len(hashes) < len(keys) or not self._taken.isdisjoint(hashes):
            return tuple(map(self.one, keys))
        self._taken |= hashes
        return keys


def _as_tags(tags: Mapping[str, Any] | Iterable[str]) -> tuple[str, ...]:
    if isinstance(tags, Mapping):
        tags = [f"{name}={value}" for name, value in tags.items()]
    return tuple(dict.fromkeys(scrub(str(tag)) for tag in ([tags] if isinstance(tags, str) else tags)))

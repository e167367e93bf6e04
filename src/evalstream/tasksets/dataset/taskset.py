"""The `dataset` taskset: choosing rows, and playing one."""

import contextlib
import copy
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evalstream import Chain, ConfigError, Episode, Reply, SandboxSpec, Score, before_correction, example_key
from evalstream.data import Row, as_text, read_file, read_hub
from evalstream.tasksets.dataset.cells import text_in
from evalstream.tasksets.dataset.choices import read_choices_as_written
from evalstream.tasksets.dataset.gold_warnings import checking_golds
from evalstream.tasksets.dataset.grading import Answered, grade
from evalstream.tasksets.dataset.images import with_images
from evalstream.tasksets.dataset.likelihood import grade_by_likelihood
from evalstream.tasksets.dataset.options import DatasetOptions
from evalstream.tasksets.dataset.shuffling import shuffled
from evalstream.tasksets.dataset.tasks import (
    Task,
    asked_in,
    build_example,
    build_task,
    has_plain_rows,
    outline_tasks,
    right_answer,
    task_from_outline,
    values_of,
    wanted_columns,
    without_system,
)
from evalstream.tasksets.graders.code import SANDBOXES
from evalstream.tasksets.graders.tool_calls import grade_tool_calls, reference_reply
from evalstream.tasksets.outlined import OutlinedTasks

_Example = tuple[list[dict[str, Any]], list[dict[str, Any]]]
"""What an example asks, and the exchange that is shown."""

log = logging.getLogger("evalstream.dataset")


class Dataset(DatasetOptions):
    """Your own questions and answers, from a file or the Hugging Face hub."""

    version = 1
    seats = {"agent": "policy", "judge": "judge"}
    _choices_as_written = False
    _has_tidied_choices = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.grader == "none":
            vars(self)["reward_range"] = 0.0, 0.0

    def active_seats(self) -> Mapping[str, Any]:
        return self.seats if self.grader == "judge" else {"agent": "policy"}

    def tasks(self) -> Iterator[Task | Chain]:
        self._check()
        rows = self._read(self.path, self.split)
        examples: dict[str, list[_Example]] = {}
        if self.few_shot_path or self.few_shot_split:
            others = self._read(self.few_shot_path, self.few_shot_split)
            wanted = others if self.few_shot_by else itertools.islice(others, self.few_shot)
            for _ in self._take_examples(wanted, self.few_shot_path, examples):
                pass
        elif self.few_shot:
            rows = self._take_examples(rows, self.path, examples)
        if self.where or self.few_shot:
            rows = self._chosen(rows)
        # A subclass may have keys, tags or sandboxes of its own.
        if type(self) is Dataset and has_plain_rows(self) and not (self.few_shot or self.chain_field is not None):
            return OutlinedTasks(outline_tasks(self, rows), task_from_outline)
        built = checking_golds(self, self._build(rows, examples))
        if self.chain_field is None:
            return (task for _, task in built)
        chains: dict[str, list[Task]] = {}
        for row, task in built:
            chains.setdefault(as_text(row[self.chain_field]).strip() or f"\0{len(chains)}", []).append(task)
        return (Chain(tasks) for tasks in chains.values())

    def key(self, task: Task) -> str:
        return task.key

    @example_key
    def _row_of_task(self, task: Task) -> str | None:
        return getattr(task, "example", None)  # a subclass may make tasks of its own

    @before_correction
    def _with_choices_as_written(self) -> "Dataset | None":
        if not self._has_tidied_choices:
            return None
        earlier = copy.copy(self)
        earlier._choices_as_written, earlier._has_tidied_choices = True, False
        return earlier

    def tags(self, task: Task) -> list[str]:
        return task.tags

    def sandboxes(self, task: Task) -> Mapping[str, SandboxSpec]:
        return SANDBOXES if self.grader == "code" else {}

    async def run(self, task: Task, episode: Episode) -> Score:
        task = self._as_shown(task, episode)
        if task["grader"] == "likelihood":
            return await grade_by_likelihood(task, self.system_prompt, self.by_length, episode)
        *opening, question = without_system(task["messages"])
        own = [text_in(message) for message in task["messages"][:1] if message["role"] == "system"]
        history: list[Any] = [*self._earlier(episode), *opening]
        system = "\n\n".join(filter(None, [self.system_prompt, *own])) or None
        if task["grader"] == "tool_call":
            messages = [*([{"role": "system", "content": system}] if system else []), *history, question]
            return await grade_tool_calls(episode, messages, task["tools"], task["calls"])
        chat = episode.chat(system=system)
        chat.messages += [*task.get("examples", ()), *history]
        reply = await chat.say(question["content"])
        score = await grade(Answered(self, task, reply, [*history, question], episode))
        return dataclasses.replace(score, info={**score.info, "reply": reply}) if self.chain_field else score

    async def solve(self, task: Task, episode: Episode) -> str | Reply:
        if task["grader"] == "tool_call":
            return reference_reply(task["tools"], task["calls"])
        gold = right_answer(self._as_shown(task, episode))
        if self.decimal == "," and task["grader"] in ("numeric", "maths") and "," not in gold:
            gold = gold.replace(".", ",")
        return f"\\boxed{{{gold}}}" if task["grader"] == "maths" else gold

    def _as_shown(self, task: Task, episode: Episode) -> Task:
        return with_images(shuffled(task, episode.seed) if self.shuffle_choices else task)

    def _earlier(self, episode: Episode) -> Iterator[dict[str, Any]]:
        links = [link for link in episode.earlier if "reply" in link.score.info]
        if self.chain_keep == "passed":
            links = [link for link in links if link.score.passed]
        for link in links if self.chain_memory is None else links[max(0, len(links) - self.chain_memory) :]:
            yield from without_system(self._as_shown(link.task, episode)["messages"])
            yield {"role": "assistant", "content": link.score.info["reply"]}

    def _read(self, path: Path | None, split: str | None) -> Iterator[Row]:
        if path is not None:
            return read_file(path, wanted_columns(self), encoding=self.encoding, names=self.columns, sheet=self.sheet)
        return read_hub(self.hub or "", split, subset=self.subset, revision=self.revision)

    def _task(self, row: Row, path: Path | None) -> Task:
        task = build_task(self, row, path, self._choices_as_written)
        if self.choices_field and task["grader"] == "multiple_choice" and not self._has_tidied_choices:
            with contextlib.suppress(ConfigError):
                self._has_tidied_choices = task["choices"] != read_choices_as_written(row, self.choices_field).texts
        return task

    def _group(self, row: Row) -> str:
        return row.text(self.few_shot_by).strip() if self.few_shot_by else ""

    def _take_examples(
        self, rows: Iterable[Row], path: Path | None, examples: dict[str, list[_Example]]
    ) -> Iterator[Row]:
        """Put the first rows of each group in `examples`, and yield the rest, before `where` applies."""
        with_more = set()
        for row in rows:
            if len(taken := examples.setdefault(group := self._group(row), [])) < self.few_shot:
                task = self._task(row, path)
                taken.append((asked_in(task), build_example(self, row, task)))
            else:
                with_more.add(group)
                yield row
        if not self.few_shot_by and (count := len(examples.get("", []))) < self.few_shot:
            raise ConfigError(f"there are only {count} rows to take examples from", "env.taskset.few_shot")
        if self.few_shot_by and not (self.few_shot_path or self.few_shot_split):
            for group in sorted(examples.keys() - with_more):
                log.warning(
                    "every row whose %s is %r is taken as an example, so none is scored", self.few_shot_by, group
                )

    def _chosen(self, rows: Iterable[Row]) -> Iterator[Row]:
        wanted = {
            column: {as_text(value).casefold() for value in (values if isinstance(values, list) else [values])}
            for column, values in self.where.items()
        }
        found = False
        for row in rows:
            if not wanted or all(
                values.intersection(map(str.casefold, values_of(row, name))) for name, values in wanted.items()
            ):
                found = True
                yield row
        if not found and wanted:
            raise ConfigError(f"no row has {self.where}", "env.taskset.where")
        if not found and self.few_shot:
            raise ConfigError("the examples use up every row, so none is left to score", "env.taskset.few_shot")

    def _build(self, rows: Iterable[Row], examples: Mapping[str, list[_Example]]) -> Iterator[tuple[Row, Task]]:
        seen: dict[tuple[str, str], str] = {}
        for row in rows:
            task = self._task(row, self.path)
            if self.id_field:
                # Chains often number their own links from 1.
                name = as_text(row[self.chain_field]) if self.chain_field else "", task.key
                if name in seen:
                    raise row.error(f"the id {task.key!r:.80} is also that of {seen[name].rpartition(', ')[2]}")
                seen[name] = row.where
            if self.few_shot:
                if len(own := examples.get(group := self._group(row), [])) < self.few_shot:
                    raise row.error(f"only {len(own)} examples have the {self.few_shot_by} {group!r}; lower few_shot")
                # An example that is this very task would give its answer away.
                asked = asked_in(task)
                if shown := [message for prompt, example in own if prompt != asked for message in example]:
                    task["examples"] = shown
            yield row, task

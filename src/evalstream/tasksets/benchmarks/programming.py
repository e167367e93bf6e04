"""HumanEval (Chen et al. 2021) and MBPP (Austin et al. 2021)."""

from collections.abc import Iterator, Mapping

from evalstream import ConfigError, Episode, Operational, SandboxSpec, Score
from evalstream.data import Row, read_file
from evalstream.tasksets.benchmarks import base
from evalstream.tasksets.benchmarks.base import Benchmark, Example, HubBenchmark, Task
from evalstream.tasksets.graders.code import SANDBOXES, grade_code, read_tests

# MBPP is published as one file, which its publisher divides by task_id.
_MBPP_EXAMPLES = range(2, 5)
_MBPP_TEST = range(11, 511)


class Programming(Benchmark):
    instruction: str = "Reply with the whole function, and the imports that it needs, in one Python code block."
    """Follows each problem."""
    cpu_seconds: int = 10
    """The CPU time that a solution and its tests may use."""

    def tasks(self) -> Iterator[Task]:
        if self.cpu_seconds < 1:
            raise ConfigError(f"should be at least 1, not {self.cpu_seconds}", "env.taskset.cpu_seconds")
        return super().tasks()

    def sandboxes(self, task: Task) -> Mapping[str, SandboxSpec]:
        return SANDBOXES

    async def run(self, task: Task, episode: Episode) -> Score:
        reply = await self.ask(task, episode, self.instruction)
        return await grade_code(episode, reply, task["tests"], self.cpu_seconds, task.get("start", ""))

    async def solve(self, task: Task, episode: Episode) -> str:
        return _fenced(task["solution"])


class HumanEval(Programming):
    """164 Python functions to write from their docstrings, tested in a sandbox."""

    version = 1

    def read(self) -> Iterator[Task]:
        for row in read_file(base.published_file("humaneval", "HumanEval.jsonl.gz", self.path), ["task_id"]):
            start = row.text("prompt")
            yield {
                "id": row.text("task_id").removeprefix("HumanEval/"),
                "question": f"Complete this function.\n\n{_fenced(start)}",
                "start": start,
                "tests": read_tests(row, f"{row.text('test')}\ncheck({row.text('entry_point')})"),
                "solution": start + row.text("canonical_solution"),
            }


class MBPP(Programming, HubBenchmark):
    """500 short Python functions to write from a sentence and three assertions, tested in a sandbox."""

    version = 1
    hub = "google-research-datasets/mbpp"

    revision: Operational[str] = "4bb6404fdc6cacfda99d4ac4205087b89d32030c"
    """A commit of the hub data set."""
    few_shot: int = 0
    """How many of the publisher's examples, tasks 2 to 4, precede each problem."""

    def read(self) -> Iterator[Task]:
        examples = base.first_examples(self.few_shot, self._examples, "MBPP")
        for task in self._split("test", _MBPP_TEST):
            yield base.with_examples(task, examples)

    def _examples(self) -> Iterator[Example]:
        return ((task["question"], _fenced(task["solution"])) for task in self._split("prompt", _MBPP_EXAMPLES))

    def _split(self, split: str, ids: range) -> list[Task]:
        wanted = set(map(str, ids))
        tasks = [self._task(row) for row in self.rows(self.path, split, "full") if row.text("task_id") in wanted]
        if not tasks:
            raise ConfigError(f"no row has a task_id from {ids[0]} to {ids[-1]}, the {split} split", "env.taskset.path")
        return tasks

    def _task(self, row: Row) -> Task:
        assertions = read_tests(row, row["test_list"])
        return {
            "id": row.text("task_id"),
            "question": f"{row.text('text')} It must pass these tests:\n\n{_fenced(str(assertions))}",
            "tests": f"{row.fields.get('test_setup_code') or ''}\n{assertions}",
            "solution": row.text("code").replace("\r\n", "\n"),
        }


def _fenced(code: str) -> str:
    return f"```python\n{code.strip()}\n```"

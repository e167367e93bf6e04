"""The Berkeley Function Calling Leaderboard (Patil et al. 2025), version 4."""

import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evalstream import Episode, Operational, Reply, Score, corpus_metrics
from evalstream.data import Row, read_file
from evalstream.tasksets.benchmarks import base
from evalstream.tasksets.benchmarks.base import Benchmark, Task
from evalstream.tasksets.graders.tool_calls import grade_tool_calls, read_calls, read_tools, reference_reply

if TYPE_CHECKING:
    from evalstream import EpisodeResult

_CALLING = ("simple_python", "multiple", "parallel", "parallel_multiple")
_LIVE_CALLING = ("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple")


class BFCL(Benchmark):
    """3,475 requests to answer with the right tool calls, or with none: BFCL's single-turn Python categories."""

    version = 1

    subsets: Operational[list[str]] = []
    """Which categories to run, such as ["simple_python", "irrelevance"]. Default: all ten."""

    def read(self) -> Iterator[Task]:
        for category in base.chosen_subsets("bfcl", "BFCL_v4_*.json", self.subsets):
            name, wants_calls = f"BFCL_v4_{category}.json", "irrelevance" not in category
            answers = {row.text("id"): row for row in self._rows(f"possible_answer/{name}")} if wants_calls else {}
            for row in self._rows(name):
                key, tools = row.text("id"), read_tools(row, "function")
                if wants_calls and key not in answers:
                    raise row.error(f"possible_answer/{name} has no answer with the id {key!r}")
                if not (isinstance(row["question"], list) and len(row["question"]) == 1):
                    raise row.error("the column 'question' should hold a list of one turn, itself a list of messages")
                calls = read_calls(answers[key], "ground_truth", tools) if wants_calls else []
                task = {"id": key, "messages": row["question"][0], "tools": tools, "calls": calls}
                yield task | {"tags": {"category": category}}

    async def run(self, task: Task, episode: Episode) -> Score:
        return await grade_tool_calls(episode, task["messages"], task["tools"], task["calls"])

    async def solve(self, task: Task, episode: Episode) -> Reply:
        return reference_reply(task["tools"], task["calls"])

    @corpus_metrics
    def _averages(self, episodes: list["EpisodeResult"]) -> dict[str, float]:
        """As on the leaderboard, the expert-written categories weigh equally, and the live ones by their size."""
        rewards, figures = base.rewards_by_tag(episodes, "category"), {}
        if rewards.keys() >= set(_CALLING):
            figures["non_live_ast"] = base.mean_of_means(rewards[name] for name in _CALLING)
        if rewards.keys() >= set(_LIVE_CALLING):
            figures["live_ast"] = statistics.fmean(reward for name in _LIVE_CALLING for reward in rewards[name])
        return figures

    def _rows(self, name: str) -> Iterator[Row]:
        return read_file(base.published_file("bfcl", name, self.path), ["id"])

"""IFEval (Zhou et al. 2023)."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from evalstream import ConfigError, Episode, Operational, Score, corpus_metrics
from evalstream.tasksets.benchmarks.base import HubBenchmark, Task
from evalstream.tasksets.benchmarks.ifeval_checks import CHECKS, follows, loose_readings

if TYPE_CHECKING:
    from evalstream import EpisodeResult


class IFEval(HubBenchmark):
    """541 prompts with instructions that a program can check, such as "use no commas"."""

    version = 1
    hub = "google/IFEval"

    revision: Operational[str] = "966cd89545d6b6acfd7638bc708b98261ca58e84"
    """A commit of the hub data set."""

    def read(self) -> Iterator[Task]:
        if find_spec("langdetect") is None:
            raise ConfigError("langdetect is not installed; it comes with the `ifeval` extra of evalstream")
        for row in self.rows(self.path, "train"):
            try:
                # On the hub, each instruction has the arguments of all kinds, with null for those of the others.
                instructions: list[Any] = [
                    [kind, {name: value for name, value in arguments.items() if value is not None}]
                    for kind, arguments in zip(row["instruction_id_list"], row["kwargs"], strict=True)
                ]
                for kind, arguments in instructions:
                    CHECKS[kind]("", **arguments)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise row.error(f"its instructions cannot be checked: {type(error).__name__}: {error}") from None
            if not instructions:
                raise row.error("it has no instructions")
            yield {"id": row.text("key"), "question": row.text("prompt"), "instructions": instructions}

    def tags(self, task: Task) -> list[str]:
        return sorted({f"instruction={kind.partition(':')[0]}" for kind, _ in task["instructions"]})

    async def run(self, task: Task, episode: Episode) -> Score:
        return score_reply(await self.ask(task, episode), task)

    @corpus_metrics
    def _by_instruction(self, episodes: list["EpisodeResult"]) -> dict[str, float]:
        def total(name: str) -> int:
            return sum(episode.info.get(name, 0) for episode in episodes)

        given = total("instructions")
        return {f"instruction_{way}": total(way) / given for way in ("strict", "loose")} if given else {}


def score_reply(reply: str, task: Task) -> Score:
    """The reward is the paper's prompt-level strict accuracy."""
    instructions, readings = task["instructions"], loose_readings(reply)
    broken = [one for one in instructions if not follows(reply, *one)]
    loosely_broken = [one for one in broken if not any(follows(text, *one) for text in readings)]
    given = len(instructions)
    return Score(
        float(not broken),
        metrics={"prompt_strict": float(not broken), "prompt_loose": float(not loosely_broken)},
        info={"instructions": given, "strict": given - len(broken), "loose": given - len(loosely_broken)},
        gold=", ".join(kind for kind, _ in instructions),
        reason=f"it breaks {', '.join(kind for kind, _ in broken)}" if broken else "it follows every instruction",
    )

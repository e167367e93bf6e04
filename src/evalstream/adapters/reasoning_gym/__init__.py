"""The task families of the reasoning-gym package."""

import dataclasses
import functools
import pickle
import random
from collections.abc import Iterator
from typing import Any

from evalstream import ConfigError, Episode, Operational, Score, Taskset
from evalstream.errors import import_extra, nearest
from evalstream.graders.answers import boxed, labelled
from evalstream.graders.checker import CutOff, check

_SCORE = "evalstream.adapters.reasoning_gym.scoring:score"
_CHECK_SECONDS = 10.0


class Puzzle(dict[str, Any]):
    """One task. Its items make up its digest, and `entry` stays outside it."""

    entry: bytes
    """reasoning-gym's entry for its scorer. It is pickled, because JSON would turn tuples into lists."""


class ReasoningGym(Taskset):
    """About a hundred families of generated puzzles, each scored by its own checker. Extra: reasoning-gym."""

    version = 1

    families: Operational[list[str]] = []
    """The families to draw from, such as ["countdown", "leg_counting"]. Default: all."""
    size: Operational[int] = 20
    """How many tasks each family gives. The families take turns."""
    seed: int = 0
    """reasoning-gym's own seed. It adds each task's index to it, so near seeds share tasks."""
    settings: dict[str, dict[str, Any]] = {}
    """Each family's own settings, such as {leg_counting = {max_animals = 4}}."""
    partial_credit: bool = False
    """Reward a wrong answer with what its scorer gives. Either way, that is the metric `partial_credit`."""
    instruction: str = "Think step by step, then give only the final answer between <answer> and </answer>."
    """Follows each question."""

    def tasks(self) -> Iterator[Puzzle]:
        known = dict(import_extra("reasoning_gym.factory", "reasoning-gym").DATASETS)
        known.pop("composite", None)  # a mix of the others
        for option, names in (("families", self.families), ("settings", self.settings)):
            for name in set(names) - set(known):
                raise ConfigError(f"there is no family {name!r}; {nearest(name, known)}", f"env.taskset.{option}")
        generator = functools.cache(lambda family: self._generator(family, *known[family]))
        for family in self.settings:  # faults are found now, even if -n never reaches that family
            generator(family)
        for index in range(self.size):
            for family in dict.fromkeys(self.families or sorted(known)):
                random.seed(self.seed + index)  # list_functions draws from the shared generator as well as its own
                entry = generator(family)[index]
                puzzle = Puzzle(family=family, question=entry["question"], answer=str(entry["answer"]))
                puzzle.entry = pickle.dumps(entry)
                yield puzzle

    def tags(self, task: Puzzle) -> dict[str, str]:
        return {"family": task["family"]}

    async def run(self, task: Puzzle, episode: Episode) -> Score:
        reply = (await episode.chat().say(f"{task['question'].rstrip()}\n\n{self.instruction}".strip())).strip()
        *before, last = reply.rsplit("<answer>", 1)
        marked = last.partition("</answer>")[0].strip() if before else boxed(reply) or labelled(reply)
        family, answer, info = task["family"], marked or reply, {}
        with episode.phase("scoring"):
            try:
                arguments = family, self.settings.get(family, {}), task.entry.hex(), answer
                credit = await check(_SCORE, *arguments, seconds=_CHECK_SECONDS) if answer else 0.0
            except CutOff:
                credit, info = 0.0, {"checker": "cut off"}
        right = credit >= 1
        return Score(
            credit if self.partial_credit else float(right),
            metrics={"partial_credit": credit},
            answer=answer if marked or right else None,
            unparsed=not marked and not right,
            info=info,
            gold=None if task["answer"] == "None" else task["answer"],  # some puzzles have many solutions
            reason="its checker ran out of time" if info else f"the checker of {family} gives {credit:.3g}",
        )

    async def solve(self, task: Puzzle, episode: Episode) -> str:
        return f"<answer>{task['answer']}</answer>"

    def _generator(self, family: str, kind: Any, config: Any) -> Any:
        settings = self.settings.get(family, {})
        valid = {field.name for field in dataclasses.fields(config)} - {"seed", "size"}
        for name in settings.keys() - valid:
            raise ConfigError(f"{family} has no setting {name!r}; {nearest(name, valid)}", "env.taskset.settings")
        try:
            return kind(config=config(seed=self.seed, size=self.size, **settings))
        except (AssertionError, TypeError, ValueError) as error:
            raise ConfigError(f"{family} refuses its settings: {error}", "env.taskset.settings") from None

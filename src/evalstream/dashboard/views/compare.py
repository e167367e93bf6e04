"""Two runs, or two steps of one, side by side. The statistics are those of `evalstream compare`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from evalstream.dashboard.state.open_runs import OpenRun, tally_stamp
from evalstream.dashboard.state.run_directory import NotFound
from evalstream.dashboard.views.overview import heading
from evalstream.dashboard.views.table import page_of
from evalstream.results.comparison import Flip, compare_settings, compare_sources, pair_sources
from evalstream.results.tally import SourceTally

_PAGE = 100


class FlipPages(Struct):
    """Which page of one source's tasks to list in each direction. Other sources list their first."""

    source: str | None = None
    worse: int = 1
    better: int = 1


def compare(a: OpenRun, a_step: int | None, b: OpenRun, b_step: int | None, pages: FlipPages) -> dict[str, Any]:
    a_step, b_step = _step(a, a_step), _step(b, b_step)
    left, right = a.index.tally.at_step(a_step), b.index.tally.at_step(b_step)
    pairs = pair_sources(left, right)
    sources = []
    for first, second in pairs:
        key = "compare", first, a_step, b.id, second, b_step
        stamp = tally_stamp(left[first]), tally_stamp(right[second])
        found = a.figures.get(key, stamp, partial(compare_sources, left[first], right[second]))
        worse = [flip for flip in found.flips if flip.b < flip.a]
        better = [flip for flip in reversed(found.flips) if flip.b > flip.a]
        settings = compare_settings(a.index.tally, first, b.index.tally, second)
        asked = pages if pages.source == first else FlipPages()
        describe = partial(_flip, a, (first, a_step), right[second])
        sources.append(
            msgspec.structs.asdict(found)
            | {
                "names": [first, second],
                "notes": [*found.notes, *settings.notes],
                "flips": {
                    "worse": _page(worse, asked.worse, describe),
                    "better": _page(better, asked.better, describe),
                },
                "config": [[key, *map(_as_text, values)] for key, values in settings.config.items()],
            }
        )
    return {
        "a": heading(a) | {"step": a_step, "unpaired": [name for name in left if name not in dict(pairs)]},
        "b": heading(b) | {"step": b_step, "unpaired": [name for name in right if name not in dict(pairs).values()]},
        "sources": sources,
    }


def _step(run: OpenRun, step: int | None) -> int | None:
    """The step to compare: the chosen one, else the latest step that owes nothing, or else the latest."""
    steps = run.index.tally.steps
    if step is not None and step not in steps:
        raise NotFound(f"{run.id} has no results at step {step}.")
    complete = [at for at in steps if not any(source.owed for source in run.index.tally.at_step(at).values())]
    return max(complete or steps, default=None) if step is None else step


def _page(flips: list[Flip], page: int, describe: Callable[[Flip], dict[str, Any]]) -> dict[str, Any]:
    shown, position = page_of(flips, page, _PAGE)
    return position | {"tasks": list(map(describe, shown))}


def _flip(run: OpenRun, in_a: tuple[str, int | None], b: SourceTally, flip: Flip) -> dict[str, Any]:
    """Each side opens the rollout that shows the change best: the winner's highest, and the loser's lowest."""
    task_b, sign = flip.task_b or flip.task, 1 if flip.b > flip.a else -1
    rollouts = _highest(run.source_tally(*in_a), flip.task, -sign), _highest(b, task_b, sign)
    prompt = run.row((*in_a, flip.task, rollouts[0])).prompt
    return msgspec.structs.asdict(flip) | {"task_b": task_b, "rollouts": rollouts, "prompt": prompt}


def _highest(source: SourceTally, task: str, sign: int) -> int:
    episodes = enumerate(source.episodes[task])
    rewards = {rollout: sign * one.reward for rollout, one in episodes if one and one.reward is not None}
    return max(rewards, key=rewards.__getitem__, default=0)


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()

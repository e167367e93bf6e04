"""Two runs, or two steps of one, side by side. The statistics are those of `evalstream compare`."""

from functools import partial
from typing import Any

import msgspec

from evalstream.dashboard.state.open_runs import OpenRun, tally_stamp
from evalstream.dashboard.state.run_directory import NotFound
from evalstream.dashboard.views.overview import heading
from evalstream.results.comparison import Flip, compare_settings, compare_sources

_FLIPS = 100  # of each direction


def compare(a: OpenRun, a_step: int | None, b: OpenRun, b_step: int | None) -> dict[str, Any]:
    a_step, b_step = _step(a, a_step), _step(b, b_step)
    left, right = a.index.tally.at_step(a_step), b.index.tally.at_step(b_step)
    pairs = [(name, name) for name in left if name in right]
    if not pairs and len(left) == len(right) == 1:
        pairs = list(zip(left, right, strict=True))
    sources = []
    for first, second in pairs:
        key = "compare", first, a_step, b.id, second, b_step
        stamp = tally_stamp(left[first]), tally_stamp(right[second])
        found = a.figures.get(key, stamp, partial(compare_sources, left[first], right[second]))
        worse = [flip for flip in found.flips if flip.b < flip.a]
        better = [flip for flip in reversed(found.flips) if flip.b > flip.a]
        settings = compare_settings(a.index.tally, first, b.index.tally, second)
        sources.append(
            msgspec.structs.asdict(found)
            | {
                "names": [first, second],
                "notes": [*found.notes, *settings.notes],
                "flips": {
                    name: {"total": len(flips), "tasks": [_flip(a, first, a_step, flip) for flip in flips[:_FLIPS]]}
                    for name, flips in (("worse", worse), ("better", better))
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


def _flip(run: OpenRun, source: str, step: int | None, flip: Flip) -> dict[str, Any]:
    return msgspec.structs.asdict(flip) | {"prompt": run.row((source, step, flip.task, 0)).prompt}


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()

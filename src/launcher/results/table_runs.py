"""From the arguments of `table`, which are runs or folders of runs, to the table."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalstream.errors import ConfigError
from evalstream.results.run import find_folder, index_of
from evalstream.results.run_scores import RunScores, scores_from_summary, scores_from_tally
from evalstream.results.table import Table, build_table, compare_runs
from evalstream.results.tally import Tally
from evalstream.store.folder import RunFolder
from evalstream.system.json_values import scrub
from launcher.config.saved.sweep import load_variants
from launcher.console.text import say
from launcher.results.selection import read_run


def name_runs(arguments: Sequence[str], baseline: str | None) -> tuple[dict[str, Path], str | None]:
    """Find and name the runs. A baseline that is not among them comes first. Returns its name too."""
    paths = list(dict.fromkeys(path for argument in arguments for path in _runs_at(argument)))
    if baseline is None:
        return _named(paths), None
    chosen = _named(paths).get(baseline) or find_folder(baseline).path.resolve()
    runs = _named(paths if chosen in paths else [chosen, *paths])
    return runs, next(name for name, path in runs.items() if path == chosen)


def read_table(runs: Mapping[str, Path], baseline: str | None = None) -> Table:
    """Streams are read only for a baseline or a run without a summary, and at most two are in memory at once."""
    standard = None if baseline is None else _read_tally(runs[baseline])
    scores, comparisons = {}, {}
    for name, path in runs.items():
        if standard is None:
            scores[name] = _read_scores(path)
        elif name == baseline:
            scores[name] = scores_from_tally(standard)
        else:
            tally = _read_tally(path)
            scores[name], comparisons[name] = scores_from_tally(tally), compare_runs(standard, tally)
    return build_table(scores, baseline, comparisons)


def _read_tally(path: Path) -> Tally:
    return index_of(read_run(str(path))).tally


def _read_scores(path: Path) -> RunScores:
    return scores_from_summary(RunFolder(path)) or scores_from_tally(_read_tally(path))


def _runs_at(argument: str) -> list[Path]:
    """The run that an argument names, or those in a folder and in the sweeps that it holds."""
    given = Path(os.path.expanduser(argument))
    folder = given if os.path.exists(given) else Path("outputs") / given
    if not os.path.isdir(folder) or RunFolder(folder).is_run():
        return [find_folder(argument).path.resolve()]
    streams = sorted([*folder.glob("*/traces.jsonl"), *folder.glob("*/*/traces.jsonl")], key=_natural_order)
    with contextlib.suppress(ConfigError):  # a sweep's variants come in the order in which they were given
        order = {name: at for at, name in enumerate(load_variants(folder))}
        streams.sort(key=lambda stream: order.get(stream.parent.name, len(order)))
    found = []
    for stream in streams:
        if RunFolder(stream.parent).plan.exists():
            found.append(Path(os.path.realpath(stream.parent)))
        else:
            say(f"Skipping {stream.parent}, which has no plan.json yet")
    if not found:
        raise ConfigError(f"{folder} is not a run folder, and holds no runs")
    return found


def _natural_order(path: Path) -> list[str | int]:
    """Puts step-50 before step-100."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path.parent)))]


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each run by its folder, and by as many folders above as it takes to tell it from the others."""
    runs = {}
    for path in paths:
        depth = 1
        while any(other != path and other.parts[-depth:] == path.parts[-depth:] for other in paths):
            depth += 1
        runs[scrub(str(Path(*path.parts[-depth:])))] = path
    return runs

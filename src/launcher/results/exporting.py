"""Writes the episodes that `export` selects to a file or to stdout, and says what was left out."""

import argparse
import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

from evalstream.errors import ConfigError, nearest
from evalstream.results.episode_result import is_damaged
from evalstream.results.flat_rows import column_types
from evalstream.results.run import Run, select_tallies
from evalstream.store.folder import RunFolder
from evalstream.system.files import open_atomic
from launcher.console.text import plural, say
from launcher.results import export_formats
from launcher.results.selection import select_episodes
from launcher.results.training_rows import Chat, training_rows

TRAINING_FORMATS = {"chat": "conversation", "preference": "pair"}
"""Each with what one of its rows is called."""
_RUN_FILES = ("traces.jsonl", "metrics.jsonl", "summary.json", "plan.json", "run.lock")


def export(run: Run, kind: str, flags: argparse.Namespace) -> None:
    left_out: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    noun = TRAINING_FORMATS.get(kind, "episode")
    with _open_output(flags.output) as file:
        if kind in TRAINING_FORMATS:
            rows = training_rows(_chats(run, flags, left_out), kind, flags, dropped)
            count = export_formats.write_jsonl(file, islice(rows, flags.limit))
        elif kind == "jsonl":
            rows = (one.to_dict() | ({"data": one.data} if flags.data else {}) for one in select_episodes(run, flags))
            count = export_formats.write_jsonl(file, rows)
        else:
            write = export_formats.write_csv if kind == "csv" else export_formats.write_parquet
            columns = column_types(select_tallies(run, flags.source, flags.step).values(), flags.data)
            count = write(file, select_episodes(run, flags), columns)
    where = "" if flags.output == "-" else f" to {flags.output}"
    say(f"Wrote {plural(count, noun)}{where}")
    if kind == "preference" and not count:
        say("A pair takes two rollouts of one task (-r 2 or more), with the same prompt and different rewards")
    for why, number in dropped.items():
        say(f"Left out {plural(number, noun)} {why}")
    for why, episodes in left_out.items():
        say(f"Left out {plural(episodes, 'episode')} {why}")
    if owed := sum(tally.owed for tally in select_tallies(run, flags.source, flags.step).values()):
        say(f"The run is incomplete: {plural(owed, 'episode')} not scored")


def _chats(run: Run, flags: argparse.Namespace, left_out: Counter[str]) -> Iterator[Chat]:
    seats = {name for tally in select_tallies(run, flags.source, flags.step).values() for name in tally.plan.seats}
    if flags.seat and flags.seat not in seats:
        raise ConfigError(f"{run.name} has no seat {flags.seat!r}; {nearest(flags.seat, seats)}")
    for episode in select_episodes(run, flags, limited=False):
        if episode.status != "scored" and not flags.status:
            left_out["with an error (see --status)"] += 1
        elif episode.stop not in ("done", None) and not flags.stop:
            left_out["cut short by a limit (see --stop)"] += 1
        elif is_damaged(episode):
            left_out["with a damaged record"] += 1
        elif rows := list(export_formats.chat_rows(episode, flags.seat, flags.reasoning)):
            yield from ((episode, row) for row in rows)
        else:
            left_out[f"without a reply from {flags.seat or 'the model under test'}"] += 1


@contextlib.contextmanager
def _open_output(name: str) -> Iterator[IO[bytes]]:
    """Open the output. A regular file is replaced only once it has been written whole."""
    if name in ("-", "/dev/stdout"):  # which may lead to a file that the shell is appending to
        yield sys.stdout.buffer
        return
    given = Path(os.path.expanduser(name))
    path = Path(os.path.realpath(given))
    try:
        if path.name.lower() in _RUN_FILES and RunFolder(path.parent).is_run():
            raise ConfigError(f"{name} is one of a run's own files; choose another name")
        # A pipe or a device is written in place. A folder fails to open.
        is_special = path.is_dir() or (given.exists() and not given.is_file())
        with given.open("wb") if is_special else open_atomic(path) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot write {name}: {error.strerror or error}") from None

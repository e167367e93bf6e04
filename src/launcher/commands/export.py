"""`export`: a run's episodes as a table, or its transcripts as fine-tuning data."""

import argparse
import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from evalstream.errors import ConfigError, nearest
from evalstream.results.episode_result import is_damaged
from evalstream.results.run import Run, select_tallies
from evalstream.store.folder import RunFolder
from launcher.commands.run_arguments import RUN_HELP, Parser, add_filters, choose, read_run
from launcher.console.text import plural, say
from launcher.results import formats

_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet"}
_RUN_FILES = ("traces.jsonl", "metrics.jsonl", "summary.json", "plan.json", "run.lock")

_EXAMPLES = """examples:
  evalstream export outputs/baseline -o episodes.parquet
  evalstream export baseline -o wrong.csv --failed --source gsm8k
  evalstream export baseline -o train.jsonl --format chat --passed"""


def main(argv: list[str]) -> int:
    parser = Parser("export", "Write whole episodes, one a row, or their transcripts as fine-tuning data.", _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("-o", "--output", metavar="FILE", default="-", help="default: stdout")
    parser.add_argument("--format", choices=["jsonl", "csv", "parquet", "chat"], help="default: by FILE's ending")
    add_filters(parser)
    chat = parser.add_argument_group("for --format chat, which takes scored episodes that were not cut short")
    chat.add_argument("--seat", metavar="NAME", help="this seat's conversations; default: the model under test's")
    chat.add_argument("--reasoning", action="store_true", help="keep reasoning, as reasoning_content")
    flags = parser.read(argv)
    kind = flags.format or ("jsonl" if flags.output == "-" else _BY_SUFFIX.get(Path(flags.output).suffix.lower()))
    if kind is None:
        raise ConfigError(f"which format is {flags.output}? End it in .jsonl, .csv or .parquet, or give --format")
    if kind != "chat" and (flags.seat or flags.reasoning):
        raise ConfigError("--seat and --reasoning belong to --format chat; the other formats hold everything")
    if kind == "chat" and Path(flags.output).suffix.lower() in (".csv", ".parquet"):
        raise ConfigError(f"--format chat writes JSONL, which {flags.output} would not be taken for")
    if kind == "parquet" and flags.output == "-" and sys.stdout.isatty():
        raise ConfigError("Parquet is binary; give -o FILE")
    run = read_run(flags.run)
    left_out: Counter[str] = Counter()
    with _open_output(flags.output) as file:
        if kind == "chat":
            count = formats.write_jsonl(file, islice(_chats(run, flags, left_out), flags.limit))
        elif kind == "jsonl":
            count = formats.write_jsonl(file, (episode.to_dict() for episode in choose(run, flags)))
        else:
            write = formats.write_csv if kind == "csv" else formats.write_parquet
            count = write(file, choose(run, flags), _figures(run, flags))
    where = "" if flags.output == "-" else f" to {flags.output}"
    say(f"Wrote {plural(count, 'conversation' if kind == 'chat' else 'episode')}{where}")
    for why, episodes in left_out.items():
        say(f"Left out {plural(episodes, 'episode')} {why}")
    if owed := sum(source_tally.owed for source_tally in select_tallies(run, flags.source, flags.step).values()):
        say(f"The run is incomplete: {plural(owed, 'episode')} not scored")
    return 0


def _chats(run: Run, flags: argparse.Namespace, left_out: Counter[str]) -> Iterator[dict[str, Any]]:
    seats = {
        name
        for source_tally in select_tallies(run, flags.source, flags.step).values()
        for name in source_tally.plan.seats
    }
    if flags.seat and flags.seat not in seats:
        raise ConfigError(f"{run.name} has no seat {flags.seat!r}; {nearest(flags.seat, seats)}")
    for episode in choose(run, flags, limited=False):
        if episode.status != "scored" and not flags.status:
            left_out["with an error (see --status)"] += 1
        elif episode.stop not in ("done", None) and not flags.stop:
            left_out["cut short by a limit (see --stop)"] += 1
        elif is_damaged(episode):
            left_out["with a damaged record"] += 1
        elif rows := list(formats.chat_rows(episode, flags.seat, flags.reasoning)):
            yield from rows
        else:
            left_out[f"without a reply from {flags.seat or 'the model under test'}"] += 1


def _figures(run: Run, flags: argparse.Namespace) -> list[str]:
    names: set[str] = set()
    for source_tally in select_tallies(run, flags.source, flags.step).values():
        names |= {f"metrics.{name}" for name in source_tally.metric_sums}
        names |= {
            f"seats.{name}"
            for row in source_tally.episodes.values()
            for cell in row
            if cell
            for name in cell.seats or ()
        }
    return sorted(names)


@contextlib.contextmanager
def _open_output(name: str) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all."""
    if name in ("-", "/dev/stdout"):  # which may lead to a file that the shell is appending to
        yield sys.stdout.buffer
        return
    given = Path(os.path.expanduser(name))
    path = Path(os.path.realpath(given))
    scratch = path.with_name(f".export.{os.urandom(4).hex()}.tmp") if path.name else path
    try:
        if path.name.lower() in _RUN_FILES and RunFolder(path.parent).is_run():
            raise ConfigError(f"{name} is one of a run's own files; choose another name")
        if given.exists() and not given.is_file():  # a pipe or a device, or a folder, which fails here
            with given.open("wb") as stream:
                yield stream
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                yield file
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot write {name}: {error.strerror or error}") from None

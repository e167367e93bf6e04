"""`export`: a run's episodes as a table, or its transcripts as fine-tuning data."""

import sys
from pathlib import Path

from evalstream.errors import ConfigError
from launcher.commands.parser import Parser, number
from launcher.commands.run_arguments import RUN_HELP, add_filters
from launcher.results.exporting import TRAINING_FORMATS, export
from launcher.results.selection import read_run

_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet"}
_TRAINING_FLAGS = ("seat", "reasoning", "dedupe", "max_per_task", "with_ids", "with_rewards")

_EXAMPLES = """examples:
  evalstream export outputs/baseline -o episodes.parquet
  evalstream export baseline -o wrong.csv --failed --source gsm8k
  evalstream export baseline -o train.jsonl --format chat --passed --dedupe --max-per-task 2
  evalstream export baseline -o pairs.jsonl --format preference"""


def main(argv: list[str]) -> int:
    parser = Parser("export", "Write whole episodes, one a row, or their transcripts as fine-tuning data.", _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("-o", "--output", metavar="FILE", default="-", help="default: stdout")
    parser.add_argument(
        "--format", choices=["jsonl", "csv", "parquet", *TRAINING_FORMATS], help="default: by FILE's ending"
    )
    parser.add_argument("--data", action="store_true", help="add each task's contents, as a last column")
    add_filters(parser)
    chat = parser.add_argument_group(
        "for --format chat and preference, which take scored episodes that were not cut short"
    )
    chat.add_argument("--seat", metavar="NAME", help="this seat's conversations; default: the model under test's")
    chat.add_argument("--reasoning", action="store_true", help="keep reasoning, as reasoning_content")
    chat.add_argument("--dedupe", action="store_true", help="write equal rows only once")
    chat.add_argument("--max-per-task", metavar="N", type=number(int, 1), help="at most N rows from one task")
    chat.add_argument("--with-ids", action="store_true", help="add id; for a pair, chosen_id and rejected_id")
    chat.add_argument("--with-rewards", action="store_true", help="add reward, or chosen_reward and rejected_reward")
    flags = parser.read(argv)
    kind = flags.format or ("jsonl" if flags.output == "-" else _BY_SUFFIX.get(Path(flags.output).suffix.lower()))
    if kind is None:
        raise ConfigError(f"which format is {flags.output}? End it in .jsonl, .csv or .parquet, or give --format")
    if kind not in TRAINING_FORMATS and (given := [name for name in _TRAINING_FLAGS if getattr(flags, name)]):
        names = " and ".join(f"--{name.replace('_', '-')}" for name in given)
        raise ConfigError(f"options such as {names} belong to --format chat or preference; the others hold everything")
    if kind in TRAINING_FORMATS and flags.data:
        raise ConfigError(f"--format {kind} has no room for --data; use --with-ids to join it to another export")
    if kind == "preference" and flags.seat:
        raise ConfigError("pairs are ranked by the reward of the model under test, so --seat cannot choose another")
    if kind in TRAINING_FORMATS and Path(flags.output).suffix.lower() in (".csv", ".parquet"):
        raise ConfigError(f"--format {kind} writes JSONL, which {flags.output} would not be taken for")
    if kind == "parquet" and flags.output == "-" and sys.stdout.isatty():
        raise ConfigError("Parquet is binary; give -o FILE")
    export(read_run(flags.run), kind, flags)
    return 0

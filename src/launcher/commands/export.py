"""`export`: a run's episodes as a table, or its transcripts as fine-tuning data."""

import sys
from pathlib import Path

from evalstream.errors import ConfigError
from launcher.commands.run_arguments import RUN_HELP, Parser, add_filters
from launcher.results.exporting import export
from launcher.results.selection import read_run

_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet"}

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
    export(read_run(flags.run), kind, flags)
    return 0

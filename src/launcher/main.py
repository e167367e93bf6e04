"""The commands' entry points. `eval` is also a shell builtin, so `evalstream` offers each as a subcommand."""

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from evalstream.errors import ConfigError, nearest
from evalstream.system.processes import collect_less_often, no_collection
from launcher.console.text import say

COMMANDS = {
    "eval": "Evaluate a model on one or more environments",
    "env-server": "Serve one taskset to any number of runs",
    "inference": "Serve a small model on this machine's CPU",
    "sft": "Fine-tune a model, and evaluate its checkpoints as it trains",
    "dashboard": "Browse runs, live or finished",
    "show": "Print a run's summary, or one episode's transcript",
    "compare": "Test whether two runs really differ",
    "table": "Print several runs by their sources, with averages",
    "rescore": "Grade a run again without calling its model",
    "export": "Write a run's episodes as a table, or as fine-tuning data",
    "list": "List the tasksets and their options",
    "init": "Write a new taskset with a config and a test",
}


def main() -> NoReturn:
    name, *argv = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        _run(name, argv)
    if name == "--version":
        from importlib.metadata import version

        print(f"evalstream {version('evalstream')}")
    elif name in ("-h", "--help", "help"):
        print("Usage: evalstream COMMAND [--help]\n")
        print("\n".join(f"  {command:<12}{summary}" for command, summary in COMMANDS.items()))
    else:
        say(f"error: there is no command {name!r}; {nearest(name, COMMANDS)}")
        sys.exit(2)
    sys.exit(0)


def _run(name: str, argv: list[str]) -> NoReturn:
    collect_less_often()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with no_collection():
            command = importlib.import_module(f"launcher.commands.{name.replace('-', '_')}")
            gc.freeze()  # imported objects live until the exit, so the collector can skip them
        status: int = command.main(argv)
        sys.stdout.flush()
    except ConfigError as error:
        say(f"error: {error.key + ': ' if error.key else ''}{error}")
        status = 2
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:  # the reader of our output, such as `head`, has closed the pipe
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    gc.freeze()  # skips a full collection at the exit
    sys.exit(status)


def _script(name: str) -> Callable[[], NoReturn]:
    return lambda: _run(name, sys.argv[1:])


eval_script = _script("eval")
env_server_script = _script("env-server")
inference_script = _script("inference")
dashboard_script = _script("dashboard")
sft_script = _script("sft")

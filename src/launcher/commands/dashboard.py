"""`dashboard`: browse runs, live or finished."""

import asyncio
import contextlib
import math
import os
import sys
from pathlib import Path

from evalstream.dashboard.address import USUAL_PORTS, Address, Claim, listen
from evalstream.dashboard.state.run_directory import id_suffix
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from launcher.commands.parser import Parser, number
from launcher.console.text import say

_ABOUT = """Browse runs, live or finished, in a web browser.

The dashboard changes nothing, and listens on 127.0.0.1 alone; from another machine, use `ssh -L`."""


def main(argv: list[str]) -> int:
    parser = Parser("dashboard", _ABOUT)
    parser.add_argument("folders", metavar="DIR", nargs="*", help="a run folder, or one that holds some (outputs)")
    parser.add_argument(
        "--port",
        action="store",
        metavar="N",
        type=number(int, 0, 65535),
        help=f"0 takes any free port (the first that is free from {USUAL_PORTS[0]})",
    )
    parser.add_argument(
        "--idle",
        action="store",
        metavar="SECONDS",
        type=_seconds,
        help="end once no page has been open and no run has been live for so long (never)",
    )
    flags = parser.read(argv)
    directories = list(dict.fromkeys(map(_directory, flags.folders))) or [Path("outputs").resolve()]

    from evalstream.dashboard.idle import IdleTimer
    from evalstream.dashboard.server import serve

    with listen(flags.port) as listener, contextlib.ExitStack() as stack:
        port = listener.getsockname()[1]
        for position, directory in enumerate(directories):
            with contextlib.suppress(OSError):  # without a cache folder, evals just cannot find this dashboard
                claim = Claim(directory)
                stack.enter_context(claim.file)
                if claim.take():
                    claim.publish(Address(port, id_suffix(position)))
        print(f"Dashboard: {Address(port).url}", flush=True)
        if sys.stderr.isatty():
            say("Ctrl-C ends it.")
        asyncio.run(serve(listener, directories, IdleTimer(directories, flags.idle)))
    return 0


def _directory(word: str) -> Path:
    path = Path(os.path.expanduser(word)).resolve()
    if path.is_file() and RunFolder(path.parent).is_run():
        return path.parent
    if not path.is_dir():
        raise ConfigError(f"{word} {'is not a folder' if path.exists() else 'does not exist'}; name a folder of runs")
    return path


def _seconds(given: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given)
    raise ConfigError(f"--idle should be a number of seconds above 0, not {given!r}")

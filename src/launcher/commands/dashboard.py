"""`dashboard`: browse runs, live or finished."""

import asyncio
import contextlib
import math
import os
import sys
from pathlib import Path

from evalstream.dashboard.address import USUAL_PORTS, Address, Claim, listen
from evalstream.dashboard.state.run_directory import id_suffix
from evalstream.errors import ConfigError, nearest
from evalstream.store.folder import RunFolder
from launcher.config.arguments import split
from launcher.console.text import say

_USAGE = f"""\
Usage: dashboard [DIR ...] [FLAGS]

Browse runs, live or finished, in a web browser. Each DIR is a run folder or holds some. Default: outputs.
The dashboard changes nothing, and listens on 127.0.0.1 alone; from another machine, use `ssh -L`.

Flags:
  --port N          0 takes any free port. Default: the first free one from {USUAL_PORTS[0]}.
  --idle SECONDS    End once no page has been open and no run has been live for so long. Default: never."""


def main(argv: list[str]) -> int:
    flags = ("port", "idle", "help")
    arguments = split(argv, lambda key: "value" if key in flags[:2] else "switch", {"h": "help"})
    if arguments.take("help"):
        print(_USAGE)
        return 0
    port, idle = _port(arguments.take("port")), _seconds(arguments.take("idle"))
    for flag in arguments.flags:
        raise ConfigError(f"there is no flag {flag.spelling}; {nearest(flag.spelling, (f'--{key}' for key in flags))}")
    if arguments.files:
        raise ConfigError("the dashboard takes folders of runs, and no config file")
    directories = list(dict.fromkeys(map(_directory, arguments.words))) or [Path("outputs").resolve()]

    from evalstream.dashboard.idle import IdleTimer
    from evalstream.dashboard.server import serve

    with listen(port) as listener, contextlib.ExitStack() as stack:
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
        asyncio.run(serve(listener, directories, IdleTimer(directories, idle)))
    return 0


def _directory(word: str) -> Path:
    path = Path(os.path.expanduser(word)).resolve()
    if path.is_file() and RunFolder(path.parent).is_run():
        return path.parent
    if not path.is_dir():
        raise ConfigError(f"{word} {'is not a folder' if path.exists() else 'does not exist'}; name a folder of runs")
    return path


def _port(given: str | bool | None) -> int | None:
    if given is None:
        return None
    if isinstance(given, str) and given.isdecimal() and int(given) <= 65535:
        return int(given)
    raise ConfigError(f"--port should be a number from 0 to 65535, not {given!r}")


def _seconds(given: str | bool | None) -> float | None:
    if given is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given)
    raise ConfigError(f"--idle should be a number of seconds above 0, not {given!r}")

"""Runs a user's program, and kills it and its descendants when the launcher ends.

This process exits with the program's status or signal, so the launcher can treat the two as one child.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

from evalstream.system.processes import kill_group, kill_marked, new_mark, on_orphaned

PATIENCE_SECONDS = 3.0


def main() -> int:
    startup = json.loads(sys.stdin.buffer.readline())
    mark = new_mark()
    try:
        program = subprocess.Popen(
            startup["command"],
            cwd=startup["cwd"],
            env={**os.environ, mark: "1"},
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            process_group=0,
        )
    except OSError as error:
        print(f"cannot run {startup['command'][0]}: {error}", file=sys.stderr)
        return 127

    def end() -> None:
        with contextlib.suppress(OSError):
            os.killpg(program.pid, signal.SIGTERM)
        time.sleep(PATIENCE_SECONDS)
        kill_group(program.pid)

    on_orphaned(end)
    program.communicate(startup["input"].encode())
    kill_group(program.pid)
    kill_marked(mark)
    if program.returncode < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-program.returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -program.returncode)
    return program.returncode


if __name__ == "__main__":
    sys.exit(main())

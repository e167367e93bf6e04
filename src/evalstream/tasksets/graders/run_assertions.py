"""Runs in the sandbox, on its own Python: executes a solution and its tests, and reports how they ended.

The solution runs only after the request has been read and its output has been cut off. Success is reported by echoing
the request's random token, so neither an exit status nor anything that the solution prints can stand for it.
"""

import json
import os
import sys
import types


def main() -> None:
    request = json.load(sys.stdin)
    report = os.dup(1)
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    # Not __main__, so that a demonstration under `if __name__ == "__main__"` does not run.
    module = sys.modules["solution"] = types.ModuleType("solution")
    try:
        for source in request["sources"]:
            exec(compile(source, "solution.py", "exec"), vars(module))
        outcome = request["token"]
    except BaseException as error:
        outcome = f"{type(error).__name__}: {error}"[:200]
    os.write(report, outcome.encode(errors="replace"))
    os._exit(0)  # without waiting for threads that the solution left


if __name__ == "__main__":
    main()

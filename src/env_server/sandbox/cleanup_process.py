"""A process that removes one sandbox once its stdin closes, which also happens when the worker is killed."""

from collections.abc import Sequence
from pathlib import Path

from env_server.runtimes.host_processes import Program, split_marks

# If the worker was killed, the sandbox's processes may go on writing for a moment.
_SCRIPT = """
trap '' HUP INT TERM
exec >/dev/null 2>&1
read -r _
scratch=$1
shift
[ $# -eq 0 ] || "$@"
for try in 1 2 3 4 5; do
  chmod -R u+rwx "$scratch"
  rm -rf "$scratch" && break
  sleep 1
done
"""


async def start_cleanup(scratch: Path, removal: Sequence[str], held: Sequence[int]) -> Program:
    """Start the process that will run `removal` and delete `scratch`. It keeps the descriptors `held` open."""
    command = ["/bin/sh", "-c", _SCRIPT, "evalstream-janitor", str(scratch), *removal]
    # Outside the worker's session and without its marks, or it would be killed along with the worker.
    options = {"env": split_marks()[1], "start_new_session": True, "pass_fds": held, "cwd": "/"}
    return await Program.start(command, lambda _: None, lambda _: None, **options)

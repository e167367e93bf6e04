"""The processes that an agent has left running in its sandbox."""

import contextlib
from collections.abc import AsyncIterator

from evalstream import Sandbox, SandboxWrecked

ROOT = "0"

# Prints the pid of every live process outside this command's own session.
LIST_PROCESSES = """
read -r line </proc/$$/stat; set -- ${line##*) }; own=$4
for stat in /proc/[0-9]*/stat; do
  read -r line <$stat && set -- ${line##*) } && [ "$1" != Z ] && [ "$4" != "$own" ] && echo "${line%% *}"
done 2>/dev/null
"""


class BackgroundProcesses:
    """Finds and kills the processes that were started after `listed_at_start`, the output of LIST_PROCESSES."""

    def __init__(self, sandbox: Sandbox, listed_at_start: str) -> None:
        self._sandbox = sandbox
        self._at_start = set(listed_at_start.split())

    async def find(self) -> list[str]:
        listed = await self._sandbox.run(LIST_PROCESSES, user=ROOT)
        return [pid for pid in listed.stdout.split() if pid not in self._at_start]

    @contextlib.asynccontextmanager
    async def sparing(self) -> AsyncIterator[None]:
        """Processes that start inside the block are the task's own, and are never found or killed."""
        before = set(await self.find())
        yield
        self._at_start |= set(await self.find()) - before

    async def kill(self) -> None:
        for _ in range(10):  # they may fork meanwhile
            if not (pids := " ".join(await self.find())):
                return
            await self._sandbox.run(f"kill -s STOP {pids}; kill -s KILL {pids}", user=ROOT)
        raise SandboxWrecked("the agent's processes cannot be ended")

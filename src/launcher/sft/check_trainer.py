"""Has the built-in trainer check its config without training. It takes TRL to do so, and so a process of its own."""

import asyncio
import tempfile
from pathlib import Path

from evalstream.errors import ConfigError
from evalstream.system.processes import describe_exit
from launcher.processes.child_log import ChildLog
from launcher.sft import programs
from launcher.sft.job import Job
from launcher.sft.trainer import start_built_in

_POLL_SECONDS = 0.05


async def rehearse(job: Job, *, chats: bool) -> None:
    """Checks `trainer.args`, and with `chats` puts each through the model's template. Raises ConfigError."""
    log = ChildLog(job.redact)
    with tempfile.TemporaryDirectory() as scratch:
        child = start_built_in(job.config, Path(scratch), log, job.environment, "chats" if chats else "args")
        try:
            while child.is_alive:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            programs.end(child)
    if (status := child.process.returncode) == 2:
        raise ConfigError(f"\n{log.tail()}".rpartition("\nerror: ")[2])
    if status:
        raise ConfigError(f"the trainer {describe_exit(status)} while checking its config:\n{log.tail()}")

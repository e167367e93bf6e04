"""Has the built-in trainer check its config without training. That needs TRL, so it runs in its own process."""

import asyncio
import tempfile
from pathlib import Path

from evalstream.errors import ConfigError
from evalstream.system.processes import describe_exit
from launcher.processes.child_log import ChildLog
from launcher.sft import spawning
from launcher.sft.checked_config import Job
from launcher.sft.trainer_process import start_built_in

_POLL_SECONDS = 0.05


async def check_trainer(job: Job, *, chats: bool) -> None:
    """Check `trainer.args`, and with `chats` put each chat through the model's template. Raises ConfigError."""
    log = ChildLog(job.redact)
    with tempfile.TemporaryDirectory() as scratch:
        child = start_built_in(job.config, Path(scratch), log, job.environment, "chats" if chats else "args")
        try:
            while child.is_alive:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            spawning.end(child)
    if (status := child.process.returncode) == 2:
        raise ConfigError(f"\n{log.tail()}".rpartition("\nerror: ")[2])
    if status:
        raise ConfigError(f"the trainer {describe_exit(status)} while checking its config:\n{log.tail()}")

"""The launcher's side of the embedded server: starts its process, and starts it again if it dies."""

import asyncio
import contextlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError
from evalstream.system.child import Child
from evalstream.system.processes import describe_exit, kill_group, python_command
from launcher.inference.download_bar import DownloadBar
from launcher.inference.startup_messages import Downloading, Failed, Listening, Loaded, Report, StartupMessage
from launcher.processes.child_log import ChildLog

log = logging.getLogger("evalstream")

_RESTARTS = 3
_RESTART_WINDOW_SECONDS = 300.0  # only crashes within this window count towards _RESTARTS


@contextlib.asynccontextmanager
async def serve_embedded(model: str, log_path: Path, environment: Mapping[str, str]) -> AsyncIterator[str]:
    """Serve a hub id or a folder on a free loopback port, and yield the base URL. Raises ConfigError."""
    child_log = ChildLog()
    child_log.save_to(log_path)
    with contextlib.closing(ServerProcess(model, "127.0.0.1", 0, child_log, environment)) as server:
        url = await server.start()
        restarter = asyncio.create_task(server.keep_alive())
        try:
            yield url
        finally:
            restarter.cancel()
            await asyncio.wait([restarter])


class ServerProcess:
    def __init__(self, model: str, host: str, port: int, child_log: ChildLog, environment: Mapping[str, str]) -> None:
        self._log = child_log
        # Holds converted checkpoints. Both processes delete it on exit, since either may be killed.
        scratch = Path(tempfile.gettempdir(), f"evalstream-inference-{os.urandom(8).hex()}")
        self._startup = StartupMessage(model, host, port, str(scratch))
        self._environment = {**environment, "TOKENIZERS_PARALLELISM": "false"}
        self._child: Child | None = None
        self._unread: list[str] = []

    async def start(self) -> str:
        """Start the process, and return its base URL once it listens. Raises ConfigError."""
        command = python_command("launcher.inference")
        self._child = Child(command, self._log, self._environment, msgspec.json.encode(self._startup))
        with contextlib.closing(DownloadBar(self._startup.name)) as bar:
            while isinstance(report := await self._next_report(), Downloading | Loaded):
                if isinstance(report, Downloading):
                    bar.show(report)
                else:
                    self._startup.loaded = report
        if not isinstance(report, Listening):
            death = self._end_child()
            message = f"the embedded server {death} while loading {self._startup.name}\n{self._log.tail()}".strip()
            raise ConfigError(report.message if isinstance(report, Failed) else message)
        self._startup.port = report.port
        host = self._startup.host
        return f"http://{f'[{host}]' if ':' in host else host}:{report.port}/v1"

    async def keep_alive(self) -> None:
        """Restart the server whenever it dies, on the same port and weights. Returns only on giving up."""
        deaths: list[float] = []
        while True:
            while isinstance(report := await self._next_report(), Loaded):
                self._startup.loaded = report
            if self._child:  # kill it first: if it is alive, closing its stdin makes it delete the converted weights
                kill_group(self._child.process.pid)
            death, now = self._end_child(), time.monotonic()
            deaths = [when for when in deaths if now - when < _RESTART_WINDOW_SECONDS] + [now]
            if len(deaths) > _RESTARTS:
                return log.error("The embedded server %s, and keeps dying; is there enough memory?", death)
            log.warning("The embedded server %s; starting it again", death)
            try:
                await self.start()
            except ConfigError as error:
                return log.error("The embedded server could not be started again: %s", error)

    def close(self) -> None:
        self._end_child()
        shutil.rmtree(self._startup.scratch, ignore_errors=True)

    async def _next_report(self) -> Report | None:
        """Read the server's next report, or None once the process has ended."""
        assert self._child
        self._unread = self._unread or (await self._child.first_line()).split("\n")
        try:
            report: Report = msgspec.json.decode(self._unread.pop(0), type=Report)
        except msgspec.DecodeError:
            return None
        return report

    def _end_child(self) -> str:
        child, self._child = self._child, None
        if child is not None:
            child.end()
        return describe_exit(child.process.returncode if child else None)

"""Runs a sweep's variants side by side, each as an ordinary attempt, and says how each ended."""

import asyncio
import contextlib
import logging
import traceback
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from evalstream.errors import ConfigError
from evalstream.results.summary import Summary
from launcher.attempt.attempt import Attempt, is_acceptable, open_eval
from launcher.attempt.run_folder import check_named_folder, writing_to
from launcher.attempt.sources import Unavailable
from launcher.config.checked_config import Launch
from launcher.config.saved.sweep import save_variants
from launcher.config.sweep import Sweep
from launcher.console.dashboard_link import show_dashboard_link
from launcher.console.owed import explain_what_is_owed
from launcher.console.progress import show_progress
from launcher.console.text import say
from launcher.processes.shared_servers import server_key
from launcher.sweep.progress import SweepProgress
from launcher.sweep.shared import Shared
from orchestrator.models.providers import LOCAL
from orchestrator.scheduling.stop import GRACE_SECONDS, StopReason

_MOST_VARIANTS = 16  # at once; each holds its totals in memory, and a socket to every env-server
_MOST_ENV_SERVERS = 32  # at once, unless one variant has more; each is at least two processes
_START_TOGETHER_SECONDS = 5.0

_variant: ContextVar[str] = ContextVar("variant", default="")


@dataclass
class Ending:
    status: Literal["acceptable", "owing", "refused", "not started"]
    """`refused` is for a bad config, and `not started` for a stop or for something that was down."""
    notes: list[str]


class SweepRun:
    def __init__(self, sweep: Sweep) -> None:
        """Raises ConfigError, before anything starts, if the folder of any variant cannot be used."""
        for launch in sweep.launches.values():
            check_named_folder(launch.config)
        self.has_begun = False
        """Whether any variant has an attempt on record."""
        self._sweep = sweep
        self._shared = Shared(sweep)
        self._progress = SweepProgress()
        self._tasks: dict[str, asyncio.Task[Ending]] = {}
        self._attempts: dict[str, Attempt] = {}
        self._stopped: StopReason | None = None

    async def run(self) -> dict[str, Ending]:
        launches, config = self._sweep.launches, self._sweep.first.config
        if (seconds := config.budget.max_seconds) is not None:
            reason = StopReason("budget", f"the sweep has run for budget.max_seconds ({seconds:g} s)")
            asyncio.get_running_loop().call_later(seconds, self.stop, reason, GRACE_SECONDS)
        logging.getLogger("evalstream").addFilter(_name_variant)
        waiting, tasks = list(launches), self._tasks
        async with show_progress(self._progress, config.log.interval):
            while True:
                running = [name for name, task in tasks.items() if not task.done()]
                while waiting and not self._stopped and _fits(launches[waiting[0]], [launches[n] for n in running]):
                    running.append(name := waiting.pop(0))
                    tasks[name] = asyncio.create_task(self._run_variant(name))
                if not running:
                    break
                await asyncio.wait([tasks[name] for name in running], return_when=asyncio.FIRST_COMPLETED)
        if not self.has_begun:
            with contextlib.suppress(OSError):  # it holds earlier runs, or was never made
                self._sweep.folder.rmdir()
        ended = {name: task.result() for name, task in tasks.items() if not task.cancelled()}
        unstarted = Ending("not started", [f"Not started: {self._stopped.text}"] if self._stopped else [])
        return {name: ended.get(name, unstarted) for name in launches}

    def stop(self, reason: StopReason, grace: float) -> None:
        """Stop the variants that are playing, cancel those that are still starting, and start no more."""
        first, self._stopped = self._stopped is None, self._stopped or reason
        for name, task in self._tasks.items():
            if attempt := self._attempts.get(name):
                attempt.orchestrator.stop(reason, grace)
            elif first:
                task.cancel()

    async def _run_variant(self, name: str) -> Ending:
        def notify(line: str) -> None:
            say(f"{name}: {line}")

        _variant.set(name)
        launch = self._sweep.launches[name]
        try:
            async with open_eval(launch, notify, shared=self._shared) as attempt:
                summary = await self._play(name, attempt)
        except Exception as error:
            expected = isinstance(error, ConfigError | Unavailable)
            key = f"{error.key}: " if isinstance(error, ConfigError) and error.key else ""
            notify(text := f"error: {key}{error if expected else traceback.format_exc().rstrip()}")
            return Ending("refused" if isinstance(error, ConfigError) else "not started", text.splitlines()[:1])
        finally:
            self._attempts.pop(name, None)
            self._shared.leave(name)
        acceptable = is_acceptable(summary, launch.config.max_error_rate)
        owed = sum(source["owed"] for source in summary["sources"].values())
        notes = [*explain_what_is_owed(attempt, summary), f"Episodes still owed: {owed:,}"] if owed else []
        return Ending("acceptable" if acceptable else "owing", notes)

    async def _play(self, name: str, attempt: Attempt) -> Summary:
        self._attempts[name] = attempt
        attempt.orchestrator.shared_spend = self._shared.spend
        if not self.has_begun:  # only now, so that a sweep which is refused leaves nothing behind
            with writing_to(attempt.folder):
                save_variants(self._sweep.folder, self._sweep.saved)
            self.has_begun = True
            if attempt.config.dashboard:
                show_dashboard_link(attempt.folder)
        self._progress.add(name, attempt.tally, attempt.orchestrator.admission.in_flight)
        try:
            await self._let_others_begin()
            return await attempt.play()
        finally:
            del self._shared.caps.users[attempt.orchestrator.admission]

    async def _let_others_begin(self) -> None:
        """Wait a moment for the variants that are still starting, so that each gets its share of the caps at once."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_START_TOGETHER_SECONDS):
                while any(name not in self._attempts and not task.done() for name, task in self._tasks.items()):
                    await asyncio.sleep(0.01)


def _fits(launch: Launch, running: list[Launch]) -> bool:
    """Whether a variant may start beside those that are running."""
    if len(running) >= _MOST_VARIANTS or (_may_embed(launch) and any(map(_may_embed, running))):
        return False
    servers = {key for other in running for key in _servers(other)}
    return not running or len(servers | _servers(launch)) <= max(_MOST_ENV_SERVERS, len(servers))


def _servers(launch: Launch) -> set[Hashable]:
    return {server_key(launch, index) for index in range(len(launch.config.source))}


def _may_embed(launch: Launch) -> bool:
    """Whether it may load a model here. That takes all the cores, so a second would only double the memory."""
    config = launch.config
    seats = [seat.model or "" for source in config.source for seat in source.env.seats.values() if not seat.client.urls]
    return any(model.startswith(LOCAL) for model in [*seats, "" if config.client.urls else config.model or LOCAL])


def _name_variant(record: logging.LogRecord) -> bool:
    if name := _variant.get():
        record.msg = f"{name}: {record.msg}"
    return True

"""Runs an eval on a thread and an event loop of its own, so that it works the same in a script and a notebook."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalstream.monitor import Monitor
from evalstream.results.run import Run
from evalstream.store.folder import RunFolder
from evalstream.taskset import Taskset
from launcher.attempt.attempt import Attempt, open_eval
from launcher.attempt.sources import Unavailable
from launcher.console.text import say
from launcher.python_api.arguments import build_launch
from launcher.python_api.logs import forward_logs
from orchestrator.scheduling.stop import GRACE_SECONDS, StopReason

log = logging.getLogger("evalstream")

Subject = str | os.PathLike[str] | type[Taskset] | Taskset | None
OnProgress = Callable[[dict[str, Any]], object] | None
Monitors = Sequence[Monitor | Mapping[str, Any]] | Mapping[str, Any] | None


def evaluate(
    taskset: Subject = None,
    *,
    config: str | os.PathLike[str] | None = None,
    progress: OnProgress = None,
    monitors: Monitors = None,
    quiet: bool = False,
    **keys: Any,
) -> Run:
    """Evaluate a model, and return the run, whose `status` says whether episodes are still owed.

    `taskset` is an id, a file, or a `Taskset` class or instance. `config` is a TOML file, and `keys` are config keys
    laid over it, such as `model="..."` and `client={"base_url": "..."}`. `progress` is called with the running counts.
    `monitors` holds `Monitor` objects, or the config's table of that name. `quiet` leaves only warnings on stderr.

    Raises ConfigError, or OSError if something that the run needs to start is down. On KeyboardInterrupt the calls
    in flight are recorded first, and the run can be resumed.
    """
    thread = _EvalThread(taskset, config, progress, monitors, quiet, keys)
    try:
        thread.start()
        while not concurrent.futures.wait([thread.done], 0.2).done:  # polled, as a signal may go to another thread
            pass
    except BaseException as interruption:
        thread.interrupt()
        while thread.is_alive:
            with contextlib.suppress(KeyboardInterrupt):
                concurrent.futures.wait([thread.done], 0.2)
                continue
            thread.interrupt()
        thread.add_resume_note(interruption)
        raise
    return thread.done.result()


async def evaluate_async(
    taskset: Subject = None,
    *,
    config: str | os.PathLike[str] | None = None,
    progress: OnProgress = None,
    monitors: Monitors = None,
    quiet: bool = False,
    **keys: Any,
) -> Run:
    """`evaluate`, to be awaited. If it is cancelled, the calls in flight are recorded, and the run can be resumed."""
    thread = _EvalThread(taskset, config, progress, monitors, quiet, keys)
    thread.start()
    done = asyncio.wrap_future(thread.done)
    done.add_done_callback(lambda _: done.cancelled() or done.exception())
    try:
        await asyncio.wait([done])
    except asyncio.CancelledError as interruption:
        while not done.done():
            thread.interrupt()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([done])
        thread.add_resume_note(interruption)
        raise
    return done.result()


class _Callback(Monitor):
    def __init__(self, call: Callable[[dict[str, Any]], object]) -> None:
        self._call = call

    def progress(self, progress: dict[str, Any]) -> None:
        self._call(progress)


class _EvalThread:
    """One call of `evaluate`: its config, the thread that runs it, and its result in `done`."""

    def __init__(
        self,
        taskset: Subject,
        config: str | os.PathLike[str] | None,
        progress: OnProgress,
        monitors: Monitors,
        quiet: bool,
        keys: dict[str, Any],
    ) -> None:
        given = [monitors] if isinstance(monitors, Mapping | Monitor) else list(monitors or ())
        if not all(isinstance(one, Mapping | Monitor) for one in given):
            raise TypeError("monitors takes instances of evalstream.Monitor, and tables such as {'wandb': {}}")
        if progress is not None and (not callable(progress) or inspect.iscoroutinefunction(progress)):
            raise TypeError("progress must be a plain function of one argument")
        tables = [{"monitors": one} for one in given if isinstance(one, Mapping)]
        self._launch = build_launch(taskset, config, [keys, *tables])
        self._monitors: dict[str, Monitor] = {"progress": _Callback(progress)} if progress else {}
        for number, monitor in enumerate(given, 1):
            if isinstance(monitor, Monitor):
                name = type(monitor).__name__
                self._monitors[f"{name} {number}" if name in self._monitors else name] = monitor
        self._notify: Callable[[str], None] = (lambda text: None) if quiet else say
        self.done: concurrent.futures.Future[Run] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._work, name="evalstream", daemon=True)
        self._task: asyncio.Task[Any] | None = None
        self._attempt: Attempt | None = None
        self._interruptions = 0

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive() and not self.done.done()

    def start(self) -> None:
        self.done.set_running_or_notify_cancel()
        self._thread.start()

    def interrupt(self) -> None:
        """Stop the eval, from the caller's thread. The first call lets calls in flight finish; the second does not."""
        self._interruptions += 1
        if self._task is not None:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                self._task.get_loop().call_soon_threadsafe(self._stop, self._interruptions == 1)

    def add_resume_note(self, interruption: BaseException) -> None:
        if self._attempt is not None:
            interruption.add_note(f"Nothing is lost. To go on: {_how_to_resume(self._attempt.folder)}")

    def _stop(self, first: bool) -> None:
        if self._attempt is not None:
            self._attempt.orchestrator.stop(StopReason("interrupt", "interrupted"), GRACE_SECONDS if first else 0)
        elif first and self._task is not None:
            self._task.cancel()

    def _work(self) -> None:
        try:
            self.done.set_result(Run(asyncio.run(self._evaluate())))
        except Unavailable as error:
            self.done.set_exception(OSError(str(error)))
        except BaseException as error:
            self.done.set_exception(error)

    async def _evaluate(self) -> RunFolder:
        self._task = asyncio.current_task()
        if self._interruptions:
            raise asyncio.CancelledError
        with forward_logs():
            async with open_eval(self._launch, self._notify, self._monitors) as attempt:
                self._attempt = attempt
                summary = await attempt.play()
            if summary["status"] != "complete" and not self._interruptions:
                tallies = attempt.tally.at_step(None).values()
                cause = summary["stopped"] or next((tally.last_error for tally in tallies if tally.errors), "")
                owed, resume = sum(tally.owed for tally in tallies), _how_to_resume(attempt.folder)
                log.warning("Episodes still owed: %d (%.500s). To go on: %s", owed, cause, resume)
        return attempt.folder


def _how_to_resume(folder: RunFolder) -> str:
    return f"evalstream.evaluate(resume={str(folder.path)!r})"

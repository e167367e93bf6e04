"""Accounts for every step that an episode's code takes on the worker's event loop.

A step is one stretch of code between two awaits. Episodes share the loop, so one that blocks holds up the rest.
Knowing who holds it keeps that time off the others' clocks, and lets the front process blame the right episode
for a crash or a hang.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any

from env_server.dispatch.clock import Clock
from env_server.ipc.worker_status import SharedStatus
from evalstream.system import running_time

_LONG_STEP_SECONDS = 0.02


class LoopAccounting:
    """A worker's totals. Making one installs the task factory that wraps every task of an episode."""

    def __init__(self, shared_status: SharedStatus, after_long_step: Callable[[], None]) -> None:
        self.shared_status = shared_status
        self.after_long_step = after_long_step
        self.held = 0.0
        """Seconds for which any episode has held the loop."""
        self.threaded: list[int] = []
        """The dispatch of each running thread, oldest first."""
        asyncio.get_running_loop().set_task_factory(_make_task)


class _OwnTime:
    """One episode's time, which stands still while another episode holds the loop."""

    __slots__ = ("_totals", "held")

    def __init__(self, totals: LoopAccounting) -> None:
        self._totals = totals
        self.held = 0.0

    def now(self) -> float:
        return running_time.now() - (self._totals.held - self.held)


class EpisodeAccount:
    """One episode's clock, and the tasks and threads that work for it."""

    def __init__(self, totals: LoopAccounting, dispatch: int, timeouts: Mapping[str, float]) -> None:
        self._totals = totals
        self._dispatch = dispatch
        self._time = _OwnTime(totals)  # a separate object, to avoid a reference cycle with the clock
        self._entered = 0.0
        self.clock = Clock(self._time.now, timeouts)
        self.tasks: set[asyncio.Task[Any]] = set()
        self.closes_at: float | None = None
        """Once the episode is being torn down, the deadline for that."""

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that is charged to this episode, as are all the tasks that it starts."""
        context = contextvars.copy_context()
        context.run(_account.set, self)
        return asyncio.get_running_loop().create_task(work, context=context)

    def publish_deadline(self) -> None:
        """Tell the front process until when the running step may block."""
        if not self._entered:
            return
        deadline = self.closes_at or running_time.now() + max(0.0, self.clock.left())
        self._totals.shared_status.enter_step(self._dispatch, self.clock.phase, self._entered, deadline)

    def blocking_for(self) -> float:
        """Seconds for which the present step has held the loop; 0 between steps. Any thread may ask."""
        entered = self._entered
        return entered and running_time.now() - entered

    def waited(self) -> float:
        """Read a clock that stands still while this episode's own code holds the loop."""
        return (self._entered or running_time.now()) - self._time.held

    def step(self, advance: Callable[..., Any], *args: Any) -> Any:
        self._entered = running_time.now()
        self.publish_deadline()
        try:
            return advance(*args)
        finally:
            seconds = running_time.now() - self._entered
            self._totals.shared_status.leave_step(seconds)
            self._time.held += seconds
            self._totals.held += seconds
            self._entered = 0.0
            if seconds > _LONG_STEP_SECONDS:
                self._totals.after_long_step()

    async def in_thread(self, work: Callable[[], Any]) -> Any:
        """Run blocking code on a thread of its own, which is abandoned if it never returns."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def run() -> None:
            try:
                outcome: tuple[Any, BaseException | None] = work(), None
            except BaseException as error:
                outcome = None, error
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(lambda: None if done.cancelled() else done.set_result(outcome))

        threaded = self._totals.threaded
        threaded.append(self._dispatch)
        self._totals.shared_status.set_threaded(self._dispatch)
        try:
            threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
            result, error = await done
        finally:
            threaded.remove(self._dispatch)
            self._totals.shared_status.set_threaded(threaded[-1] if threaded else 0)
        if error is not None:
            raise error
        return result


_account: contextvars.ContextVar[EpisodeAccount | None] = contextvars.ContextVar("account", default=None)


class _Accounted(Coroutine[Any, Any, Any]):
    """Wraps a task's coroutine, so that each of its steps goes through the episode's account."""

    def __init__(self, inner: Any, account: EpisodeAccount) -> None:
        self._inner = inner
        self._account = account

    def send(self, value: Any) -> Any:
        return self._account.step(self._inner.send, value)

    def throw(self, *error: Any) -> Any:
        return self._account.step(self._inner.throw, *error)

    def close(self) -> None:
        self._inner.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        steps: Generator[Any, Any, Any] = self._inner.__await__()
        return steps

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)  # libraries such as anyio inspect a task's coroutine


def _make_task(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> asyncio.Task[Any]:
    context = options.get("context")
    account = _account.get() if context is None else context.get(_account)
    if account is None:
        return asyncio.Task(coro, loop=loop, **options)
    task = asyncio.Task(_Accounted(coro, account), loop=loop, **options)
    account.tasks.add(task)
    task.add_done_callback(account.tasks.discard)
    return task

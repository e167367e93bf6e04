"""A worker's event loop: runs the dispatches and surveys that the front process sends."""

import asyncio
import contextlib
import functools
import socket
import sys
import traceback
from collections.abc import Coroutine, Sequence

from env_server.dispatch.loop_accounting import LoopAccounting
from env_server.ipc.pipe import Pipe
from env_server.ipc.worker_status import SharedStatus
from env_server.worker.load_warnings import collecting_warnings
from env_server.worker.seat_checks import check_tasks, set_up_seats
from env_server.worker.task_index import TaskIndex
from env_server.worker.task_runner import TaskRunner, read_rules
from evalstream.errors import ConfigError
from evalstream.store.plan import PlannedTask
from evalstream.system.json_values import scrub
from evalstream.taskset import Taskset
from evalstream.wire import messages as wire

_TICK_SECONDS = 0.1
_TASKS_PER_MESSAGE = 2000


class Worker:
    def __init__(self, taskset: Taskset, shared_status: SharedStatus, unconfined: bool) -> None:
        self._taskset = taskset
        # Each dispatch brings its own rules, and a client need not have asked for a survey.
        self._set_up_seats = functools.lru_cache(64)(
            lambda rules: set_up_seats(taskset, read_rules(rules)[0], unconfined)
        )
        self._task_index = TaskIndex(taskset)
        self.pipe = Pipe(self.receive, lambda: None, may_block=True)
        self._accounting = LoopAccounting(shared_status, self.pipe.exchange_now)
        self._send = self.pipe.outbox.put
        self._runners: dict[int, TaskRunner] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._corpora: dict[int, tuple[wire.Corpus, list[wire.Scored]]] = {}

    def receive(self, frame: bytes) -> None:
        for message in wire.read_to_server(frame):
            if isinstance(message, wire.Dispatch):
                self._runners[message.id] = TaskRunner(
                    message,
                    self._taskset,
                    self._task_index,
                    self._set_up_seats,
                    self._accounting,
                    self._send,
                    self._finished,
                )
            elif isinstance(message, wire.Survey):
                self._in_background(self._survey(message))
            elif isinstance(message, wire.Hello):  # a new client may have planned its run from newer data
                self._task_index.allow_rereading()
            elif isinstance(message, wire.Corpus):
                self._corpora[message.id] = message, []
            elif isinstance(message, wire.Scored) or message.id in self._corpora:
                self._add_to_corpus(message)
            elif runner := self._runners.get(message.id):
                if isinstance(message, wire.Cancel):
                    runner.cancel()
                else:
                    runner.context.requests.deliver(message)

    async def enforce_deadlines(self) -> None:
        while True:
            self._accounting.shared_status.beat()
            await asyncio.sleep(_TICK_SECONDS)
            for runner in list(self._runners.values()):
                runner.enforce_deadline()

    def _finished(self, done: wire.Done) -> None:
        del self._runners[done.id]
        self._send(done)

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def _add_to_corpus(self, message: wire.ToServer) -> None:
        if message.id not in self._corpora:
            return
        corpus, scored = self._corpora[message.id]
        if not isinstance(message, wire.Scored):  # cancelled
            del self._corpora[message.id]
            self._send(wire.Done(message.id, None))
            return
        scored.append(message)
        if len(scored) == corpus.count:
            self._in_background(self._compute_corpus_metrics(*self._corpora.pop(message.id)))

    async def _compute_corpus_metrics(self, corpus: wire.Corpus, scored: list[wire.Scored]) -> None:
        from env_server.worker.corpus import compute  # few tasksets need what it imports

        self._send(await asyncio.to_thread(compute, self._taskset, self._task_index, corpus, scored))

    async def _survey(self, survey: wire.Survey) -> None:
        loop = asyncio.get_running_loop()
        unsent: list[PlannedTask] = []

        def take(planned: Sequence[PlannedTask]) -> None:
            unsent.extend(planned)
            if len(unsent) >= _TASKS_PER_MESSAGE:
                loop.call_soon_threadsafe(self._send, wire.SomeTasks.of(survey.id, unsent))
                unsent.clear()

        def choose() -> wire.Tasks | wire.Refusal:
            try:
                seat_setup = self._set_up_seats(survey.rules)
                choice = survey.count, survey.shuffle_seed, survey.selection
                with (
                    collecting_warnings() as warnings,
                    contextlib.closing(self._task_index.choose_lazily(*choice, warnings.append, take)) as tasks,
                ):
                    check_tasks(self._taskset, tasks, seat_setup)
                    for _ in tasks:  # those that needed no check
                        pass
                return wire.Tasks(survey.id, unsent, warnings, self._task_index.choose_earlier(*choice))
            except BaseException as error:
                return refusal(survey.id, error, "while loading its tasks")

        self._send(await asyncio.to_thread(choose))


async def serve(
    taskset: Taskset, greeting: wire.Welcome, channel: socket.socket, status: SharedStatus, unconfined: bool
) -> None:
    worker = Worker(taskset, status, unconfined)
    worker.pipe.outbox.put(greeting)
    await asyncio.get_running_loop().create_connection(lambda: worker.pipe, sock=channel)
    await worker.enforce_deadlines()


async def refuse(greeting: wire.Refusal, channel: socket.socket) -> None:
    """Say why the taskset cannot be loaded, and wait to be killed."""
    pipe = Pipe(lambda frame: None, lambda: None)
    pipe.outbox.put(greeting)
    await asyncio.get_running_loop().create_connection(lambda: pipe, sock=channel)
    await asyncio.Event().wait()


def refusal(number: int, error: BaseException, when: str) -> wire.Refusal:
    """Report an exception from loading the taskset or its tasks. All but a ConfigError are also logged."""
    if isinstance(error, ConfigError):
        return wire.Refusal(number, scrub(str(error)), error.key)
    trace = scrub("".join(traceback.format_exception(error)))
    print(trace, file=sys.stderr)
    return wire.Refusal(number, f"the taskset failed {when}", traceback=trace)

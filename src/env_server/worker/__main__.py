"""The process in which a taskset's code runs. The env-server starts it as `python -m env_server.worker`."""

import asyncio
import functools
import os
import socket
import sys
import traceback

import msgspec

from env_server.episode.runner import TaskRunner, read_rules
from env_server.episode.seat_setup import check_tasks, equip
from env_server.ipc.pipe import Pipe
from env_server.ipc.worker_status import SharedStatus
from env_server.worker.loop_accounting import LoopAccounting
from env_server.worker.task_index import TaskIndex
from evalstream.errors import ConfigError
from evalstream.loading.options import build_taskset, describe
from evalstream.system.json_values import scrub
from evalstream.system.processes import collect_less_often, kill_group, kill_marked, on_orphaned, raise_file_limit
from evalstream.taskset import Taskset
from evalstream.wire import messages as wire

_TICK_SECONDS = 0.1


class Worker:
    def __init__(self, taskset: Taskset, shared_status: SharedStatus, pipe: Pipe, unconfined: bool) -> None:
        self._taskset = taskset
        # Each dispatch brings its own rules, and a client need not have asked for a survey.
        self._equip = functools.lru_cache(64)(lambda rules: equip(taskset, read_rules(rules)[0], unconfined))
        self._task_index = TaskIndex(taskset)
        self._steps = LoopAccounting(shared_status, pipe.catch_up)
        self._send = pipe.outbox.put
        self._players: dict[int, TaskRunner] = {}
        self._surveys: set[asyncio.Task[None]] = set()

    def receive(self, frame: bytes) -> None:
        for message in wire.read_to_server(frame):
            if isinstance(message, wire.Dispatch):
                self._players[message.id] = TaskRunner(
                    message, self._taskset, self._task_index, self._equip, self._steps, self._send, self._finished
                )
            elif isinstance(message, wire.Survey):
                task = asyncio.create_task(self._survey(message))
                self._surveys.add(task)
                task.add_done_callback(self._surveys.discard)
            elif player := self._players.get(message.id):
                if isinstance(message, wire.Cancel):
                    player.cancel()
                elif not isinstance(message, wire.Hello):
                    player.episode.calls.deliver(message)

    async def enforce_deadlines(self) -> None:
        while True:
            self._steps.shared_status.pulse()
            await asyncio.sleep(_TICK_SECONDS)
            for player in list(self._players.values()):
                player.tick()

    def _finished(self, done: wire.Done) -> None:
        del self._players[done.id]
        self._send(done)

    async def _survey(self, survey: wire.Survey) -> None:
        def choose() -> wire.Tasks | wire.Refusal:
            try:
                seat_setup = self._equip(survey.rules)
                chosen = self._task_index.choose(survey.count, survey.shuffle_seed)
                tasks = ((task.key, self._task_index.find(task.key, task.digest)) for task in chosen)
                check_tasks(self._taskset, tasks, seat_setup)
                return wire.Tasks(survey.id, chosen)
            except BaseException as error:
                return refusal(survey.id, error, "while loading its tasks")

        self._send(await asyncio.to_thread(choose))


def refusal(number: int, error: BaseException, when: str) -> wire.Refusal:
    if isinstance(error, ConfigError):
        return wire.Refusal(number, scrub(str(error)), error.key)
    trace = scrub("".join(traceback.format_exception(error)))
    print(trace, file=sys.stderr)
    return wire.Refusal(number, f"the taskset failed {when}", traceback=trace)


async def serve(
    taskset: Taskset | None,
    greeting: wire.ToClient,
    channel: socket.socket,
    shared_status: SharedStatus,
    unconfined: bool,
) -> None:
    worker: Worker | None = None
    pipe = Pipe(lambda frame: worker.receive(frame) if worker else None, lambda: None)
    pipe.outbox.put(greeting)
    worker = Worker(taskset, shared_status, pipe, unconfined) if taskset else None
    await asyncio.get_running_loop().create_connection(lambda: pipe, sock=channel)
    await (worker.enforce_deadlines() if worker else asyncio.Event().wait())


def main() -> None:
    collect_less_often()
    channel_fd, beacon_fd, mark = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    del sys.argv[1:]
    for fd in (channel_fd, beacon_fd):
        os.set_inheritable(fd, False)
    spec = msgspec.json.decode(sys.stdin.buffer.readline(), type=wire.ServerSpec)

    def end() -> None:
        kill_marked(mark)
        kill_group(os.getpid())

    on_orphaned(end)
    raise_file_limit()
    taskset, greeting = _load(spec.taskset)
    asyncio.run(serve(taskset, greeting, socket.socket(fileno=channel_fd), SharedStatus(beacon_fd), spec.unconfined))


def _load(spec: wire.TasksetSpec) -> tuple[Taskset | None, wire.ToClient]:
    try:
        taskset = build_taskset(spec)
        return taskset, wire.Welcome(0, describe(taskset, spec))
    except BaseException as error:
        return None, refusal(0, error, "on import")


if __name__ == "__main__":
    main()

"""The process that joins the cluster for one source. It ends with the launcher, and its actors end with it.

The launcher cannot be the driver itself: Ray would take over its signals, and store its command line, which may
hold a key. Stdin brings a StartupMessage, then the number of each replica to (re)start. A Placed answers on stdout.
"""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import threading
from typing import Any, TextIO
from urllib.parse import urlsplit

import msgspec

from evalstream.wire.messages import ServerSpec
from launcher.ray import actor

_CONTACT_SECONDS = 5.0
_JOIN_SECONDS = 120.0
_STOP_SECONDS = 5.0
_UNPLACED_STOP_SECONDS = 1.0  # it may be starting just now, but more likely waits for a node
_LOG_SECONDS = 1.0


class StartupMessage(msgspec.Struct):
    cluster: str
    options: dict[str, Any]
    """Ray's options for each actor."""
    runtime_env: dict[str, Any]
    server: ServerSpec
    archive: bytes
    folder: str
    search: list[str]
    hidden: list[str]
    """The names of the variables that hold keys, which a node may have too."""


class Placed(msgspec.Struct):
    replica: int | None
    """None where the cluster could not be joined."""
    address: str = ""
    fault: str = ""
    passing: bool = False
    """Whether the fault is transient, so that another try may succeed."""


class Driver:
    def __init__(self, ray: Any, startup: StartupMessage, answers: TextIO) -> None:
        self._ray = ray
        self._startup = startup
        self._answers = answers
        self._actors: dict[int, Any] = {}
        self._started: set[int] = set()
        self._reads: dict[int, Any] = {}
        """Each replica's unanswered `read_log`. The actor gives a line only once, so the answer must be awaited."""
        self._tasks: dict[int, asyncio.Task[None]] = {}
        ray.cloudpickle.register_pickle_by_value(actor)
        self._class = ray.remote(actor.EnvServerActor)
        self._archive = ray.put(startup.archive)

    async def serve(self, requests: asyncio.Queue[int | None]) -> None:
        while (replica := await requests.get()) is not None:
            if replica in self._tasks:
                self._tasks[replica].cancel()
            self._tasks[replica] = asyncio.create_task(self._run_replica(replica))
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*map(self._stop, list(self._actors)))

    async def _run_replica(self, replica: int) -> None:
        startup, errors = self._startup, self._ray.exceptions
        await self._stop(replica)  # first, as the new one may need its resources
        try:
            handle = self._actors[replica] = self._class.options(
                scheduling_strategy="SPREAD", **startup.options
            ).remote()
            spec = msgspec.to_builtins(startup.server)
            line = await handle.start.remote(self._archive, startup.folder, startup.search, startup.hidden, spec)
        except Exception as error:
            passing = isinstance(error, errors.RayActorError)
            answer(self._answers, Placed(replica, fault=f"Ray could not start its actor: {error}", passing=passing))
            return
        self._started.add(replica)
        with contextlib.suppress(errors.RayError):
            await self._copy_log(replica, handle)
        answer(self._answers, Placed(replica, line) if line.startswith("tcp://") else Placed(replica, fault=line))
        with contextlib.suppress(errors.RayError):
            while True:
                await asyncio.sleep(_LOG_SECONDS)
                await self._copy_log(replica, handle)

    async def _copy_log(self, replica: int, handle: Any) -> None:
        read = self._reads[replica] = handle.read_log.remote()
        _log(replica, await read)
        del self._reads[replica]

    async def _stop(self, replica: int) -> None:
        if (handle := self._actors.pop(replica, None)) is not None:
            seconds = _STOP_SECONDS if replica in self._started else _UNPLACED_STOP_SECONDS
            self._started.discard(replica)
            with contextlib.suppress(self._ray.exceptions.RayError, TimeoutError):
                async with asyncio.timeout(seconds):
                    stopping = handle.stop.remote()
                    deleting = handle.delete_files.remote()
                    if (read := self._reads.pop(replica, None)) is not None:
                        _log(replica, await read)
                    _log(replica, await stopping)
                async with asyncio.timeout(seconds):
                    await deleting
            self._ray.kill(handle)


def answer(answers: TextIO, placed: Placed) -> None:
    with contextlib.suppress(BrokenPipeError):
        print(msgspec.json.encode(placed).decode(), file=answers, flush=True)


def _log(replica: int, text: str) -> None:
    with contextlib.suppress(BrokenPipeError):  # the launcher was killed, and the actors must still be stopped
        for line in text.splitlines():
            print(f"[replica {replica}] {line}", file=sys.stderr)


def _join(startup: StartupMessage, answers: TextIO) -> Any:
    def give_up(reason: object) -> None:
        if startup.cluster == "auto" and "Could not find any running Ray" in str(reason):
            reason = "this machine is in none. Start one with `ray start --head`, or set serve.ray.address"
        fault = f"cannot join the Ray cluster at {startup.cluster}: {reason}"
        answer(answers, Placed(None, fault=fault, passing=not isinstance(reason, TypeError | ValueError)))
        os._exit(1)

    timer = threading.Timer(_JOIN_SECONDS, give_up, ["it did not answer in time"])
    timer.start()
    # Under `uv run`, Ray would upload the whole working folder, with any key that lies in it.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    try:
        where = urlsplit(startup.cluster if "://" in startup.cluster else f"//{startup.cluster}")
        if where.port:  # Ray itself would try for minutes
            socket.create_connection((where.hostname, where.port), _CONTACT_SECONDS).close()
        import ray

        # With an address, "auto" included, this joins or fails. It never starts a cluster.
        ray.init(
            startup.cluster, runtime_env=startup.runtime_env or None, log_to_driver=False, logging_level=logging.ERROR
        )
    except Exception as error:
        give_up(error)
    timer.cancel()
    return ray


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ray prints to stdout, which is for our answers
    startup = msgspec.json.decode(sys.stdin.buffer.readline(), type=StartupMessage)
    loop, requests, joined = asyncio.new_event_loop(), asyncio.Queue[int | None](), threading.Event()

    def listen() -> None:
        for line in sys.stdin.buffer:
            loop.call_soon_threadsafe(requests.put_nowait, int(line))
        loop.call_soon_threadsafe(requests.put_nowait, None)
        if joined.is_set():
            threading.Event().wait(2 * _STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    driver = Driver(ray := _join(startup, answers), startup, answers)
    joined.set()
    loop.run_until_complete(driver.serve(requests))
    ray.shutdown()
    os._exit(0)  # `listen` may hold stdin's lock, on which a normal exit would abort


if __name__ == "__main__":
    main()

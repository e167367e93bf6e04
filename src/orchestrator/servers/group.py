"""The connections to one source's env-servers, kept up through restarts and outages."""

import asyncio
import itertools
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from evalstream.store.plan import PlannedTask
from evalstream.system.compact import CompactList
from evalstream.wire import messages as wire
from evalstream.wire.selection import Selection
from orchestrator.servers.connection import Connection, Died, EnvServerError, ServerLocator, Unreachable

log = logging.getLogger("evalstream")

_CONTACT_SECONDS = 10.0
_CONTACT_SECONDS_AMONG_SEVERAL = 3.0  # the run does not depend on any one, and it can join later
_STRAGGLER_SECONDS = 30.0  # so that a short run is not all dispatched to the first server that is ready
_FAILED_STARTS = 5  # a server that is killed while starting may not be the taskset's fault
_LOSSES_WITHOUT_PROGRESS = 10  # for each server
_LAST = wire.Done, wire.Lost, wire.Tasks, wire.Refusal

# Several runs may share a server, which routes by id alone.
_ids = itertools.count((int.from_bytes(os.urandom(8)) >> 2) + 1)

Handler = Callable[[wire.ToClient], None]
Survey = Callable[[wire.Description, str], tuple[int, int | None, bytes, Selection | None]]
"""Given a server's taskset and address, returns the fields of the `wire.Survey` to send it, or raises."""


@dataclass(eq=False)
class _Replica:
    locator: ServerLocator
    connection: Connection | None = None
    """Set while it is up."""
    handlers: dict[int, Handler] = field(default_factory=dict)
    maintainer: asyncio.Task[None] | None = None
    """The task that reconnects it. It ends on giving up."""


class EnvServerGroup:
    """Each episode goes to the server that has the fewest. The group is up while any of them is."""

    description: wire.Description
    tasks: Sequence[PlannedTask]
    earlier_tasks: list[PlannedTask]
    warnings: list[str]
    """What the server had to say of the data and the selection."""

    def __init__(
        self,
        name: str,
        locators: Sequence[ServerLocator],
        survey: Survey,
        secret: str,
        startup: float,
        reconnect_timeout: float,
    ) -> None:
        self.name = name
        self.up = asyncio.Event()
        self.failure: str | None = None
        """Why it has given up on all of its servers, if it has."""
        self._replicas = [_Replica(locator) for locator in locators]
        self._up: list[_Replica] = []
        self._replica_of: dict[int, _Replica] = {}
        self._survey = survey
        self._secret = secret
        self._startup = startup
        self._reconnect_timeout = reconnect_timeout
        self._contact = _CONTACT_SECONDS if len(locators) == 1 else _CONTACT_SECONDS_AMONG_SEVERAL
        self._first = ""
        """The address of the server that the others must agree with."""
        self._deadline = math.inf
        self._losses = 0

    @property
    def is_up(self) -> bool:
        return self.up.is_set()

    def retry_if_failed(self) -> None:
        """Try afresh to reach servers that were given up on, as between two online evals."""
        if self.failure is not None:
            self.failure, self._deadline, self._losses = None, time.monotonic() + self._reconnect_timeout, 0
            for replica in self._replicas:
                replica.maintainer = asyncio.create_task(self._maintain(replica))

    async def connect(self) -> None:
        """Reach the servers and choose the tasks. One that is only down may join later, if another is up."""
        joins = {asyncio.create_task(self._join_first(replica)): replica for replica in self._replicas}
        pending, absent = set(joins), list[BaseException]()
        deadline: float | None = None
        try:
            while pending and (deadline is None or time.monotonic() < deadline):
                timeout = None if deadline is None else deadline - time.monotonic()
                done, pending = await asyncio.wait(pending, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if (error := task.exception()) is None:
                        deadline = deadline or time.monotonic() + _STRAGGLER_SECONDS
                    elif isinstance(error, Unreachable):
                        absent.append(error)
                    else:
                        raise error
        finally:
            for task, replica in joins.items():
                replica.maintainer = replica.maintainer or task
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
        reasons = "; ".join(dict.fromkeys(map(str, absent)))
        if deadline is None:
            raise Unreachable(reasons)
        if absent:
            log.warning("%s: %s. The run goes on with its other env-servers, and keeps trying", self.name, reasons)
        for task, replica in joins.items():
            if replica.maintainer is task:
                replica.maintainer = asyncio.create_task(self._join_late(replica, task))

    def open(self, handler: Handler) -> int:
        """Return a new dispatch id, whose messages go to `handler` until it is cancelled or its last one has come."""
        number = next(_ids)
        if not self._up:
            asyncio.get_running_loop().call_soon(handler, wire.Lost(number, "had no env-server", "other"))
            return number
        replica = self._up[0] if len(self._up) == 1 else min(self._up, key=lambda each: len(each.handlers))
        replica.handlers[number] = handler
        self._replica_of[number] = replica
        return number

    def cancel(self, number: int) -> None:
        """Tell the server to drop a dispatch, unless it has ended."""
        if number in self._replica_of:
            self.send(wire.Cancel(number))
            self._forget(number)

    def _forget(self, number: int) -> None:
        if replica := self._replica_of.pop(number, None):
            del replica.handlers[number]

    def send(self, message: wire.ToServer) -> None:
        if (replica := self._replica_of.get(message.id)) and replica.connection:
            replica.connection.send(message)

    def note_progress(self) -> None:
        self._losses = 0

    def close(self) -> None:
        self.up.clear()
        for replica in self._replicas:
            if replica.maintainer:
                replica.maintainer.cancel()
            if replica.connection:
                replica.connection.close()

    async def _join_first(self, replica: _Replica) -> None:
        for tries in itertools.count(1):
            try:
                await self._join(replica, self._contact, surveyed=True)
            except Died:
                if tries == _FAILED_STARTS:
                    raise
            else:
                replica.maintainer = asyncio.create_task(self._maintain(replica))
                return

    async def _join_late(self, replica: _Replica, first_try: asyncio.Task[None]) -> None:
        try:
            await first_try
        except Exception:
            await self._maintain(replica)

    async def _join(self, replica: _Replica, contact: float, surveyed: bool) -> None:
        def receive(message: wire.ToClient) -> None:
            if handler := replica.handlers.get(message.id):
                if isinstance(message, _LAST):
                    del replica.handlers[message.id]
                    self._replica_of.pop(message.id, None)
                handler(message)

        connection = Connection(await replica.locator.locate(), self._secret, receive)
        try:
            description = await connection.greet(contact, self._startup, replica.locator.is_ours)
            if self._first and _identity(description) != _identity(self.description):
                raise _mismatch(f"the env-server at {connection.address} has other code or options", self._first)
            if surveyed:
                await self._choose_tasks(replica, connection, description)
        except BaseException:
            connection.close()
            raise
        replica.connection = connection
        self._up.append(replica)
        self._deadline = math.inf
        self.up.set()

    async def _choose_tasks(self, replica: _Replica, connection: Connection, description: wire.Description) -> None:
        survey = wire.Survey(next(_ids), *self._survey(description, connection.address))
        answer: asyncio.Future[wire.ToClient] = asyncio.get_running_loop().create_future()
        tasks = CompactList[PlannedTask](PlannedTask)

        def receive(message: wire.ToClient) -> None:
            if isinstance(message, wire.SomeTasks):
                tasks.extend_encoded(message.packed)
                return
            if isinstance(message, wire.Tasks):
                tasks.extend(message.tasks)
            answer.set_result(message)

        replica.handlers[survey.id] = receive
        connection.send(survey)
        try:
            if not await connection.until(answer, self._startup):
                raise EnvServerError(f"its tasks did not load within serve.startup_timeout ({self._startup:g} s)")
        finally:
            replica.handlers.pop(survey.id, None)
        match answer.result():
            case wire.Refusal() as refusal:
                raise EnvServerError(refusal.message, refusal)
            case wire.Lost(cause=cause):
                raise Died(f"its process {cause} while loading the tasks")
            case wire.Tasks(warnings=warnings, earlier=earlier) if not self._first:
                self.warnings, self.earlier_tasks = warnings, earlier
                self._first, self.description, self.tasks = connection.address, description, tasks
            case wire.Tasks() if tasks != self.tasks:
                raise _mismatch(f"the env-server at {connection.address} has other tasks", self._first)

    async def _maintain(self, replica: _Replica) -> None:
        while True:
            if replica.connection:
                ending = await asyncio.shield(replica.connection.ended)
                self._lose(replica)
                if ending.refusal:
                    return self._give_up(replica, ending)
            try:
                await self._rejoin(replica)
            except Exception as error:  # whatever it is, the run must not wait for ever
                return self._give_up(replica, error)
            log.info("An env-server of %s is up at %s", self.name, replica.connection and replica.connection.address)

    async def _rejoin(self, replica: _Replica) -> None:
        if self._losses >= _LOSSES_WITHOUT_PROGRESS * len(self._replicas):
            raise EnvServerError(f"it was lost {self._losses} times in a row with no progress")
        for tries in itertools.count():
            contact = _CONTACT_SECONDS if replica.locator.is_ours else min(self._contact, self._reconnect_timeout)
            try:
                # With no other server to differ from, each episode's check of its own task is enough.
                await self._join(replica, contact, surveyed=len(self._replicas) > 1)
                return
            except EnvServerError as error:
                if error.refusal:
                    raise
                if time.monotonic() >= self._deadline:
                    raise EnvServerError(
                        f"{error}, and serve.reconnect_timeout ({self._reconnect_timeout:g} s) is over"
                    ) from None
            await asyncio.sleep(min(0.1 * tries, 2.0))

    def _lose(self, replica: _Replica) -> None:
        assert replica.connection
        address, replica.connection = replica.connection.address, None
        self._up.remove(replica)
        self._losses += 1
        if not self._up:
            self._deadline = time.monotonic() + self._reconnect_timeout
            self.up.clear()
        log.warning(
            "Lost the env-server of %s at %s; its %d episodes will replay", self.name, address, len(replica.handlers)
        )
        for number in list(replica.handlers):
            if handler := replica.handlers.get(number):
                self._forget(number)
                handler(wire.Lost(number, "was lost with its env-server", "unknown"))

    def _give_up(self, replica: _Replica, error: Exception) -> None:
        if any(other.maintainer and not other.maintainer.done() for other in self._replicas if other is not replica):
            log.warning("Gave up on one env-server of %s: %s", self.name, error)
        else:
            self.failure = f"gave up on the env-server of {self.name}: {error}"


def _identity(description: wire.Description) -> object:
    """What the servers must agree on. Operational options, such as the path of the data, may differ."""
    options = {name: value for name, value in description.options.items() if name not in description.operational}
    return description.name, description.code, description.seats, options


def _mismatch(difference: str, first: str) -> EnvServerError:
    message = f"{difference} than the run began with at {first}"
    return EnvServerError(message, wire.Refusal(0, message))

"""The orchestrator's link to a source's env-servers, kept up through restarts and outages."""

import asyncio
import itertools
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from evalstream.store.plan import PlannedTask
from evalstream.wire import messages as wire
from orchestrator.servers.connection import Connection, Died, LinkError, ServerLocator, Unreachable

log = logging.getLogger("evalstream")

_CONTACT_SECONDS = 10.0
_CONTACT_SECONDS_AMONG_SEVERAL = 3.0  # the run does not depend on any one, and it can join later
_STRAGGLER_SECONDS = 30.0  # so that a short run is not all dispatched to the first server that is ready
_FAILED_STARTS = 5  # a kill may have nothing to do with the taskset
_LOSSES_WITHOUT_PROGRESS = 10  # for each server
_LAST = wire.Done, wire.Lost, wire.Tasks, wire.Refusal

# Several runs may share a server, which routes by id alone.
_ids = itertools.count((int.from_bytes(os.urandom(8)) >> 2) + 1)

Handler = Callable[[wire.ToClient], None]
Survey = Callable[[wire.Description, str], tuple[int, int | None, bytes]]
"""From what the server at an address plays to the count, shuffle seed and rules to ask it for. May refuse it."""


@dataclass(eq=False)
class _Replica:
    place: ServerLocator
    connection: Connection | None = None
    """Set while it is up."""
    handlers: dict[int, Handler] = field(default_factory=dict)
    keeper: asyncio.Task[None] | None = None


class EnvServerGroup:
    """Each episode goes to the server that has the fewest. The link is up while any of them is."""

    description: wire.Description
    tasks: list[PlannedTask]

    def __init__(
        self, name: str, places: Sequence[ServerLocator], survey: Survey, secret: str, startup: float, patience: float
    ) -> None:
        self.name = name
        self.is_up = False
        self.on_up: Callable[[], None] = lambda: None
        self._on_failure: Callable[[str], None] = lambda reason: None
        self._replicas = [_Replica(place) for place in places]
        self._up: list[_Replica] = []
        self._holders: dict[int, _Replica] = {}
        self._survey = survey
        self._secret = secret
        self._startup = startup
        self._patience = patience
        self._contact = _CONTACT_SECONDS if len(places) == 1 else _CONTACT_SECONDS_AMONG_SEVERAL
        self._first = ""
        """The address of the server that the others must agree with."""
        self._deadline = math.inf
        self._losses = 0

    @property
    def on_failure(self) -> Callable[[str], None]:
        return self._on_failure

    @on_failure.setter
    def on_failure(self, callback: Callable[[str], None]) -> None:
        """A new listener may have missed a failure, as between two online evals, so the link tries afresh."""
        self._on_failure = callback
        if all(replica.keeper and replica.keeper.done() for replica in self._replicas):
            self._deadline, self._losses = time.monotonic() + self._patience, 0
            for replica in self._replicas:
                replica.keeper = asyncio.create_task(self._keep(replica))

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
                replica.keeper = replica.keeper or task
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
        reasons = "; ".join(dict.fromkeys(map(str, absent)))
        if deadline is None:
            raise Unreachable(reasons)
        if absent:
            log.warning("%s: %s. The run goes on with its other env-servers, and keeps trying", self.name, reasons)
        for task, replica in joins.items():
            if replica.keeper is task:
                replica.keeper = asyncio.create_task(self._join_late(replica, task))

    def open(self, handler: Handler) -> int:
        """A new id, whose messages go to `handler` until it is forgotten or its last one has come."""
        number = next(_ids)
        if not self._up:
            asyncio.get_running_loop().call_soon(handler, wire.Lost(number, "had no env-server", "other"))
            return number
        replica = self._up[0] if len(self._up) == 1 else min(self._up, key=lambda each: len(each.handlers))
        replica.handlers[number] = handler
        self._holders[number] = replica
        return number

    def forget(self, number: int) -> None:
        if replica := self._holders.pop(number, None):
            del replica.handlers[number]

    def send(self, message: wire.ToServer) -> None:
        if (replica := self._holders.get(message.id)) and replica.connection:
            replica.connection.send(message)

    def note_progress(self) -> None:
        self._losses = 0

    def close(self) -> None:
        self.is_up = False
        for replica in self._replicas:
            if replica.keeper:
                replica.keeper.cancel()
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
                replica.keeper = asyncio.create_task(self._keep(replica))
                return

    async def _join_late(self, replica: _Replica, first_try: asyncio.Task[None]) -> None:
        try:
            await first_try
        except Exception:
            await self._keep(replica)

    async def _join(self, replica: _Replica, contact: float, surveyed: bool) -> None:
        def receive(message: wire.ToClient) -> None:
            if handler := replica.handlers.get(message.id):
                if isinstance(message, _LAST):
                    del replica.handlers[message.id]
                    self._holders.pop(message.id, None)
                handler(message)

        connection = Connection(await replica.place.locate(), self._secret, receive)
        try:
            description = await connection.greet(contact, self._startup, replica.place.is_ours)
            if self._first and _essence(description) != _essence(self.description):
                raise _mismatch(f"the env-server at {connection.address} has other code or options", self._first)
            if surveyed:
                await self._choose_tasks(replica, connection, description)
        except BaseException:
            connection.close()
            raise
        replica.connection = connection
        self._up.append(replica)
        self.is_up, self._deadline = True, math.inf

    async def _choose_tasks(self, replica: _Replica, connection: Connection, description: wire.Description) -> None:
        survey = wire.Survey(next(_ids), *self._survey(description, connection.address))
        answer: asyncio.Future[wire.ToClient] = asyncio.get_running_loop().create_future()
        replica.handlers[survey.id] = answer.set_result
        connection.send(survey)
        try:
            if not await connection.until(answer, self._startup):
                raise LinkError(f"its tasks did not load within serve.startup_timeout ({self._startup:g} s)")
        finally:
            replica.handlers.pop(survey.id, None)
        match answer.result():
            case wire.Refusal() as refusal:
                raise LinkError(refusal.message, refusal)
            case wire.Lost(cause=cause):
                raise Died(f"its process {cause} while loading the tasks")
            case wire.Tasks(tasks=tasks) if not self._first:
                self._first, self.description, self.tasks = connection.address, description, tasks
            case wire.Tasks(tasks=tasks) if tasks != self.tasks:
                raise _mismatch(f"the env-server at {connection.address} has other tasks", self._first)

    async def _keep(self, replica: _Replica) -> None:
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
            self.on_up()

    async def _rejoin(self, replica: _Replica) -> None:
        if self._losses >= _LOSSES_WITHOUT_PROGRESS * len(self._replicas):
            raise LinkError(f"it was lost {self._losses} times in a row with no progress")
        for tries in itertools.count():
            contact = _CONTACT_SECONDS if replica.place.is_ours else min(self._contact, self._patience)
            try:
                # With no other server to differ from, each episode's check of its own task is enough.
                await self._join(replica, contact, surveyed=len(self._replicas) > 1)
                return
            except LinkError as error:
                if error.refusal:
                    raise
                if time.monotonic() >= self._deadline:
                    raise LinkError(f"{error}, and serve.reconnect_timeout ({self._patience:g} s) is over") from None
            await asyncio.sleep(min(0.1 * tries, 2.0))

    def _lose(self, replica: _Replica) -> None:
        assert replica.connection
        address, replica.connection = replica.connection.address, None
        self._up.remove(replica)
        self._losses += 1
        if not self._up:
            self.is_up, self._deadline = False, time.monotonic() + self._patience
        log.warning(
            "Lost the env-server of %s at %s; its %d episodes will replay", self.name, address, len(replica.handlers)
        )
        for number in list(replica.handlers):
            if handler := replica.handlers.get(number):
                self.forget(number)
                handler(wire.Lost(number, "was lost with its env-server", "unknown"))

    def _give_up(self, replica: _Replica, error: Exception) -> None:
        if any(other.keeper and not other.keeper.done() for other in self._replicas if other is not replica):
            log.warning("Gave up on one env-server of %s: %s", self.name, error)
        else:
            self._on_failure(f"gave up on the env-server of {self.name}: {error}")


def _essence(description: wire.Description) -> object:
    """What servers must agree on. Where its data lies is each one's own affair."""
    options = {name: value for name, value in description.options.items() if name not in description.operational}
    return description.name, description.code, description.seats, options


def _mismatch(difference: str, first: str) -> LinkError:
    message = f"{difference} than the run began with at {first}"
    return LinkError(message, wire.Refusal(0, message))

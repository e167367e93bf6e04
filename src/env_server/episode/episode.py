"""The `Episode` that a taskset's `run` is given."""

import asyncio
import contextlib
import dataclasses
import functools
import random
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from env_server.episode.chat import HarnessedChat, LiveChat
from env_server.episode.model_calls import Calls, TooLarge, Trace, encode_prompt
from env_server.episode.seat_setup import SeatSetup, sandbox_needs
from env_server.episode.tools import invoke, load_pydantic, signature_of
from env_server.ipc.worker_status import PHASES
from env_server.worker.loop_accounting import EpisodeAccount
from evalstream.endpoint import Endpoint
from evalstream.episode import Chat, Episode, Link, PhaseName, PhaseScope, Tool
from evalstream.errors import EpisodeError
from evalstream.harness import Harness
from evalstream.limits import TOOL_OUTPUT_BYTES, too_large
from evalstream.messages import Message, Reply
from evalstream.sandbox import Sandbox
from evalstream.system.json_values import digest, dumps, loads, plain
from evalstream.taskset import Taskset
from evalstream.wire.messages import Dispatch, Entered, SeatRules, ToClient

if TYPE_CHECKING:
    from env_server.sandbox.lease import Lease

Failure = TypeVar("Failure", bound=EpisodeError)

_LOOSE_TRACES = 32  # how far back `complete` looks for the call that a new one continues


class LiveEpisode(Episode):
    def __init__(
        self,
        dispatch: Dispatch,
        rules: Mapping[str, SeatRules],
        account: EpisodeAccount,
        send: Callable[[ToClient], None],
        taskset: Taskset,
        on_failure: Callable[[EpisodeError], None],
    ) -> None:
        self.taskset = taskset
        self.task: Any = None
        self.seat_setup: Mapping[str, SeatSetup] = {}
        self.lease: Lease | None = None
        self._on_failure = on_failure
        self.rollout = max(0, dispatch.rollout)
        self.earlier: Sequence[Link] = ()
        self.rules = rules
        self.account = account
        self.results = dispatch.results
        self.calls = Calls(dispatch.id, rules, account.clock, account.waited, send, self._out_of_time)
        self.diverged = False
        self.teardown: contextlib.AsyncExitStack | None = None
        self._dispatch = dispatch
        self._send = send
        self._loose: list[Trace] = []
        self._once: dict[str, int] = {}
        self._interruptible: set[asyncio.Timeout] = set()

    @functools.cached_property
    def rng(self) -> random.Random:
        return random.Random(self._dispatch.seed)

    def chat(self, seat: str = "agent", system: str | None = None, tools: Sequence[Tool] = ()) -> Chat:
        trace, own = self.calls.new_trace(seat), self.seat_setup[seat]
        if tools or own.harness is not Harness:
            self._prepare_for_tools()
        if own.harness is Harness:
            return LiveChat(self, trace, system, tools)
        return HarnessedChat(self, own.harness(self, seat, **own.harness_options), trace, system, tools)

    async def sandbox(self, seat: str = "agent") -> Sandbox:
        self.calls.check_seat(seat)
        if self.lease is None:
            from env_server.sandbox.lease import Lease

            self.lease = Lease(self, sandbox_needs(self.taskset, self.task, self.seat_setup))
            self.teardown = self.teardown or contextlib.AsyncExitStack()
            self.teardown.push_async_callback(self.lease.close)
        return await self.lease.get(seat)

    def fail(self, error: Failure) -> Failure:
        """Settle the episode as this error, so that no `except` can turn it into a score."""
        self._on_failure(error)
        return error

    def policy_has_acted(self, seat: str) -> bool:
        """Whether the state of this seat's sandbox may be the policy's doing."""
        return self.rules[seat].role == "policy" and self.calls.policy_has_acted

    async def complete(
        self,
        messages: Sequence[Message | Mapping[str, Any]],
        *,
        seat: str = "agent",
        tools: Sequence[Tool | Mapping[str, Any]] = (),
    ) -> Reply:
        prompt = encode_prompt(messages)
        if not all(isinstance(tool, Mapping) for tool in tools):
            self._prepare_for_tools()
        schemas = dumps([tool if isinstance(tool, Mapping) else signature_of(tool).schema for tool in tools])
        candidates = ((trace.shared(prompt), trace) for trace in reversed(self._loose) if trace.seat == seat)
        shared, closest = max(candidates, key=lambda pair: pair[0], default=(0, None))
        if closest is None or not shared:
            trace = self.calls.new_trace(seat)
        elif shared > len(closest.prompt):
            trace = closest
            self._loose = [other for other in self._loose if other is not closest]
        else:  # a branch: a trace of its own, whose opening is stored only once
            trace = dataclasses.replace(closest, number=self.calls.new_trace(seat).number)
        reply = await self.calls.ask_encoded(trace, prompt, schemas)
        self._loose = [*self._loose[-_LOOSE_TRACES:], trace]
        return reply

    @property
    def last_completed(self) -> int | None:
        """The number of the call that `complete` has just returned from."""
        return self._loose[-1].call

    def endpoint(self, seat: str = "agent") -> contextlib.AbstractAsyncContextManager[Endpoint]:
        from env_server.endpoint.lifecycle import open_endpoint

        return open_endpoint(self, seat)

    def phase(self, name: PhaseName, *, timeout: float | None = None) -> PhaseScope:
        if name not in PHASES:
            raise ValueError(f"there is no phase {name!r}; choose from {', '.join(PHASES)}")
        before = self.account.clock.phase
        self._enter(name, timeout)
        return _Scope(lambda: self._enter(before))

    async def once(self, fn: Callable[..., Any], *args: Any) -> Any:
        try:
            call = digest([getattr(fn, "__name__", type(fn).__name__), args])
        except TypeError as error:
            raise TypeError(f"once() knows a call by its arguments, so JSON must hold them: {error}") from None
        self._once[call] = self._once.get(call, 0) + 1
        name = f"once:{call}:{self._once[call]}"
        if (value := self.results.get(name)) is None:
            value = dumps(plain(await invoke(fn, self.account.in_thread, *args)))
            if len(value) > TOOL_OUTPUT_BYTES:
                raise TooLarge(too_large("the result of once()", TOOL_OUTPUT_BYTES))
            await self.calls.keep_now(name, value)
        return loads(value)

    @contextlib.asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """Inside, the rollout's deadline raises `LimitReached`, which the taskset may catch and still score."""
        try:
            async with asyncio.timeout(None) as scope:
                self._interruptible.add(scope)
                try:
                    yield
                finally:
                    self._interruptible.discard(scope)
        except TimeoutError:
            if not scope.expired():
                raise
            raise self.calls.reach("timeout") from None

    def interrupt(self) -> bool:
        """The rollout's time is up. Returns whether the taskset can be told so."""
        if not self._interruptible:
            return False
        self.calls.reach("timeout")
        return True

    def _prepare_for_tools(self) -> None:
        with self.account.clock.paused():
            load_pydantic()

    def _out_of_time(self) -> None:
        for scope in self._interruptible:
            if not scope.expired():
                scope.reschedule(0)
        self._enter("scoring")

    def _enter(self, phase: str, timeout: float | None = None) -> None:
        if phase == "rollout" and self.calls.out_of_time:
            phase, timeout = "scoring", None
        clock = self.account.clock
        if phase != clock.phase:
            self._send(Entered(self._dispatch.id, phase))
        clock.switch(phase, timeout)
        self.account.publish_deadline()


@dataclasses.dataclass
class _Scope:
    leave: Callable[[], None]

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.leave()

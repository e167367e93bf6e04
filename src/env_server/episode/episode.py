"""The `Episode` that a taskset's `run` is given."""

import contextlib
import functools
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from env_server.dispatch.call_options import check_options, encode_options
from env_server.dispatch.context import DispatchContext
from env_server.dispatch.model_requests import TooLarge
from env_server.episode.chat import HarnessedChat, LiveChat
from env_server.episode.tools import invoke, load_pydantic, signature_of
from env_server.ipc.worker_status import PHASES
from env_server.sandbox.seat_setup import SeatSetup, sandbox_needs
from evalstream import likelihood
from evalstream.endpoint import Endpoint
from evalstream.episode import Chat, Episode, Link, PhaseName, PhaseScope, Tool, ToolChoice
from evalstream.harness import Harness
from evalstream.likelihood import Likelihood
from evalstream.limits import TOOL_OUTPUT_BYTES, too_large
from evalstream.messages import Message, Reply
from evalstream.sandbox import Sandbox
from evalstream.system.json_values import digest, dumps, loads, plain
from evalstream.taskset import Taskset

if TYPE_CHECKING:
    from env_server.sandbox.lease import Lease


class LiveEpisode(Episode):
    """Sandboxes and endpoints are imported on first use, so that a worker that needs neither starts sooner."""

    def __init__(
        self,
        context: DispatchContext,
        taskset: Taskset,
        task: Any,
        earlier: Sequence[Link],
        seat_setup: Mapping[str, SeatSetup],
    ) -> None:
        self.context = context
        self.taskset = taskset
        self.task = task
        self.earlier = earlier
        self.rollout = max(0, context.dispatch.rollout)
        self.lease: Lease | None = None
        self._seat_setup = seat_setup
        self._uses: Counter[str] = Counter()

    @functools.cached_property
    def rng(self) -> random.Random:
        return random.Random(self.context.dispatch.seed)

    @functools.cached_property
    def seed(self) -> int:
        return int(self.context.dispatch.seed.partition("/")[0])  # it is "seed/task/rollout"

    def chat(self, seat: str = "agent", system: str | None = None, tools: Sequence[Tool] = ()) -> Chat:
        trace, setup = self.context.requests.new_trace(seat), self._seat_setup[seat]
        if tools or setup.harness is not Harness:
            self._prepare_for_tools()
        if setup.harness is Harness:
            return LiveChat(self.context, trace, system, tools)
        return HarnessedChat(self.context, setup.harness(self, seat, **setup.harness_options), trace, system, tools)

    async def complete(
        self,
        messages: Sequence[Message | Mapping[str, Any]],
        *,
        seat: str = "agent",
        tools: Sequence[Tool | Mapping[str, Any]] = (),
        sampling: Mapping[str, Any] | None = None,
        tool_choice: ToolChoice | None = None,
        response_format: Mapping[str, Any] | None = None,
    ) -> Reply:
        if not all(isinstance(tool, Mapping) for tool in tools):
            self._prepare_for_tools()
        schemas = dumps([tool if isinstance(tool, Mapping) else signature_of(tool).schema for tool in tools])
        options = encode_options(check_options(sampling, tool_choice, response_format), schemas)
        if self.context.requests.is_oracle(seat) and isinstance(solved := await self.reference_solution(), Reply):
            return solved
        reply, _ = await self.context.requests.complete(seat, messages, schemas, options)
        return reply

    async def reference_solution(self) -> str | Reply | None:
        """What the oracle answers in place of a model."""
        self.context.requests.policy_has_acted = True
        async with self.context.interruptible():
            return await self.taskset.solve(self.task, self)

    async def likelihood(self, context: str, continuations: Sequence[str], *, seat: str = "agent") -> list[Likelihood]:
        requests, message = self.context.requests, likelihood.write_request(context, continuations)
        return likelihood.read_reply(await requests.ask(requests.new_trace(seat), [message], b"[]"))

    async def sandbox(self, seat: str = "agent") -> Sandbox:
        if self.lease is None:
            from env_server.sandbox.lease import Lease

            self.lease = Lease(self.context, self._seat_setup, sandbox_needs(self.taskset, self.task, self._seat_setup))
        return await self.lease.get(seat)

    @contextlib.asynccontextmanager
    async def endpoint(self, seat: str = "agent") -> AsyncIterator[Endpoint]:
        from env_server.endpoint.lifecycle import open_endpoint

        self.context.requests.check_seat(seat)
        async with open_endpoint(self.context, seat, self.numbered(seat)) as endpoint:
            yield endpoint

    def phase(self, name: PhaseName, *, timeout: float | None = None, restart: bool = False) -> PhaseScope:
        if name not in PHASES:
            raise ValueError(f"there is no phase {name!r}; choose from {', '.join(PHASES)}")
        before = self.context.account.clock.phase
        if restart:
            self.context.restart_phase(name)
        self.context.enter_phase(name, timeout)
        return _PhaseScope(lambda: self.context.enter_phase(before))

    async def once(self, fn: Callable[..., Any], *args: Any) -> Any:
        try:
            call = digest([getattr(fn, "__name__", type(fn).__name__), args])
        except TypeError as error:
            raise TypeError(f"once() knows a call by its arguments, so JSON must hold them: {error}") from None
        name = self.numbered(f"once:{call}")
        if (value := self.context.dispatch.results.get(name)) is None:
            value = dumps(plain(await invoke(fn, self.context.account.in_thread, *args)))
            if len(value) > TOOL_OUTPUT_BYTES:
                raise TooLarge(too_large("the result of once()", TOOL_OUTPUT_BYTES))
            await self.context.requests.record_result_and_wait(name, value)
        return loads(value)

    def numbered(self, name: str) -> str:
        """Add a count of this name's uses, so that a replay finds what each use recorded."""
        self._uses[name] += 1
        return f"{name}:{self._uses[name]}"

    def _prepare_for_tools(self) -> None:
        with self.context.account.clock.paused():
            load_pydantic()


class _PhaseScope:
    def __init__(self, leave: Callable[[], None]) -> None:
        self._leave = leave

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._leave()

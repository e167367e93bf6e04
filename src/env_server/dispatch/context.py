"""The state of one dispatch that its chats, endpoints and sandboxes share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar

from env_server.dispatch.loop_accounting import EpisodeAccount
from env_server.dispatch.model_requests import ModelRequests
from evalstream.errors import EpisodeError
from evalstream.wire.messages import Dispatch, Entered, SeatRules, ToClient

Failure = TypeVar("Failure", bound=EpisodeError)


class DispatchContext:
    def __init__(
        self,
        dispatch: Dispatch,
        rules: Mapping[str, SeatRules],
        account: EpisodeAccount,
        send: Callable[[ToClient], None],
        on_failure: Callable[[EpisodeError], None],
    ) -> None:
        self.dispatch = dispatch
        self.rules = rules
        self.account = account
        self.requests = ModelRequests(dispatch.id, rules, account.clock, account.waited, send, self._on_out_of_time)
        self.diverged = False
        """On a replay, a tool failed that had succeeded, or the reverse."""
        self._send = send
        self._on_failure = on_failure
        self._interruptible: set[asyncio.Timeout] = set()

    def fail(self, error: Failure) -> Failure:
        """End the episode with this error, so that no `except` in the taskset can turn it into a score."""
        self._on_failure(error)
        return error

    def policy_has_acted(self, seat: str) -> bool:
        """Whether the policy may have changed this seat's sandbox."""
        return self.rules[seat].role == "policy" and self.requests.policy_has_acted

    def restart_phase(self, phase: str) -> None:
        self.account.clock.restart(phase)
        self.requests.out_of_time &= phase != "rollout"

    def enter_phase(self, phase: str, timeout: float | None = None) -> None:
        if phase == "rollout" and self.requests.out_of_time:
            phase, timeout = "scoring", None
        clock = self.account.clock
        if phase != clock.phase:
            self._send(Entered(self.dispatch.id, phase))
        clock.switch(phase, timeout)
        self.account.publish_deadline()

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
            raise self.requests.hit_limit("timeout") from None

    def interrupt(self) -> bool:
        """Raise the rollout's timeout in every `interruptible` block. Returns whether there was one."""
        if self._interruptible:
            self.requests.hit_limit("timeout")
        return bool(self._interruptible)

    def _on_out_of_time(self) -> None:
        for scope in self._interruptible:
            if not scope.expired():
                scope.reschedule(0)
        self.enter_phase("scoring")

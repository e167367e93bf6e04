"""What a taskset's `run` can do. The env-server supplies the implementation."""

import functools
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal, Protocol

from evalstream.endpoint import Endpoint
from evalstream.likelihood import Likelihood
from evalstream.messages import Content, Message, Reply
from evalstream.sandbox import Sandbox
from evalstream.score import Score

PhaseName = Literal["setup", "rollout", "scoring"]
Tool = Callable[..., Any]
ToolChoice = Literal["auto", "none", "required"] | Mapping[str, Any]


@dataclass(frozen=True)
class Link:
    """A task that was finished earlier in the same rollout of a chain."""

    task: Any
    score: Score


class PhaseScope(Protocol):
    def __enter__(self) -> None: ...

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None: ...


class Chat(ABC):
    """One conversation with one seat."""

    messages: list[Message]
    """The conversation so far. It may be edited between calls, to add examples or to drop old turns."""
    reply: Reply | None
    """The latest reply in full."""

    @abstractmethod
    async def say(
        self,
        content: Content | None = None,
        *,
        sampling: Mapping[str, Any] | None = None,
        tool_choice: ToolChoice | None = None,
        response_format: Mapping[str, Any] | None = None,
    ) -> str:
        """Send a user message, run tool calls until the model answers, and return the answer's text.

        Reasoning is left out. Without `content`, the model answers `messages` as they stand. Raises
        `LimitReached` at a turn, token, context or time limit. The other arguments are those of `Episode.complete`,
        and hold for each call on the way, except that a tool call is forced only in the first.
        """

    @abstractmethod
    async def use(self, tool: Tool, /, *args: Any) -> str:
        """Run a tool as if the model had called it, and return what the model would be told.

        A replay runs it again but returns the first result, so the text is safe to put in a prompt.
        """

    @abstractmethod
    def reject(self) -> None:
        """Discard the last reply: its cost counts, but it leaves the conversation and is never replayed.

        `say` with the same content, or with none, then asks the same question again.
        """


class Episode(ABC):
    """One rollout of one task."""

    rollout: int
    """Which rollout of the task this is, from 0."""
    earlier: Sequence[Link]
    """The links of the chain that came before this task."""

    @property
    @abstractmethod
    def rng(self) -> random.Random:
        """Seeded from the run's seed, the task and the rollout, so that two models get the same random draws."""

    @functools.cached_property
    def seed(self) -> int:
        """The run's seed, for a draw that must be the same in every rollout."""
        raise NotImplementedError  # not abstract, and settable, so that a user's stand-in for an episode still works

    @abstractmethod
    def chat(self, seat: str = "agent", system: str | None = None, tools: Sequence[Tool] = ()) -> Chat:
        """Start a conversation. Tools are typed functions, sync or async; the model reads their docstrings."""

    @abstractmethod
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
        """Make one recorded model call. Tools, as functions or JSON schemas, are offered but not run.

        `sampling` takes the keys of the config's table, which wins where it sets one too. `tool_choice` and
        `response_format` are written as for Chat Completions, whatever dialect the seat speaks.
        """

    async def likelihood(self, context: str, continuations: Sequence[str], *, seat: str = "agent") -> list[Likelihood]:
        """How likely the model finds each continuation of the plain text `context`, as one recorded call.

        White space that ends the context counts as the continuation's, and so does a token that spans the two.
        """
        raise NotImplementedError  # not abstract, so that a user's stand-in for an episode need not have it

    @abstractmethod
    def endpoint(self, seat: str = "agent") -> AbstractAsyncContextManager[Endpoint]:
        """A private OpenAI-compatible endpoint, open inside `async with`, whose requests are calls of this seat.

        It is for code with a client of its own. A limit that such code runs into ends the block with `LimitReached`.
        """

    @abstractmethod
    async def sandbox(self, seat: str = "agent") -> Sandbox:
        """That seat's sandbox, started on first use and removed when the episode ends.

        Waiting for it is not charged to any phase. `Taskset.sandboxes` says what it must have.
        """

    @abstractmethod
    def phase(self, name: PhaseName, *, timeout: float | None = None, restart: bool = False) -> PhaseScope:
        """Switch to the deadline of that phase; in a `with` block, switch back at its end.

        An episode starts in "rollout". `timeout` is the task's own deadline, used unless the config sets one.
        A deadline is for all the time spent in its phase; `restart` counts from now, even if it had passed.
        """

    @abstractmethod
    async def once(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Run an outside call and record its result, as JSON. A replay returns the record without calling."""

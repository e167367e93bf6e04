"""A recursive language model: the task's text is a variable in a REPL, from which the model can call itself."""

import asyncio
import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from env_server.episode.chat import LiveChat
from env_server.episode.episode import LiveEpisode
from env_server.episode.tools import ToolFailed
from env_server.harnesses.code_actions import CodeActions
from env_server.harnesses.repl import CannotStart, Refused, Repl
from evalstream.episode import Chat, Episode, Tool
from evalstream.errors import LimitReached
from evalstream.messages import Content, text_of
from evalstream.sandbox import SandboxError

_NO_PYTHON = "the rlm harness needs python3 in the sandbox"
_AT_ONCE = 8  # sub-calls of one batch, which the run's concurrency limit does not count


@dataclasses.dataclass
class _Tree:
    """State that a chat shares with all its sub-calls."""

    calls: int = 0
    has_python: bool = False


class RLM(CodeActions):
    languages = ("python", "py", "repl")

    max_depth: Annotated[int, Field(ge=0, le=8)] = 1
    """Levels of sub-calls. Those of the last level are plain calls, and the others have a REPL of their own."""
    max_sub_calls: Annotated[int, Field(ge=0)] = 256
    """Sub-calls in one chat, over all levels."""
    max_prompt: Annotated[int, Field(ge=100)] = 8000
    """Characters of the task's text that the model is shown: its start and its end. `context` holds it all."""

    def __init__(self, episode: Episode, seat: str, **options: Any) -> None:
        super().__init__(episode, seat, **options)
        assert isinstance(episode, LiveEpisode)
        self._dispatch = episode.context
        self._options = options
        self._tree = _Tree()
        self._context = ""
        self._repl: Repl | None = None

    def instructions(self) -> str:
        sub_calls = (
            " `llm(prompt)` returns a language model's reply, and `llm_batch(prompts)` a list of replies. That model "
            "sees only the prompt, so use it to read pieces of text that are too long for you."
        )
        return (
            "You work in a Python REPL on a Linux machine. Variables stay from one run to the next, and you see only "
            "what your code prints. `context` is a string that holds the whole of the user's message, which may have "
            f"been shortened for you.{sub_calls if self.max_depth else ''} Use `subprocess` for shell commands. Code "
            f"is interrupted after {self.timeout:g} seconds.\n{self.how_to_act()}"
        )

    def actions(self) -> Sequence[Tool]:
        return (self.python,)

    async def say(self, chat: Chat, content: Content | None) -> str:
        await self._check_for_python()
        if content is None:  # the taskset has written the messages itself
            asked = [message for message in chat.messages[-1:] if message["role"] == "user"]
            content = chat.messages.pop()["content"] if asked and not self._context else None
        if content is not None:
            self._context = text_of(content)
            content = self._shorten(content)
        return await super().say(chat, content)

    async def python(self, code: str) -> str:
        """Run Python in the REPL, and see what it prints."""
        sandbox = await self.episode.sandbox(self.seat)
        self._repl = self._repl or Repl(sandbox, self._context, self._ask)
        self._repl.context = self._context
        try:
            done = await self._repl.execute(code, self.timeout, self.max_output)
        except CannotStart as error:
            if self._tree.has_python:
                raise ToolFailed(f"Error: the REPL cannot start: {error}") from None
            raise SandboxError(f"{_NO_PYTHON}: {error}") from None
        self._tree.has_python = True
        if done.timed_out or done.exit_code:
            raise ToolFailed(self.report(dataclasses.replace(done, exit_code=0)))
        return self.report(done)

    async def _check_for_python(self) -> None:
        """Fail before the first request if Python is missing. Otherwise only episodes that run no code are scored."""
        if self._tree.has_python or self._dispatch.policy_has_acted(self.seat):
            return
        if (await (await self.episode.sandbox(self.seat)).run("command -v python3")).exit_code:
            raise self._dispatch.fail(SandboxError(f"{_NO_PYTHON}; the bash harness does not"))

    def _shorten(self, content: Content) -> Content:
        text, half = self._context, self.max_prompt // 2
        if len(text) <= self.max_prompt:
            return content
        note = f"[{len(text) - 2 * half:,} characters left out; `context` holds all {len(text):,}]"
        shown = f"{text[:half]}\n{note}\n{text[-half:]}"
        if isinstance(content, str):
            return shown
        return [{"type": "text", "text": shown}, *(part for part in content if part.get("type", "text") != "text")]

    async def _ask(self, prompts: list[str]) -> list[str]:
        self._tree.has_python = True
        if not self.max_depth:
            raise Refused("sub-calls are switched off")
        if len(prompts) > (left := self.max_sub_calls - self._tree.calls):
            raise Refused(f"only {left} of {self.max_sub_calls} sub-calls are left")
        self._tree.calls += len(prompts)
        gate = asyncio.Semaphore(_AT_ONCE)
        # All are waited for, so that which calls were made does not depend on which failed first.
        replies = await asyncio.gather(*(self._sub_call(prompt, gate) for prompt in prompts), return_exceptions=True)
        for failure in sorted((reply for reply in replies if isinstance(reply, BaseException)), key=_is_refusal):
            raise failure
        return list(map(str, replies))

    async def _sub_call(self, prompt: str, gate: asyncio.Semaphore) -> str:
        async with gate:
            trace = self._dispatch.requests.new_trace(self.seat, by_policy=True)
            try:
                if self.max_depth == 1:
                    return await LiveChat(self._dispatch, trace, None, ()).say(prompt)
                inner = RLM(self.episode, self.seat, **self._options | {"max_depth": self.max_depth - 1})
                inner._tree = self._tree
                answer = await inner.say(LiveChat(self._dispatch, trace, inner.instructions(), inner.tools()), prompt)
            except LimitReached as limit:
                if limit.stop != "context":
                    raise
                raise Refused(f"a prompt of {len(prompt):,} characters is too long for the model") from None
            if inner._repl is not None:
                await inner._repl.close()
            return answer


def _is_refusal(failure: BaseException) -> bool:
    return isinstance(failure, Refused)

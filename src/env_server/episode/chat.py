"""A conversation: ask, run the tools that are called for, and ask again until there is an answer."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from env_server.dispatch.call_options import Options, check_options, encode_options, forces_a_call
from env_server.dispatch.context import DispatchContext
from env_server.dispatch.model_requests import Trace
from env_server.episode.tools import call_tool, run_tool, signature_of
from evalstream.episode import Chat, Tool, ToolChoice
from evalstream.errors import LimitReached
from evalstream.harness import Harness
from evalstream.messages import PAUSED, Content, Message, Reply
from evalstream.sandbox import SandboxError
from evalstream.system.json_values import digest, dumps, loads, plain


class LiveChat(Chat):
    def __init__(self, context: DispatchContext, trace: Trace, system: str | None, tools: Sequence[Tool]) -> None:
        self.messages = [{"role": "system", "content": system}] if system else []
        self.reply = None
        self._context = context
        self._trace = trace
        self._tools = {signature_of(tool).name: tool for tool in tools} if tools else {}
        if len(self._tools) < len(tools):
            raise ValueError("two tools of one chat have the same name")
        self._schemas = dumps([signature_of(tool).schema for tool in tools]) if tools else b"[]"
        self._asked: Content | None = None
        self._unanswered = False
        """The last reply was rejected, so saying the same again adds no second message."""
        self._uses: dict[str, int] = {}
        self.outer_options: Options = {}
        """What the taskset gave to the `say` that a harness is now carrying out."""

    async def say(
        self,
        content: Content | None = None,
        *,
        sampling: Mapping[str, Any] | None = None,
        tool_choice: ToolChoice | None = None,
        response_format: Mapping[str, Any] | None = None,
    ) -> str:
        _check_content(content)
        options = self.outer_options | check_options(sampling, tool_choice, response_format)
        if content is not None and not (self._unanswered and content == self._asked):
            self.messages.append({"role": "user", "content": content})
            self._asked = content
        self._unanswered = False
        while True:
            encoded = encode_options(options, self._schemas)
            self.reply = await self._context.requests.ask(self._trace, self.messages, self._schemas, encoded)
            if options and forces_a_call(options):  # forced again, the model could never answer
                del options["tool_choice"]
                self.outer_options.pop("tool_choice", None)
            self.messages.append(self.reply.as_message())
            if not (calls := self.reply.tool_calls) and self.reply.finish_reason != PAUSED:
                return self.reply.text
            for index, call in enumerate(calls):
                run = functools.partial(run_tool, self._tools, call, self._context.account.in_thread)
                result = await self._run_recorded(f"tool:{self._trace.turn}:{index}", run)
                self.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    async def use(self, tool: Tool, /, *args: Any) -> str:
        call = digest([getattr(tool, "__name__", type(tool).__name__), plain(args, lenient=True)])
        name = f"use:{self._trace.turn or self._trace.number}:{call}"
        self._uses[name] = self._uses.get(name, 0) + 1
        run = functools.partial(call_tool, tool, self._context.account.in_thread, *args)
        return await self._run_recorded(f"{name}:{self._uses[name]}", run)

    def reject(self) -> None:
        if self.reply is None or self.messages[-1:] != [self.reply.as_message()]:
            raise RuntimeError("reject() must follow the say() whose reply it voids")
        self._context.requests.reject(self._trace.request)
        self.messages.pop()
        self.reply = None
        self._unanswered = True

    async def _run_recorded(self, name: str, run: Callable[[], Awaitable[tuple[bool, str]]]) -> str:
        """Run a tool. On a replay it runs again, to rebuild its state, but the model sees the first result."""
        context = self._context
        try:
            async with context.interruptible():
                ok, content = await run()
            result = {"ok": ok, "content": content}
        except LimitReached as limit:
            result = {"ok": False, "limit": limit.stop}
        except SandboxError as error:
            context.fail(error)
            raise
        if (recorded := context.dispatch.results.get(name)) is None:
            context.requests.record_result(name, dumps(result))
        else:
            now, result = result, loads(recorded)
            context.diverged |= now["ok"] != result["ok"]
        if "limit" in result:
            raise context.requests.hit_limit(result["limit"])  # type: ignore[arg-type]
        return str(result["content"])


class HarnessedChat(Chat):
    """The same conversation, with the harness's tools, instructions and `say`."""

    def __init__(
        self, context: DispatchContext, harness: Harness, trace: Trace, system: str | None, tools: Sequence[Tool]
    ) -> None:
        own = {signature_of(tool).name for tool in tools}
        added = [tool for tool in harness.tools() if signature_of(tool).name not in own]
        system = "\n\n".join(filter(None, [system, harness.instructions()]))
        self._chat = LiveChat(context, trace, system, [*tools, *added])
        self._harness = harness
        self._asked: Content | None = None
        self._unanswered = False

    @property
    def messages(self) -> list[Message]:
        return self._chat.messages

    @messages.setter
    def messages(self, messages: list[Message]) -> None:
        self._chat.messages = messages

    @property
    def reply(self) -> Reply | None:
        return self._chat.reply

    @reply.setter
    def reply(self, reply: Reply | None) -> None:
        self._chat.reply = reply

    async def say(
        self,
        content: Content | None = None,
        *,
        sampling: Mapping[str, Any] | None = None,
        tool_choice: ToolChoice | None = None,
        response_format: Mapping[str, Any] | None = None,
    ) -> str:
        _check_content(content)
        self._chat.outer_options = check_options(sampling, tool_choice, response_format)
        again = self._unanswered and content in (None, self._asked)
        self._asked, self._unanswered = self._asked if again else content, False
        return await self._harness.say(self._chat, None if again else content)

    async def use(self, tool: Tool, /, *args: Any) -> str:
        return await self._chat.use(tool, *args)

    def reject(self) -> None:
        self._chat.reject()
        self._unanswered = True


def _check_content(content: Any) -> None:
    if content is not None and not isinstance(content, (str, list)):
        raise TypeError(f"say() takes text or a list of content parts, not {type(content).__name__}")

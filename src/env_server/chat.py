"""A conversation: ask, run the tools that are called for, and ask again until there is an answer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from env_server.calls import Trace
from env_server.tools import run_tool, signature_of
from evalstream.encoding import dumps, loads
from evalstream.episode import Chat, Tool
from evalstream.errors import LimitReached
from evalstream.messages import Content, Message, ToolCall

if TYPE_CHECKING:
    from env_server.episode import LiveEpisode


class LiveChat(Chat):
    def __init__(self, episode: "LiveEpisode", trace: Trace, system: str | None, tools: Sequence[Tool]) -> None:
        self.messages = [{"role": "system", "content": system}] if system else []
        self.reply = None
        self._episode = episode
        self._trace = trace
        self._tools = {signature_of(tool).name: tool for tool in tools}
        if len(self._tools) < len(tools):
            raise ValueError("two tools of one chat have the same name")
        self._schemas = dumps([signature_of(tool).schema for tool in tools])
        self._asked: Content | None = None
        self._unanswered = False

    async def say(self, content: Content | None = None) -> str:
        if content is not None and not isinstance(content, str | list):
            raise TypeError(f"say() takes text or a list of content parts, not {type(content).__name__}")
        if content is not None and not (self._unanswered and content == self._asked):
            self.messages.append({"role": "user", "content": content})
            self._asked = content
        self._unanswered = False
        while True:
            self.reply = await self._episode.calls.ask(self._trace, self.messages, self._schemas)
            self.messages.append(self.reply.as_message())
            if not (calls := self.reply.tool_calls):
                return self.reply.text
            for index, call in enumerate(calls):
                self.messages.append(await self._use(call, f"tool:{self._trace.turn}:{index}"))

    def reject(self) -> None:
        if self.reply is None or self.messages[-1:] != [self.reply.as_message()]:
            raise RuntimeError("reject() must follow the say() whose reply it voids")
        self._episode.calls.void(self._trace)
        self.messages.pop()
        self.reply = None
        self._unanswered = True

    async def _use(self, call: ToolCall, name: str) -> Message:
        """Run a tool. On a replay it runs again, to rebuild its state, but the model sees the first result."""
        episode = self._episode
        try:
            async with episode.interruptible():
                ok, content = await run_tool(self._tools, call, episode.account.in_thread)
            result = {"ok": ok, "content": content}
        except LimitReached as limit:
            result = {"ok": False, "limit": limit.stop}
        if (recorded := episode.results.get(name)) is None:
            episode.calls.keep(name, dumps(result))
        else:
            now, result = result, loads(recorded)
            episode.diverged |= now["ok"] != result["ok"]
        if "limit" in result:
            raise episode.calls.reach(result["limit"])  # type: ignore[arg-type]
        return {"role": "tool", "tool_call_id": call.id, "content": str(result["content"])}

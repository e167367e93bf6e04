"""The base of harnesses that run the model's code, whether it comes in tool calls or in fenced blocks."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from evalstream.episode import Chat, Tool
from evalstream.harness import Harness
from evalstream.messages import Content
from evalstream.sandbox import Completed

_OPENING = re.compile(r"( *)(`{3,})[ \t]*([^`\s]*)[^`]*")


class CodeActions(Harness):
    needs_sandbox = True
    languages: ClassVar[Sequence[str]]
    """The tags of the blocks that are run. The model is told the first."""

    calls: Literal["auto", "tools", "fenced"] = "auto"
    """With auto, tools are offered, and blocks are run for as long as the model has called no tool."""
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 180
    """Seconds for one command."""
    max_output: Annotated[int, Field(ge=100, le=1 << 20)] = 16_000
    """Bytes of a command's output that the model sees: its start and its end."""

    def actions(self) -> Sequence[Tool]:
        """Return the harness's tools. The first takes one argument, and also runs fenced blocks."""
        raise NotImplementedError

    def tools(self) -> Sequence[Tool]:
        return () if self.calls == "fenced" else self.actions()

    def how_to_act(self) -> str:
        run, tag = self.actions()[0].__name__, self.languages[0]
        block = f"write it in a fenced block that opens with ```{tag}, and stop: its output comes in the next message"
        ways = {
            "tools": f"To run something, call the {run} tool. When you have finished, answer without calling a tool.",
            "fenced": f"To run something, {block}. When you have finished, answer without such a block.",
            "auto": f"To run something, call the {run} tool. If you cannot call tools, {block}. "
            "When you have finished, answer with no tool call and no such block.",
        }
        return ways[self.calls]

    async def say(self, chat: Chat, content: Content | None) -> str:
        answer = await chat.say(content)
        while self._reads_blocks(chat) and (blocks := fenced_blocks(answer, self.languages)):
            outputs = [await chat.use(self.actions()[0], block) for block in blocks]
            answer = await chat.say("\n\n".join(f"Output:\n{output}" for output in outputs))
        return answer

    def report(self, done: Completed) -> str:
        """Format a command's output and exit code for the model."""
        notes = [done.stdout.rstrip("\n"), done.stderr.rstrip("\n")]
        if done.timed_out:
            notes.append(f"[killed after {self.timeout:g} seconds]")
        elif done.exit_code:
            notes.append(f"[exit code {done.exit_code}]")
        return "\n".join(filter(None, notes)) or "[no output]"

    def _reads_blocks(self, chat: Chat) -> bool:
        if self.calls == "auto":
            return not any(message["role"] == "tool" for message in chat.messages)
        return self.calls == "fenced"


def fenced_blocks(text: str, languages: Collection[str]) -> list[str]:
    """Extract the code blocks in these languages. An unclosed block was cut off, and is left out."""
    blocks = []
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (opening := _OPENING.fullmatch(line)):
            continue
        indent, fence, language = opening.groups()
        code: list[str] = []
        for inner in lines:
            if inner.strip().startswith(fence) and not inner.strip().strip("`"):
                if language.lower() in languages and "".join(code).strip():
                    blocks.append("\n".join(code))
                break
            code.append(inner.removeprefix(indent))
    return blocks

"""An episode's transcript as lines for a terminal, printed piece by piece as it grows."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from evalstream.messages import Reply
from evalstream.results.transcript import Call, Transcript
from evalstream.store.records import Outcome
from evalstream.system.json_values import dumps, loads
from launcher.console.text import duration, inert, plural


class TranscriptPrinter:
    def __init__(self) -> None:
        self._asked: set[str] = set()
        self._answered: set[str] = set()
        self._rejected: set[str] = set()
        self._failures = 0
        self._warned = False
        self._last: Call | None = None

    def new_lines(self, transcript: Transcript, live: bool) -> Iterator[str]:
        """The lines that have not been returned yet."""
        if transcript.damaged and not self._warned:
            self._warned = True
            yield _heading("(part of this episode's record is damaged, and is missing below)")
        calls = [*transcript.calls, *transcript.unanswered]
        waiting = live and transcript.outcome is None
        continued = {call.parent.id for call in calls if call.parent}
        for call in calls:
            if call.id not in self._asked:
                self._asked.add(call.id)
                yield from self._request(call)
                if call.reply is None:
                    yield _heading("(waiting for the reply)" if waiting else "(no reply came)")
            if call.reply is not None and call.id not in self._answered:
                self._answered.add(call.id)
                yield from self._turn_to(call)
                yield from _reply(call, call.reply)
            # The last tool results are in no later request, so they are shown here.
            if not waiting and call.id not in continued:
                for _, result in sorted(call.results.items()):
                    yield from self._turn_to(call)
                    yield from _message("tool", result)
            if call.rejected and call.id not in self._rejected:
                self._rejected.add(call.id)
                yield _heading("(the taskset rejected that reply)")
        for failure in transcript.failures[self._failures :]:
            yield from _block(f"failed call ({failure.seat}, {failure.cause})", failure.message)
        self._failures = len(transcript.failures)
        if transcript.outcome is not None:
            yield from _outcome(transcript.outcome)

    def _turn_to(self, call: Call) -> Iterator[str]:
        if self._last is None or (self._last.seat, self._last.trace) != (call.seat, call.trace):
            yield "\n" + _heading(f"== {call.seat} ==")
        self._last = call

    def _request(self, call: Call) -> Iterator[str]:
        yield from self._turn_to(call)
        if call.tools and (call.parent is None or call.tools != call.parent.tools):
            yield from _block("tools", ", ".join(str(tool.get("function", tool).get("name")) for tool in call.tools))
        if call.parent is not None and call.kept != call.parent.kept + len(call.parent.new) + 1:
            yield _heading(f"(goes on from the first {plural(call.kept, 'message')})")
        for message in call.new:
            yield from _message(message["role"], message)


def _reply(call: Call, reply: Reply) -> Iterator[str]:
    tokens = call.usage.completion_tokens
    facts = [duration(call.seconds), *([] if tokens is None else [plural(tokens, "token")])]
    if reply.finish_reason not in (None, "stop", "tool_calls"):
        facts.append(f"finish reason {reply.finish_reason}")
    if reply.reasoning:
        yield from _block("reasoning", reply.reasoning)
    text = reply.text or reply.message.get("refusal")
    yield from _message(f"assistant ({', '.join(facts)})", {**reply.message, "content": text})


def _message(title: str, message: Mapping[str, Any]) -> Iterator[str]:
    content = message.get("content")
    if isinstance(content, list):
        parts = (part if isinstance(part, dict) else {"text": part} for part in content)
        content = "\n".join(str(part["text"]) if "text" in part else f"[{part.get('type')}]" for part in parts)
    yield from _block(title, str(content or ""))
    for call in Reply(dict(message)).tool_calls:
        yield from _block(f"calls {call.name}", call.arguments)


def _outcome(outcome: Outcome) -> Iterator[str]:
    yield ""
    if error := outcome.error:
        yield from _block(f"error: {error.type}", "\n".join(filter(None, [error.message, error.traceback])))
        return
    flags = [name for name in ("passed", "unparsed", "diverged") if getattr(outcome, name)]
    reward = "not graded" if outcome.reward is None else f"reward {outcome.reward:g}"
    facts = [reward, *flags, f"stop {outcome.stop}", duration(outcome.timing.seconds)]
    yield _heading(", ".join(facts))
    for title, text in (("answer", outcome.answer), ("gold", outcome.gold), ("reason", outcome.reason)):
        if text is not None:
            yield from _block(title, text)
    for title, figures in (("seats", outcome.seats), ("metrics", outcome.metrics)):
        if figures:
            yield from _block(title, ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))
    if len(outcome.info):
        yield from _block("info", dumps(loads(bytes(outcome.info))).decode())


def task_lines(data: Any) -> Iterator[str]:
    """The task's contents, each field cut short, since one may be a book or an image."""
    fields = data.items() if isinstance(data, dict) else [("contents", data)]
    texts = ((name, dumps(value).decode()) for name, value in fields)
    return _block("task", "\n".join(f"{name}: {text[:300]}{'...' * (len(text) > 300)}" for name, text in texts))


def _block(title: str, text: str) -> Iterator[str]:
    """Text is indented, so that no reply can pass for a heading or a score."""
    yield _heading(title)
    yield from (f"    {line}" for line in inert(text).splitlines())


def _heading(text: str) -> str:
    text = " ".join(inert(text).splitlines())
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else text

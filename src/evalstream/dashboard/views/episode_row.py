"""An episode's line in a table. It is fed each record once, so a poll costs the same however long the episode is."""

from collections.abc import Container, Sequence
from typing import Any

from evalstream.likelihood import LIKELIHOOD_ENDING
from evalstream.messages import Reply, decode_reply, text_of
from evalstream.results.tally import EpisodeSummary
from evalstream.results.transcript import read_messages
from evalstream.store.plan import SourcePlan
from evalstream.store.records import OfEpisode, Outcome, Pending, Start, Turn
from evalstream.system.json_values import loads

_LENGTH = 200


class EpisodeRow:
    prompt: str
    reply: str
    """The end of the policy's latest reply."""
    turns: int
    tokens: int | None
    _stale: bool

    def __init__(self, policy_seats: Container[str]) -> None:
        self.records = 0
        self.error: str | None = None
        self.grading: dict[str, str | None] = {}
        """The `answer`, `gold` and `reason` of its outcome."""
        self.since: float | None = None
        """When it was last dispatched."""
        self._policy = policy_seats
        self._version: tuple[str, str | None] | None = None
        self._clear()

    def feed(self, records: Sequence[OfEpisode]) -> None:
        self.records += len(records)
        latest = None
        for record in records:
            if isinstance(record, Start):
                # Nothing is cleared yet: a corrected task is often replayed without one new turn.
                self._stale |= self._version not in (None, (record.digest, record.weights))
                self._version, self.since = (record.digest, record.weights), record.at
            elif isinstance(record, Outcome):
                self.error = _line(f"{record.error.type}: {record.error.message}") if record.error else None
                texts = {"answer": record.answer, "gold": record.gold, "reason": record.reason}
                self.grading = {name: text and _line(text) for name, text in texts.items()}
            elif isinstance(record, Turn | Pending):
                if self._stale and record.parent is None and record.seat in self._policy:
                    self._clear()
                    latest = None
                if not self.prompt and (messages := read_messages(record)):
                    self.prompt = _line(text_of(messages[-1].get("content")))
                if isinstance(record, Turn):
                    self.turns += 1
                    if record.seat in self._policy:
                        latest = record
                        if (tokens := record.usage.completion_tokens) is not None:
                            self.tokens = (self.tokens or 0) + tokens
        if latest is not None:
            self.reply = _reply_line(latest)

    def _clear(self) -> None:
        self.prompt, self.reply, self.turns, self.tokens, self._stale = "", "", 0, None, False


def outcome_state(episode: EpisodeSummary, plan: SourcePlan) -> str:
    if episode.reward is None:
        return "error"
    return "ungraded" if not plan.is_graded else "passed" if episode.passed else "failed"


def _reply_line(turn: Turn) -> str:
    reply = decode_reply(turn.reply)
    if turn.messages and bytes(turn.messages[-1]).endswith(LIKELIHOOD_ENDING):
        scored = sorted(read_likelihoods(reply), key=lambda one: -one["logprob"])
        return _line(", ".join(f"{one['continuation']} ({one['logprob']:.2f})" for one in scored))
    if reply.tool_calls and not reply.text:
        return _line(" ".join(f"{call.name}({call.arguments})" for call in reply.tool_calls))
    return " ".join((reply.text or reply.reasoning)[-_LENGTH * 4 :].split())[-_LENGTH:]


def read_likelihoods(reply: Reply) -> list[dict[str, Any]]:
    """Each `continuation` of a likelihood request, with its `logprob`, `greedy` and `tokens`."""
    return [loads(line) for line in reply.message["content"].split("\n")]


def _line(text: str) -> str:
    return " ".join(text[: _LENGTH * 4].split())[:_LENGTH]

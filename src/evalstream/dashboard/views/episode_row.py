"""An episode's line in a table. It is fed each record once, so a poll costs the same however long the episode is."""

from collections.abc import Container, Sequence

from evalstream.messages import text_of
from evalstream.results.tally import EpisodeSummary
from evalstream.results.transcript import read_messages, read_reply
from evalstream.store.records import OfEpisode, Outcome, Pending, Start, Turn

_LENGTH = 200


class EpisodeRow:
    prompt: str
    reply: str
    """The policy's latest reply."""
    turns: int
    tokens: int | None
    _stale: bool

    def __init__(self, policy_seats: Container[str]) -> None:
        self.records = 0
        self.error: str | None = None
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
            reply = read_reply(latest)
            self.reply = _line(reply.text or " ".join(f"{call.name}({call.arguments})" for call in reply.tool_calls))

    def _clear(self) -> None:
        self.prompt, self.reply, self.turns, self.tokens, self._stale = "", "", 0, None, False


def outcome_state(episode: EpisodeSummary) -> str:
    return "error" if episode.reward is None else "passed" if episode.passed else "failed"


def _line(text: str) -> str:
    return " ".join(text[: _LENGTH * 4].split())[:_LENGTH]

"""What `episode.likelihood` returns, and the messages as which its request and reply are recorded."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from evalstream.messages import Reply
from evalstream.system.json_values import dumps, loads

ASKING_ROLES = ("user", "prompt", "likelihood")
"""The roles of the messages that put a task to a model: in a chat, as text to continue, or as text to score."""
LIKELIHOOD_ENDING, PROMPT_ENDING = b'"role":"likelihood"}', b'"role":"prompt"}'
"""How such messages end as JSON. Their keys are sorted, so the role can be read without parsing them."""


@dataclass(frozen=True)
class Likelihood:
    """How likely a model finds one continuation of a text."""

    logprob: float
    """The sum of its tokens' natural log-probabilities."""
    greedy: bool
    """Each of its tokens was the likeliest, so the model would write it at temperature 0."""
    tokens: int
    """How many tokens were scored."""


def write_request(context: str, continuations: Sequence[str]) -> dict[str, Any]:
    """Make the one message of a likelihood request. Raises TypeError or ValueError."""
    texts = [] if isinstance(continuations, str) else list(continuations)
    if not texts or not all(isinstance(text, str) for text in (context, *texts)):
        raise TypeError("likelihood() takes a text and a list of one or more texts that could follow it")
    if not all(texts):
        raise ValueError("a continuation is empty, and would be likelier than any other")
    return {"role": "likelihood", "content": context, "continuations": texts}


def write_reply(continuations: Sequence[str], likelihoods: Sequence[Likelihood]) -> Reply:
    """The reply's text is a line of JSON for each continuation, so that whatever shows or exports a reply can."""
    pairs = zip(continuations, likelihoods, strict=True)
    lines = b"\n".join(dumps({"continuation": text, **asdict(found)}) for text, found in pairs)
    return Reply({"role": "assistant", "content": lines.decode()}, "stop")


def read_reply(reply: Reply) -> list[Likelihood]:
    lines = map(loads, reply.message["content"].split("\n"))
    return [Likelihood(line["logprob"], line["greedy"], line["tokens"]) for line in lines]

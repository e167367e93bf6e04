"""Classifies a failed call, which decides whether to retry, fail the episode or stop the run. No I/O."""

import email.utils
import math
import re
import time
from dataclasses import dataclass
from typing import Any, Literal

from evalstream.dialects.base import NoReply
from evalstream.messages import Usage
from evalstream.system.json_values import loads

Cause = Literal[
    "rate_limit", "server", "network", "timeout",
    "truncated", "malformed_call", "malformed_text",
    "deadline", "context", "filtered", "dropped_start", "request", "fatal",
]  # fmt: skip
RETRYABLE: set[Cause] = {"rate_limit", "server", "network", "timeout"}
MODELS_DOING: set[Cause] = {"truncated", "malformed_call", "malformed_text"}
"""The model did reply, and the server reports that reply as an error."""

KEY_ADVICE = "If it needs a key, name the variable that holds it with --client.api_key_var."

_OUT_OF_QUOTA = re.compile(
    r"insufficient[_ ](quota|credits?|funds|balance)|credit balance|billing_hard_limit|billing_not_active",
    re.I,
)
# What an error says of the generation itself, whatever its status. The first row that matches decides.
_OUTCOMES: list[tuple[Cause, str]] = [
    ("truncated", r"could not finish the (message|tool call) because max_"),  # OpenAI
    ("malformed_call", r"tool_use_failed"),  # Groq
    ("malformed_call", r"error parsing tool call|failed to parse tool call arguments"),  # Ollama, llama.cpp
    ("malformed_text", r"json_validate_failed|output_parse_failed"),  # Groq
    ("filtered", r"content_filter(ed)?\b|content_?policy_?violation|ResponsibleAIPolicy"),  # OpenAI, Azure, LiteLLM
    ("filtered", r"PROHIBITED_CONTENT|data_?inspection_?failed|content exists risk"),  # Google, Alibaba, DeepSeek
]
# Looser words for a filter. They count only in a refusal, since a 5xx with them says that the filter is down.
_FILTER_WORDS = re.compile(
    r"content[ _-](filter|policy|management|moderation|safety)|requires moderation"
    r"|(input|prompt|content|request) \w* ?\w* ?flagged"
    r"|(blocked by|violated).{0,20}(guardrail|moderation)|guardrail.{0,20}(block|interven)"
    r"|violat.{0,40}(usage|safety) (polic|guideline)|(inappropriate|unsafe|sensitive|prohibited) content"
    r"|safety (system|filter|reason)|blocked.{0,30}safety",
    re.I,
)
_OVERFLOW = re.compile(
    r"context[ _-](length|size|window|limit)|maximum (model|prompt) length|max[_-]model[_-]len"
    r"|(prompt|input) is too long|too many (input )?tokens|input token count.{0,40}exceeds"
    r"|`inputs` tokens \+|`inputs` must have less than|exceeded model token limit|reduce the length of the messages"
    r"|input tokens exceed",
    re.I,
)
_ECHO = re.compile(r"""['"]input['"]: ?|input_value=""")  # where a validation error starts to quote the request
_CAP_TOO_LARGE = re.compile(r"max_(completion_)?tokens'? is too large", re.I)
_NAMES_CAP = re.compile(r"max_(new_|completion_|output_)?tokens|(messages|prompt) or completion", re.I)
_WINDOW_SIZE = re.compile(
    r"(?:context (?:length|size|window)|model length|total_tokens|model_len|takes at most|completion tokens of|"
    r"supports at most|must be <=|\d > )\D{0,12}?(\d{2,})",
    re.I,
)
_PROMPT_SIZE = re.compile(
    r"(\d+) (?:tokens )?(?:in the messages|in your prompt|from the input|of text input|input tokens|`inputs` tokens)"
    r"|(?:prompt has|request \(|input \(|resulted in|too long:|prompt \(length|context limit:) ?(\d+)",
    re.I,
)
_FIELD_REFUSED = re.compile(
    r"unsupported|not support|unknown|unrecogni[sz]ed|not permitted|not allowed|unexpected|extra|both|same time"
    r"|deprecated|instead|invalid (param|field|key|arg)|additional propert",
    re.I,
)


@dataclass(eq=False)
class Fault(Exception):
    cause: Cause
    message: str
    status: int | None = None
    retry_after: float | None = None
    usage: Usage | None = None
    """What the try consumed, where the server said."""
    generation: str = ""
    """What the model wrote, where the error quotes it."""

    def __str__(self) -> str:
        return self.message


def from_response(status: int, body: bytes, retry_after: str | None, *, proven: bool) -> Fault:
    """Classify a response that holds no reply.

    `proven` says that this model has answered here before, so that a 403 or 404 is not the config's fault.
    """
    text = body[:100_000].decode("utf-8", "replace")
    message = _error_message(text)
    quoted = " ".join((message or text).split()) or "(an empty body)"
    # A body may quote the prompt or part of a reply. Only the server's own words may decide the cause.
    own_words = _ECHO.split(message or ("" if status == 200 else text))[0]
    if status == 200 and message and (inner := re.search(r'"(?:code|status|status_code)"\s*:\s*"?([45]\d\d)\b', text)):
        status = int(inner[1])  # a gateway that had already sent its own status line
    cause: Cause
    generation = _failed_generation(text)
    wait = parse_retry_after(retry_after)
    if status in (401, 407):
        cause = "fatal"
    elif status == 402 or _OUT_OF_QUOTA.search(own_words):
        cause = "rate_limit" if retry_after else "fatal"  # a quota that comes back by itself is a rate limit
    elif status == 429:
        cause = "rate_limit"
    elif outcome := _outcome(status, own_words, generation):
        cause = outcome
    elif _is_overflow(status, own_words):
        cause = "context"
    elif status in (403, 404, 405):
        cause = "fatal" if not proven else "request" if status == 403 else "server"
    elif status in (200, 408, 409, 425) or status >= 500:
        cause = "server"
    else:
        cause = "request"
    return Fault(cause, f"HTTP {status}: {quoted}", status, wait, generation=generation)


def from_no_reply(no_reply: NoReply) -> Fault:
    """The fault for a response whose dialect could say why it holds no reply."""
    cause: Cause = "server" if no_reply.cause == "broken_off" else no_reply.cause
    what = "a content filter withheld the reply" if cause == "filtered" else "the reply broke off"
    return Fault(cause, f"{what} ({no_reply.reason})", usage=no_reply.usage)


def _outcome(status: int, message: str, generation: str) -> Cause | None:
    if generation.startswith("max completion tokens reached"):  # Groq says so in place of the model's text
        return "truncated"
    for cause, pattern in _OUTCOMES:
        if re.search(pattern, message, re.I):
            return cause
    return "filtered" if status in (200, 400, 403, 422, 451) and _FILTER_WORDS.search(message) else None


def _failed_generation(body: str) -> str:
    found = re.search(r'"failed_generation"\s*:\s*("(?:[^"\\]|\\.)*")', body)
    try:
        return str(loads(found[1])) if found else ""
    except ValueError:
        return ""


def _is_overflow(status: int, message: str) -> bool:
    if not (_OVERFLOW.search(message) or _CAP_TOO_LARGE.search(message)):
        return False
    # A gateway may relay an overflow as a 5xx. A 5xx without token counts means that a shared KV cache is full.
    return 400 <= status < 500 or bool(_WINDOW_SIZE.search(message) and _PROMPT_SIZE.search(message))


def _error_message(text: str) -> str | None:
    """The message in a JSON error of any server's shape, with its code and what a gateway quotes from upstream."""
    try:
        found: Any = loads(text)
    except ValueError:
        return None
    found = found[0] if isinstance(found, list) and found else found
    details: list[Any] = []
    while isinstance(found, dict):
        metadata = found.get("metadata")
        details += [found.get("code"), found.get("type"), isinstance(metadata, dict) and metadata.get("raw")]
        keys = (
            ("error", "message", "detail") if isinstance(found.get("error"), dict) else ("message", "detail", "error")
        )
        found = next((found[key] for key in keys if found.get(key)), None)
    if not isinstance(found, str):
        return None
    extra = dict.fromkeys(detail for detail in details if isinstance(detail, str) and detail not in found)
    return f"{found} ({', '.join(extra)})" if extra else found


def parse_retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        if (date := email.utils.parsedate_tz(header)) is None:
            return None
        try:
            seconds = email.utils.mktime_tz(date) - time.time()
        except (ValueError, OverflowError):
            return None
    return seconds if math.isfinite(seconds) and seconds > 0 else None


def room_left(message: str, cap: int) -> int | None:
    """A lower cap that may fit beside the prompt, or None if the prompt alone is too long or nothing is quoted."""
    message = re.sub(r"(?<=\d),(?=\d{3})", "", message)
    window = _WINDOW_SIZE.search(message)
    prompt = _PROMPT_SIZE.search(message)
    if window is None or prompt is None:  # the room cannot be worked out, so it is searched for
        if not (re.search(rf"\b{cap}\b", message) or _NAMES_CAP.search(message)):
            return None
        room = int(window[1]) if window and int(window[1]) < cap else cap // 2
    else:
        room = int(window[1]) - int(prompt[1] or prompt[2])
        if "at least" in message:  # vLLM stops counting once it knows that the sum is too large
            room = min(room, cap * 3 // 4)
        elif room >= cap:  # the server counts more than it quotes, such as the tools, so go lower in growing steps
            room = max(cap - (room - cap) - 1, cap // 2)
    return room if room > 0 else None


def refused_field(fault: Fault, sent: list[str]) -> str | None:
    """The field among `sent` that the server refuses. If it names two, the second is the replacement it suggests."""
    if fault.cause != "request" or not _FIELD_REFUSED.search(fault.message):
        return None
    named = [(fault.message.find(name), name) for name in sent if name in fault.message]
    return min(named)[1] if named else None

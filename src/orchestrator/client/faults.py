"""Classifies a failed call, which decides whether to retry, fail the episode or stop the run. No I/O."""

import email.utils
import math
import re
import time
from dataclasses import dataclass
from typing import Any, Literal

from evalstream.system.json_values import loads

Cause = Literal["rate_limit", "server", "network", "timeout", "deadline", "context", "request", "fatal"]
RETRYABLE: set[Cause] = {"rate_limit", "server", "network", "timeout"}

KEY_ADVICE = "If it needs a key, name the variable that holds it with --client.api_key_var."

_OUT_OF_QUOTA = re.compile(
    r"insufficient[_ ](quota|credits?|funds|balance)|credit balance|billing_hard_limit|billing_not_active",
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
    if status == 200 and message and (inner := re.search(r'"(?:code|status)"\s*:\s*"?([45]\d\d)\b', text)):
        status = int(inner[1])  # a gateway that had already sent its own status line
    cause: Cause
    if _OUT_OF_QUOTA.search(own_words) or status in (401, 402, 407):
        cause = "fatal"
    elif status == 429:
        cause = "rate_limit"
    elif _is_overflow(status, own_words):
        cause = "context"
    elif status in (403, 404, 405):
        cause = "fatal" if not proven else "request" if status == 403 else "server"
    elif status in (200, 408, 409, 425) or status >= 500:
        cause = "server"
    else:
        cause = "request"
    return Fault(cause, f"HTTP {status}: {quoted}", status, parse_retry_after(retry_after))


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
    window = _WINDOW_SIZE.search(message)
    prompt = _PROMPT_SIZE.search(message)
    if window is None:
        return None
    if prompt is None:  # only the cap is mentioned
        return min(int(window[1]), cap // 2 if cap <= int(window[1]) else cap) if str(cap) in message else None
    room = int(window[1]) - int(prompt[1] or prompt[2])
    if "at least" in message and room > 0:  # vLLM stops counting once it knows that the sum is too large
        room = min(room, cap * 3 // 4)
    return room if 0 < room < cap else None


def refused_field(fault: Fault, sent: list[str]) -> str | None:
    """The field among `sent` that the server refuses. If it names two, the second is the replacement it suggests."""
    if fault.cause != "request" or not _FIELD_REFUSED.search(fault.message):
        return None
    named = [(fault.message.find(name), name) for name in sent if name in fault.message]
    return min(named)[1] if named else None

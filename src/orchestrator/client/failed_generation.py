"""Turns an error that is the model's own doing into the reply that a more lenient server would have sent. No I/O.

Some servers answer with an error when the model runs into the token cap or writes a tool call that does not parse.
Left as errors, those episodes would drop out of the mean, and the model would look better there than elsewhere.
"""

import re
from typing import Any

from evalstream.dialects.base import Completion
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import digest, dumps, loads
from orchestrator.client.faults import Fault

_TOOL_NAME = re.compile(r'(?:<function=|"name"\s*:\s*")([\w-]{1,64})')
_NO_TOOL_NAME = "malformed_call"


def reply_for(fault: Fault, cap: int | None, messages: int, *, has_tools: bool) -> Completion:
    """The reply that a fault of the model's stands for. The count of `messages` keeps its call ids apart."""
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    # An error carries no usage. Counting what is known keeps the token limits and budgets in force.
    tokens = len(fault.generation) // 4
    if fault.cause == "truncated":
        finish, tokens = "length", cap or tokens
    elif (
        fault.cause == "malformed_call" and has_tools
    ):  # with none on offer, other servers look for no calls in the text
        # Nine letters and digits is the only form of id that every server takes back.
        call = {"id": digest([messages, fault.generation])[:9], "type": "function", "function": _function(fault)}
        finish, message["tool_calls"] = "tool_calls", [call]
    else:
        finish, message["content"] = "stop", fault.generation
    usage = fault.usage or Usage(completion_tokens=tokens)
    return Completion(Reply(message, finish), usage, is_rebuilt=True)


def _function(fault: Fault) -> dict[str, str]:
    """The call as the model wrote it. Running it fails in the usual way, which tells the model what was wrong."""
    text = fault.generation
    try:
        written = loads(text)
    except ValueError:
        name = _TOOL_NAME.search(text)
        return {"name": name[1] if name else _NO_TOOL_NAME, "arguments": text}
    if isinstance(written, dict) and isinstance(written.get("name"), str) and "arguments" in written:
        given = written["arguments"]  # it parsed, and the server found that it fits no tool's schema
        return {"name": written["name"], "arguments": given if isinstance(given, str) else dumps(given).decode()}
    return {"name": _NO_TOOL_NAME, "arguments": text}

"""Which requests the endpoint serves, in whatever dialect they come."""

import dataclasses
from typing import Any

from evalstream.dialects import load_dialect
from evalstream.dialects.base import Dialect, IncomingRequest, UnsupportedRequest
from evalstream.system.json_values import loads

ROUTES = {("POST", f"/v1/{dialect.PATH}"): dialect for dialect in map(load_dialect, ["chat"])}

# Ignoring any other value of these options would measure a different agent.
_SERVED: dict[str, list[Any]] = {
    "n": [1],
    "tool_choice": ["auto", "none"],
    "response_format": [{"type": "text"}],
    "functions": [[]],
}


def read_request(dialect: Dialect, data: bytes) -> IncomingRequest:
    """Read a request, leaving in `options` only those that the seat's config overrides. Raises UnsupportedRequest."""
    try:
        body = loads(data)
    except ValueError as error:
        raise UnsupportedRequest(f"the request to the endpoint is not JSON: {error}") from None
    request = dialect.read_request(body)
    for name, value in request.options.items():
        if name in _SERVED and value not in _SERVED[name]:
            raise UnsupportedRequest(f"the endpoint cannot serve a request with {name} = {value!r:.200}")
    tools = [] if request.options.get("tool_choice") == "none" else request.tools
    ignored = {name: value for name, value in request.options.items() if name not in _SERVED}
    return dataclasses.replace(request, tools=tools, options=ignored)

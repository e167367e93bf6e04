"""Which requests the endpoint serves, in whatever dialect they come."""

from typing import Any, NamedTuple

from env_server.dispatch.call_options import check_options, encode_options
from evalstream.dialects.base import Dialect, IncomingRequest, UnsupportedRequest
from evalstream.system.json_values import dumps, loads

ROUTES = {
    ("POST", "/v1/chat/completions"): "chat",
    ("POST", "/v1/responses"): "responses",
    ("POST", "/v1/messages"): "anthropic",
}

_PASSED_ON = ("tool_choice", "response_format")
# Ignoring any other value of these options would measure a different agent.
_SERVED: dict[str, list[Any]] = {"n": [1], "functions": [[]]}


class Asked(NamedTuple):
    request: IncomingRequest
    tools: bytes
    options: bytes
    """Like `tools`, as the seat's model is to be sent them."""
    ignored: frozenset[str]
    """The options that the seat's config overrides."""


def read_request(dialect: Dialect, data: bytes) -> Asked:
    """Read a request's body. Raises UnsupportedRequest."""
    try:
        body = loads(data)
    except ValueError as error:
        raise UnsupportedRequest(f"the request to the endpoint is not JSON: {error}") from None
    request = dialect.read_request(body)
    for name, value in request.options.items():
        if name in _SERVED and value not in _SERVED[name]:
            raise UnsupportedRequest(f"the endpoint cannot serve a request with {name} = {value!r:.200}")
    choice, response_format = map(request.options.get, _PASSED_ON)
    tools = dumps([] if choice == "none" else request.tools)
    try:
        options = encode_options(check_options(None, choice, response_format), tools)
    except ValueError as error:
        raise UnsupportedRequest(f"in a request to the endpoint, {error}") from None
    return Asked(request, tools, options, frozenset(request.options.keys() - {*_SERVED, *_PASSED_ON}))

"""The episode that verifiers' code is working for, and the fence that keeps that code on this host."""

import asyncio
import contextvars
import ipaddress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evalstream import Endpoint, Episode, EpisodeError

E = TypeVar("E", bound=Exception)


class VerifiersError(EpisodeError):
    """The verifiers environment failed, or asked for what cannot be given."""


@dataclass
class Scene:
    episode: Episode | None
    """None for what all episodes share, such as tool servers."""
    seat: str
    """Whose sandbox is used."""
    on_host: bool
    """The config has accepted that the model's code runs unconfined."""
    judge: Endpoint | None = None
    programs: set[asyncio.Task[Any]] = field(default_factory=set)
    failure: Exception | None = None

    def fail(self, error: E) -> E:
        """A reward function may catch the error and return 0, so the episode raises it again at its end."""
        self.failure = self.failure or error
        return error


current: contextvars.ContextVar[Scene | None] = contextvars.ContextVar("scene", default=None)


def is_loopback(host: object) -> bool:
    name = host.decode(errors="replace") if isinstance(host, bytes) else str(host)
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def fence(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. A client of the taskset's own would reach a hosted default, and its calls would go unrecorded."""
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host and (scene := current.get()) is not None and not is_loopback(host):
        raise scene.fail(VerifiersError(f"the taskset tried to reach {host!r}, and may reach only this host"))

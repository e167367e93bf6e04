"""Keeps a package's code on this host. A client of its own would reach a hosted default, and go unrecorded."""

import contextlib
import contextvars
import functools
import ipaddress
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

from evalstream.adapters.verifiers.episode_context import VerifiersError, current

T = TypeVar("T")


def is_loopback(host: object) -> bool:
    name = host.decode(errors="replace") if isinstance(host, bytes) else str(host)
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def fence(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook."""
    port = None
    if event in ("socket.connect", "socket.sendto"):
        host, port = arguments[1][:2] if isinstance(arguments[1], tuple) else (None, None)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not host or (scene := current.get()) is None:
        return
    if not is_loopback(host):
        raise scene.fail(VerifiersError(f"the taskset tried to reach {host!r}, and may reach only this host"))
    if port in proxy_ports():
        raise scene.fail(VerifiersError("the taskset tried to go through a proxy, and may reach only this host"))


@functools.cache
def proxy_ports() -> set[int]:
    """Those of the proxies on loopback that the environment names."""
    ports = set()
    for kind, url in urllib.request.getproxies_environment().items():
        with contextlib.suppress(ValueError):
            parts = urlsplit(url if "//" in url else f"//{url}")
            if kind in ("http", "https", "all") and is_loopback(parts.hostname):
                ports.add(parts.port or 80)
    return ports


class FencedThreads(ThreadPoolExecutor):
    """asyncio looks names up on these. On a host with no network, that is the only step at which a client fails."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        context = contextvars.Context()
        context.run(current.set, current.get())
        return super().submit(context.run, fn, *args, **kwargs)

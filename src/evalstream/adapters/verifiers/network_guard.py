"""Stops a verifiers package from reaching other hosts, where its own client would make unrecorded model calls."""

import contextlib
import contextvars
import functools
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

from evalstream.adapters.verifiers.episode_context import VerifiersError, current
from evalstream.system.hosts import is_loopback

T = TypeVar("T")


def block_outside_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that refuses, during an episode, any connection or name lookup beyond loopback."""
    port = None
    if event in ("socket.connect", "socket.sendto"):
        host, port = arguments[1][:2] if isinstance(arguments[1], tuple) else (None, None)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not host or (context := current.get()) is None:
        return
    if not is_loopback(host):
        raise context.fail(VerifiersError(f"the taskset tried to reach {host!r}, and may reach only this host"))
    if port in proxy_ports():
        raise context.fail(VerifiersError("the taskset tried to go through a proxy, and may reach only this host"))


@functools.cache
def proxy_ports() -> set[int]:
    """The ports of the loopback proxies that environment variables name."""
    ports = set()
    for kind, url in urllib.request.getproxies_environment().items():
        with contextlib.suppress(ValueError):
            parts = urlsplit(url if "//" in url else f"//{url}")
            if kind in ("http", "https", "all") and is_loopback(parts.hostname):
                ports.add(parts.port or 80)
    return ports


class GuardedExecutor(ThreadPoolExecutor):
    """Carries the current episode into the threads on which asyncio looks up names, so that the guard covers them.

    On a host with no network a client fails at the lookup, and never gets as far as connecting.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        context = contextvars.Context()
        context.run(current.set, current.get())
        return super().submit(context.run, fn, *args, **kwargs)

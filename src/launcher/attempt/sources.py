"""Starts or finds each source's env-servers, and asks them for its tasks."""

import asyncio
import contextlib
import functools
import os
import secrets
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from evalstream.config.serve import usable_cores
from evalstream.errors import ConfigError, explain_import_errors, nearest
from evalstream.store.folder import RunFolder
from evalstream.system import forking
from evalstream.system.files import safe_name, write_atomic
from evalstream.wire.messages import Description, ServerSpec, TasksetSpec
from evalstream.wire.selection import Selection
from evalstream.wire.shared_secret import load_secret
from launcher.attempt.selection import choice_for
from launcher.config.checked_config import Launch
from launcher.config.name_warnings import name_warnings
from launcher.processes.child_log import ChildLog
from launcher.processes.env_servers import EnvServer, Spawned, is_free_loopback
from launcher.processes.fork_server import ForkServer
from launcher.processes.shared_servers import ServerUse, SharedServer, server_key
from orchestrator.client.secrets import Redactor
from orchestrator.models.providers import find_secrets
from orchestrator.models.seats import Seat, encode_rules, resolve_seats
from orchestrator.servers.connection import Died, EnvServerError, Unreachable
from orchestrator.servers.group import EnvServerGroup
from orchestrator.source import Source

if TYPE_CHECKING:
    from launcher.sweep.shared import Shared

_ANY_PORT = "tcp://127.0.0.1:0"


class Unavailable(Exception):
    """Something that the run needs is down. The same command may work later, so the exit status is 1."""


@dataclass
class _SourceServers:
    """One source's env-servers."""

    secret: str
    log: ChildLog
    servers: list[EnvServer] = field(default_factory=list)
    as_configured: Callable[[Description], Description] = lambda description: description

    @property
    def ours(self) -> list[EnvServer]:
        return [server for server in self.servers if server.is_ours]


class Sources:
    def __init__(self, launch: Launch, shared: "Shared | None" = None) -> None:
        found = [find_secrets(config, os.environ) for config in (shared.configs if shared else [launch.config])]
        variables = {name for names, _ in found for name in names}
        self.redact = Redactor([value for _, values in found for value in values])
        self.environment = {
            name: value for name, value in os.environ.items() if name not in variables and not self.redact.is_key(value)
        }
        """The environment for child processes: ours, without any key."""
        self._launch = launch
        self._shared = shared
        secret = load_secret()
        self._by_source = [_SourceServers(secret, ChildLog(self.redact)) for _ in launch.config.source]
        self._groups: list[EnvServerGroup] = []
        self._fork_server: ForkServer | None = None

    def start(self) -> None:
        try:
            for index, (source, served) in enumerate(zip(self._launch.config.source, self._by_source, strict=True)):
                if source.serve.ray:
                    self._start_on_ray(index)
                    continue
                for replica, address in enumerate(source.serve.addresses or [_ANY_PORT]):
                    served.servers.append(self._start_or_find(index, replica, address))
        finally:
            if self._fork_server:
                self._fork_server.close()

    async def survey(self) -> list[Source]:
        tasks = [asyncio.ensure_future(self._survey(index)) for index in range(len(self._by_source))]
        try:
            sources = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        seats = {name for source in sources for name in source.seats}
        for name, origin in self._launch.layers.shared_seats.items():
            if name not in seats:
                raise ConfigError(f"{origin.label}: no source has a seat {name!r}; {nearest(name, seats)}")
        return sources

    def publish(self, folder: RunFolder, attempt: int) -> None:
        for source, served in zip(self._launch.config.source, self._by_source, strict=True):
            write = functools.partial(_write_addresses, folder.address(attempt, source.name), served.servers)
            write()
            for server in served.ours:
                server.on_moved = write
            if served.ours:
                served.log.save_to(folder.env_log(attempt, source.name))

    def close(self) -> None:
        for group in self._groups:
            group.close()
        ours = [server for served in self._by_source for server in served.ours]
        for server in ours:
            server.ask_to_end()
        for server in ours:
            server.end()

    def _start_or_find(self, index: int, replica: int, address: str) -> EnvServer:
        launch, served = self._launch, self._by_source[index]
        key = server_key(launch, index), replica
        if self._shared and key in self._shared.servers and self._shared.servers[key].users:
            return ServerUse(self._shared.servers[key], served.log)
        if address != _ANY_PORT and not is_free_loopback(address):
            return EnvServer(address)
        workers = launch.config.source[index].serve.pool.workers(usable_cores())
        spec = ServerSpec(launch.spec(index), served.secret, address, unconfined=True, workers=workers)
        if not self._shared:
            return self._spawn(spec, served.log)
        server = self._shared.servers[key] = SharedServer(functools.partial(self._spawn, spec), self.redact)
        return ServerUse(server, served.log)

    def _spawn(self, spec: ServerSpec, log: ChildLog) -> Spawned:
        if not self._fork_server and forking.IS_SUPPORTED and len(self._by_source) > 1:
            self._fork_server = ForkServer(self.environment, log)
        return Spawned(spec, self.environment, log, self._fork_server)

    def _start_on_ray(self, index: int) -> None:
        from launcher.ray.bundle import pack
        from launcher.ray.replicas import Cluster, Replica

        source, served, spec = self._launch.config.source[index], self._by_source[index], self._launch.spec(index)
        assert source.serve.ray
        served.secret = secrets.token_urlsafe(32)  # the user's own key opens other servers too, so it stays here
        try:
            bundle = pack(spec, source.serve.ray, self.redact.is_key)
            cluster = Cluster(source.name, source.serve, bundle, served.secret, self.environment, served.log)
        except ConfigError as error:
            raise self._launch.source_error(index, str(error), error.key) from None
        served.servers += [Replica(cluster, number) for number in range(source.serve.ray.replicas)]
        served.as_configured = functools.partial(bundle.as_configured, spec=spec)

    async def _survey(self, index: int) -> Source:
        config, served = self._launch.config, self._by_source[index]
        own = config.source[index]
        seats: dict[str, Seat] = {}
        try:
            count, shuffle_seed, selection = choice_for(config, own)
        except ConfigError as error:
            raise ConfigError(f"{own.name}: {error}") from None

        def request(description: Description, address: str) -> tuple[int, int | None, bytes, Selection]:
            if any(server.address == address and not server.is_ours for server in served.servers):
                _check_same_taskset(self._launch.spec(index), description, address)
            if not seats:
                for name in self._launch.layers.shared_seats.keys() - description.seats.keys():
                    own.env.seats.pop(name, None)
                seats.update(resolve_seats(config, own, description.seats, os.environ))
            return count, shuffle_seed, encode_rules(seats), selection

        group = EnvServerGroup(
            own.name, served.servers, request, served.secret, own.serve.startup_timeout, own.serve.reconnect_timeout
        )
        self._groups.append(group)
        try:
            await group.connect()
        except ConfigError as error:
            raise self._launch.source_error(index, str(error), error.key) from None
        except EnvServerError as error:
            group.close()
            raise self._explain(index, error) from None
        if not group.tasks:
            cause = "the taskset has no tasks" if selection == Selection() else "`select` leaves no tasks"
            raise ConfigError("; ".join([f"{own.name}: {cause}", *group.warnings]))
        warnings = (*name_warnings(own), *(f"{own.name}: {warning}" for warning in group.warnings))
        description = served.as_configured(group.description)
        return Source(
            own, group, description, seats, group.tasks, config.of(own, "group_size"), warnings, group.earlier_tasks
        )

    def _explain(self, index: int, error: EnvServerError) -> Exception:
        name, refusal = self._launch.config.source[index].name, error.refusal
        ours = self._by_source[index].ours
        if isinstance(error, Unreachable) or (isinstance(error, Died) and not ours):
            return Unavailable(f"{name}: {error}")
        if refusal is not None and not refusal.traceback:
            return self._launch.source_error(index, refusal.message, refusal.key)
        message = f"{name}: {error}" + (f"\n{self.redact(refusal.traceback).rstrip()}" if refusal else "")
        if ours:
            for server in ours:
                server.end()
            descriptor, path = tempfile.mkstemp(prefix=f"evalstream-{safe_name(name)}-", suffix=".log")
            os.close(descriptor)
            # There is no run folder yet, and a run that cannot start leaves none.
            self._by_source[index].log.save_to(Path(path))
            message += f"\nIts log is {path}"
        return ConfigError(message)


def _write_addresses(path: Path, servers: list[EnvServer]) -> None:
    with contextlib.suppress(OSError):  # nothing reads it back, and on a full disk the stream has the error to show
        write_atomic(path, "\n".join(server.address for server in servers if server.address).encode())


def _check_same_taskset(spec: TasksetSpec, served: Description, address: str) -> None:
    """Check that a server which someone else started plays the taskset that this config names."""
    from evalstream.loading.options import build_taskset, describe
    from evalstream.loading.tasksets import ID_KEY

    # What is operational and left unset here, such as where its data lies, is the server's to choose.
    theirs = {name: served.options[name] for name in served.operational if name not in spec.options}
    with explain_import_errors("it", ID_KEY):
        wanted = describe(build_taskset(spec, fallback=theirs), spec)
    if (wanted.name, wanted.code) != (served.name, served.code):
        difference = f"serves {served.name}, not" if wanted.name != served.name else "has other code for"
        raise ConfigError(f"the env-server at {address} {difference} {wanted.name}; restart it from this code", ID_KEY)
    for name, value in wanted.options.items():
        if value != served.options.get(name):
            raise ConfigError(
                f"the env-server at {address} was started with {served.options.get(name)!r}, not {value!r}",
                f"env.taskset.{name}",
            )

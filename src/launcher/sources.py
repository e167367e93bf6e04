"""From a config to sources that are ready to play: servers up, options checked, tasks chosen."""

import asyncio
import os
import tempfile
from pathlib import Path

from evalstream.errors import ConfigError
from evalstream.files import safe_name
from evalstream.folder import RunFolder
from evalstream.wire.keys import load_secret
from evalstream.wire.messages import Description, ServerSpec, TasksetSpec
from launcher.children import ChildLog
from launcher.config.launch import Launch
from launcher.env_servers import External, Spawned, is_free_loopback
from orchestrator.client.secrets import Redactor
from orchestrator.link import Link, LinkError
from orchestrator.seats import encode_rules, find_secrets, resolve_seats
from orchestrator.source import Source


class Unavailable(Exception):
    """Something that the run needs is down. The same command may work later, so the exit status is 1."""


class Sources:
    def __init__(self, launch: Launch) -> None:
        variables, values = find_secrets(launch.config, os.environ)
        self.redact = Redactor(values)
        self.environment = {
            name: value for name, value in os.environ.items() if name not in variables and not self.redact.is_key(value)
        }
        """Ours, less every key: what children get."""
        self._launch = launch
        self._secret = load_secret()
        self._servers: list[Spawned | External] = []
        self._links: list[Link] = []

    def start(self) -> None:
        for index, source in enumerate(self._launch.config.source):
            address = source.serve.address
            if address is None or is_free_loopback(address):
                spec = ServerSpec(
                    self._launch.spec(index), self._secret, address or "tcp://127.0.0.1:0", unconfined=True
                )
                self._servers.append(Spawned(spec, self.environment, ChildLog(self.redact)))
            else:
                self._servers.append(External(address))

    async def survey(self) -> list[Source]:
        tasks = [asyncio.ensure_future(self._survey(index)) for index in range(len(self._servers))]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def publish(self, folder: RunFolder, attempt: int) -> None:
        for source, server in zip(self._launch.config.source, self._servers, strict=True):
            server.publish(folder.address(attempt, source.name), folder.env_log(attempt, source.name))

    def close(self) -> None:
        for link in self._links:
            link.close()
        for server in self._servers:
            server.ask_to_end()
        for server in self._servers:
            server.end()

    async def _survey(self, index: int) -> Source:
        config, server = self._launch.config, self._servers[index]
        own = config.source[index]
        link = Link(own.name, server.locate, self._secret, own.serve.startup_timeout, own.serve.reconnect_timeout)
        self._links.append(link)
        try:
            description = await link.connect()
            if isinstance(server, External):
                _check_same_taskset(self._launch.spec(index), description, server.address)
            seats = resolve_seats(config, own, description.seats, os.environ)
            shuffle_seed = config.seed if config.of(own, "shuffle") else None
            tasks = await link.survey(config.of(own, "num_examples"), shuffle_seed, encode_rules(seats))
        except ConfigError as error:
            raise self._launch.source_error(index, str(error), error.key) from None
        except LinkError as error:
            raise self._explain(index, error) from None
        if not tasks:
            raise ConfigError(f"{own.name}: the taskset has no tasks")
        return Source(own, link, description, seats, tasks, config.of(own, "group_size"))

    def _explain(self, index: int, error: LinkError) -> Exception:
        name, server, refusal = self._launch.config.source[index].name, self._servers[index], error.refusal
        if error.unreachable:
            return Unavailable(f"{name}: {error}")
        if refusal is not None and not refusal.traceback:
            return self._launch.source_error(index, refusal.message, refusal.key)
        message = f"{name}: {error}" + (f"\n{self.redact(refusal.traceback).rstrip()}" if refusal else "")
        if isinstance(server, Spawned):
            server.end()
            descriptor, path = tempfile.mkstemp(prefix=f"evalstream-{safe_name(name)}-", suffix=".log")
            os.close(descriptor)
            server.log.save_to(Path(path))  # there is no run folder yet, and a run that cannot start leaves none
            message += f"\nIts log is {path}"
        return ConfigError(message)


def _check_same_taskset(spec: TasksetSpec, served: Description, address: str) -> None:
    """A server that someone else started must be playing the taskset that this config names."""
    from evalstream.loading import ID_KEY
    from evalstream.options import build_taskset, describe

    # What is operational and left unset here, such as where its data lies, is the server's to choose.
    theirs = {name: served.options[name] for name in served.operational if name not in spec.options}
    try:
        wanted = describe(build_taskset(spec, fallback=theirs), spec)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"it failed on import: {type(error).__name__}: {error}", ID_KEY) from None
    if (wanted.name, wanted.code) != (served.name, served.code):
        difference = f"serves {served.name}, not" if wanted.name != served.name else "has other code for"
        raise ConfigError(f"the env-server at {address} {difference} {wanted.name}; restart it from this code", ID_KEY)
    for name, value in wanted.options.items():
        if value != served.options.get(name):
            raise ConfigError(
                f"the env-server at {address} was started with {served.options.get(name)!r}, not {value!r}",
                f"env.taskset.{name}",
            )

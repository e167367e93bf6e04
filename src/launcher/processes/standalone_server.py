"""An env-server that runs in this process for the `env-server` command, and its address file."""

import asyncio
import contextlib
import math
import os
import re
import socket
from pathlib import Path

from pydantic import Field

from env_server.front.server import Server, run_server
from evalstream.config.base_model import Table
from evalstream.config.env_var_names import is_config_variable
from evalstream.config.eval import TasksetConfig
from evalstream.config.serve import Address, PoolConfig, usable_cores
from evalstream.errors import ConfigError
from evalstream.system.files import write_atomic
from evalstream.system.json_values import dumps
from evalstream.system.processes import raise_file_limit
from evalstream.wire import messages as wire
from evalstream.wire.shared_secret import load_secret
from launcher.config.checked_config import anchor_id, taskset_spec
from launcher.config.layers import Layers
from launcher.console.text import say
from launcher.processes.env_servers import EnvServer
from orchestrator.models.providers import ALWAYS_SECRET
from orchestrator.servers.connection import EnvServerError
from orchestrator.servers.group import EnvServerGroup


class Env(Table):
    taskset: TasksetConfig


class Serve(Table):
    address: Address = "tcp://127.0.0.1:0"
    """Where to listen. Port 0 takes a free one."""
    pool: PoolConfig = Field(default_factory=PoolConfig)


class EnvServerConfig(Table):
    env: Env
    serve: Serve = Field(default_factory=Serve)
    address_file: Path | None = None
    """Write the address here once the taskset has loaded, and has yielded a task."""
    allow_subprocess: bool = False
    """Let clients ask for the `subprocess` runtime, which runs model-written code here unconfined."""


def serve(config: EnvServerConfig, layers: Layers[EnvServerConfig]) -> None:
    """Serve until stopped. Raises ConfigError if the taskset turns out to be unusable."""
    at = ("env", "taskset")
    config.env.taskset.id = anchor_id(config.env.taskset.id, layers.base((*at, "id")))
    spec = wire.ServerSpec(
        taskset_spec(config.env.taskset, layers, at),
        load_secret(),
        config.serve.address,
        config.allow_subprocess,
        config.serve.pool.workers(usable_cores()),
    )
    for variable in [*ALWAYS_SECRET, *filter(is_config_variable, os.environ)]:
        os.environ.pop(variable, None)  # a taskset's code has no use for it
    raise_file_limit()
    failures: list[ConfigError] = []

    def on_bound(server: Server, stop: asyncio.Event) -> None:
        address = re.sub(r"(?<=//)(0\.0\.0\.0|\[::\])", socket.gethostname(), server.address)  # as clients need it
        _remove_address_file(config.address_file)  # an earlier server may have left its address
        stack.callback(_remove_address_file, config.address_file, address)

        def fail(error: ConfigError) -> None:
            if not stop.is_set():
                failures.append(error)
                stop.set()

        def refuse(refusal: wire.Refusal) -> None:
            fail(layers.error(tuple(filter(None, refusal.key.split("."))), refusal.message))

        async def announce_when_ready() -> None:
            if refusal := await _read_first_task(server.address, spec.secret):
                return refuse(refusal)
            try:
                _announce(config, address)
            except OSError as error:
                fail(ConfigError(f"cannot write {config.address_file}: {error.strerror}"))

        server.pool.failure.add_done_callback(lambda failure: refuse(failure.result()))
        stack.callback(asyncio.create_task(announce_when_ready()).cancel)

    with contextlib.ExitStack() as stack:
        run_server(spec, on_bound)
    for failure in failures:
        raise failure


async def _read_first_task(address: str, secret: str) -> wire.Refusal | None:
    """Ask our own server for one task, as a run would. Returns why no run could use it, if none could."""

    def survey(description: wire.Description, address: str) -> tuple[int, None, bytes, None]:
        # Every seat is declared an opponent, since a policy would need a harness, which only a run can choose.
        return 1, None, dumps({seat: wire.SeatRules("opponent", {}, {}, {}) for seat in description.seats}), None

    here = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    group = EnvServerGroup("env-server", [EnvServer(here)], survey, secret, startup=math.inf, reconnect_timeout=0)
    try:
        await group.connect()
    except EnvServerError as error:
        refusal = error.refusal or wire.Refusal(0, str(error))
        return None if re.match(r"env\.(?!taskset\b)", refusal.key) else refusal  # a seat's key is the run's to set
    finally:
        group.close()
    return None if group.tasks else wire.Refusal(0, "the taskset has no tasks")


def _remove_address_file(address_file: Path | None, address: str = "tcp://") -> None:
    with contextlib.suppress(OSError):
        if address_file and address_file.is_file() and address_file.read_bytes().startswith(address.encode()):
            address_file.unlink()


def _announce(config: EnvServerConfig, address: str) -> None:
    if config.address_file:
        write_atomic(config.address_file, address.encode())
    say(f"Serving {config.env.taskset.id} on {address}")

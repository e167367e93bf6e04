"""`env-server`: serve one taskset to any number of runs."""

import asyncio
import contextlib
import math
import os
import re
import socket
from pathlib import Path

from pydantic import Field

from env_server.front.server import Server, run_server
from evalstream.config.eval import TasksetConfig
from evalstream.config.serve import Address, PoolConfig, usable_cores
from evalstream.config.table import Table
from evalstream.errors import ConfigError
from evalstream.system.files import write_atomic
from evalstream.system.json_values import dumps
from evalstream.system.processes import raise_file_limit
from evalstream.wire import messages as wire
from evalstream.wire.keys import KEY_VAR, load_secret
from launcher.config.arguments import Arguments, split
from launcher.config.help import model_rows, section, taskset_section
from launcher.config.launch import anchor_id, taskset_spec
from launcher.config.layers import Layers, Origin, read_layer
from launcher.console.text import inert, say
from launcher.processes.env_servers import EnvServer
from orchestrator.servers.connection import EnvServerError
from orchestrator.servers.group import EnvServerGroup

_USAGE = """\
Usage: env-server TASKSET [@ CONFIG.toml ...] [FLAGS]

Serve one taskset to any number of runs, which reach it through serve.address. Both sides need the same key:
on one machine they share it already; elsewhere set $EVALSTREAM_KEY on both.

  env-server arithmetic --address_file arithmetic.address
  env-server gsm8k --serve.address tcp://0.0.0.0:5000"""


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


def main(argv: list[str]) -> int:
    layers = Layers(EnvServerConfig, {"address": "unknown key; did you mean 'serve.address'?"})
    arguments = split(argv, lambda key: "switch" if key == "help" else layers.arity(key.split(".")), {"h": "help"})
    if arguments.take("help") or not argv:
        parts = [_USAGE, section("Flags", model_rows(EnvServerConfig).values())]
        print(inert("\n\n".join([*parts, *map(taskset_section, arguments.words)])))
        return 0 if argv else 2
    config = _load(layers, arguments)
    at = ("env", "taskset")
    config.env.taskset.id = anchor_id(config.env.taskset.id, layers.base((*at, "id")))
    spec = wire.ServerSpec(
        taskset_spec(config.env.taskset, layers, at),
        load_secret(),
        config.serve.address,
        config.allow_subprocess,
        config.serve.pool.workers(usable_cores()),
    )
    for variable in (KEY_VAR, "OPENAI_API_KEY", "PRIME_API_KEY", "WANDB_API_KEY"):
        os.environ.pop(variable, None)  # a taskset's code has no use for it
    raise_file_limit()
    failures: list[ConfigError] = []

    def on_bound(server: Server, stop: asyncio.Event) -> None:
        address = re.sub(r"(?<=//)(0\.0\.0\.0|\[::\])", socket.gethostname(), server.address)  # as clients need it
        _withdraw(config.address_file)  # whoever waits for it must not read that of a dead server
        stack.callback(_withdraw, config.address_file, address)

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
    return 0


def _load(layers: Layers[EnvServerConfig], arguments: Arguments) -> EnvServerConfig:
    for table, origin in map(read_layer, arguments.files):
        for key, value in table.items():
            layers.put((key,), value, origin)
    if len(arguments.words) > 1:
        raise ConfigError(f"an env-server serves one taskset, not {' and '.join(arguments.words)}")
    for word in arguments.words:
        layers.put(("env", "taskset", "id"), word, Origin(""))
    for flag in arguments.flags:
        layers.put_flag(flag.key.split("."), flag)
    if "env" not in layers.data:
        raise ConfigError("name a taskset, as in `env-server gsm8k`")
    return layers.validate()


async def _read_first_task(address: str, secret: str) -> wire.Refusal | None:
    """Ask our own server for one task, as a run would. Returns why no run could use it, if none could."""

    def survey(description: wire.Description, address: str) -> tuple[int, None, bytes]:
        # Only a policy must bring a harness, and choosing one is the run's affair.
        return 1, None, dumps({seat: wire.SeatRules("opponent", {}, {}, {}) for seat in description.seats})

    here = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    link = EnvServerGroup("env-server", [EnvServer(here)], survey, secret, startup=math.inf, reconnect_timeout=0)
    try:
        await link.connect()
    except EnvServerError as error:
        refusal = error.refusal or wire.Refusal(0, str(error))
        return None if re.match(r"env\.(?!taskset\b)", refusal.key) else refusal  # a seat's key is the run's to set
    finally:
        link.close()
    return None if link.tasks else wire.Refusal(0, "the taskset has no tasks")


def _withdraw(address_file: Path | None, address: str = "tcp://") -> None:
    with contextlib.suppress(OSError):
        if address_file and address_file.is_file() and address_file.read_bytes().startswith(address.encode()):
            address_file.unlink()


def _announce(config: EnvServerConfig, address: str) -> None:
    if config.address_file:
        write_atomic(config.address_file, address.encode())
    say(f"Serving {config.env.taskset.id} on {address}")

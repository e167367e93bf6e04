"""A source's env-servers on a Ray cluster, as the launcher sees them."""

import asyncio
import importlib.util
import logging
import os
from collections.abc import Mapping

import msgspec

from evalstream.config.serve import ServeConfig
from evalstream.errors import ConfigError, import_extra
from evalstream.system.child import Child
from evalstream.system.processes import describe_exit, python_command
from evalstream.wire.messages import ServerSpec
from launcher.processes.child_log import ChildLog
from launcher.processes.env_servers import EnvServer
from launcher.ray.bundle import Bundle
from launcher.ray.driver import Placed, StartupMessage
from orchestrator.servers.connection import Died, EnvServerError, Unreachable

log = logging.getLogger("evalstream")

_NOTICE_SECONDS = 20.0
_END_SECONDS = 10.0


class Cluster:
    """Keeps the driver process, and starts it again if it dies."""

    def __init__(
        self,
        name: str,
        serve: ServeConfig,
        bundle: Bundle,
        secret: str,
        environment: Mapping[str, str],
        child_log: ChildLog,
    ) -> None:
        config = serve.ray
        assert config is not None
        if importlib.util.find_spec("ray") is None:  # only the driver pays for importing it
            import_extra("ray", "ray")
        where = config.address if config.address != "auto" else environment.get("RAY_ADDRESS") or "auto"
        if where == "local":
            raise ConfigError("'local' would start a cluster; start one with `ray start --head`", "serve.ray.address")
        self.name = name
        self.serve = serve
        self.needs = config.needs()
        workers = serve.pool.workers(max(1, int(config.num_cpus)))
        server = ServerSpec(bundle.spec, secret, unconfined=True, workers=workers)
        self._startup_message = StartupMessage(
            where,
            self.needs,
            config.runtime_env,
            server,
            bundle.archive,
            bundle.folder,
            bundle.search,
            sorted(os.environ.keys() - environment.keys()),
        )
        self._environment = environment
        self._log = child_log
        self._waiting: dict[int, asyncio.Future[Placed]] = {}
        self._child: Child | None = None
        self._reader: asyncio.Task[None] | None = None

    def place(self, replica: int) -> asyncio.Future[Placed]:
        if self._child is None:
            command, startup_message = python_command("launcher.ray.driver"), msgspec.json.encode(self._startup_message)
            self._child = Child(command, self._log, self._environment, startup_message)
            self._reader = asyncio.create_task(self._read(self._child))
        self._child.send(b"%d" % replica)
        self._waiting[replica] = asyncio.get_running_loop().create_future()
        return self._waiting[replica]

    def ask_to_end(self) -> None:
        if self._child and self._reader:
            self._reader.cancel()
            self._child.ask_to_end()

    def end(self) -> None:
        self.ask_to_end()
        if child := self._child:
            self._child = None
            child.end(_END_SECONDS)

    async def _read(self, child: Child) -> None:
        last = None
        while lines := await child.first_line():
            for line in lines.split("\n"):
                placed = msgspec.json.decode(line, type=Placed)
                if placed.replica is None:
                    last = placed
                else:
                    self._waiting.pop(placed.replica).set_result(placed)
        self._child = None
        child.end()
        fault = f"its Ray driver {describe_exit(child.process.poll())}"
        while self._waiting:
            replica, waiting = self._waiting.popitem()
            waiting.set_result(last or Placed(replica, fault=fault, passing=True))


class Replica(EnvServer):
    is_ours = True

    def __init__(self, cluster: Cluster, number: int) -> None:
        super().__init__()
        self._cluster = cluster
        self._number = number
        self._placing: asyncio.Future[Placed] | None = None

    async def locate(self) -> str:
        """A request that runs out of time stays with Ray, whose autoscaler may be fetching a node for it."""
        cluster, serve = self._cluster, self._cluster.serve
        is_new = self._placing is None
        placing = self._placing = self._placing or cluster.place(self._number)
        seconds = serve.reconnect_timeout if self.address else serve.startup_timeout
        await asyncio.wait([placing], timeout=min(seconds, _NOTICE_SECONDS))
        if not placing.done() and seconds > _NOTICE_SECONDS:
            if is_new:
                log.warning("Waiting for Ray to place replica %d of %s (%s)", self._number, cluster.name, cluster.needs)
            await asyncio.wait([placing], timeout=seconds - _NOTICE_SECONDS)
        if not placing.done():
            raise Unreachable(f"Ray placed no replica with {cluster.needs} within {seconds:g} s")
        self._placing, placed = None, placing.result()
        if placed.fault:
            passing = Unreachable if placed.replica is None else Died
            raise (passing if placed.passing else EnvServerError)(placed.fault)
        self.address = placed.address
        self.on_moved()
        return self.address

    def ask_to_end(self) -> None:
        self._cluster.ask_to_end()

    def end(self) -> None:
        self._cluster.end()

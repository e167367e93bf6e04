"""A replica's last lines reach the run's log, whenever the run ends."""

import asyncio
import io
from concurrent.futures import Future
from types import SimpleNamespace
from unittest.mock import MagicMock

from evalstream.wire.messages import ServerSpec, TasksetSpec
from launcher.ray.driver import Driver, StartupMessage


class Ref(Future):
    """Like Ray's ObjectRef, it can be awaited again after a cancelled wait."""

    def __await__(self):
        return asyncio.shield(asyncio.wrap_future(self)).__await__()


def done(value):
    ref = Ref()
    ref.set_result(value)
    return ref


def test_lines_that_are_on_their_way_when_the_run_ends_are_logged_before_the_rest(capsys):
    ray, on_its_way, requests = MagicMock(), Ref(), asyncio.Queue()
    ray.exceptions = SimpleNamespace(RayError=OSError, RayActorError=OSError)
    handle = ray.remote().options().remote()

    def read_log():
        requests.put_nowait(None)
        return on_its_way

    def stop():
        on_its_way.set_result("scored 6\n")
        return done("scored 7\n")

    handle.start.remote.return_value, handle.delete_files.remote.return_value = done("tcp://node:1"), done(None)
    handle.read_log.remote, handle.stop.remote = read_log, stop
    startup = StartupMessage("auto", {}, {}, ServerSpec(TasksetSpec("own.py"), "secret"), b"", "", [], [])
    requests.put_nowait(0)
    asyncio.run(Driver(ray, startup, io.StringIO()).serve(requests))
    assert capsys.readouterr().err == "[replica 0] scored 6\n[replica 0] scored 7\n"

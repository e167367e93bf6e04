"""An env-server that someone else started: sharing it, its handshake, and losing it."""

import asyncio
import contextlib
import signal
import socket
import struct

import pytest

from evalstream.limits import WIRE_BYTES
from evalstream.system.json_values import dumps
from evalstream.wire import messages as wire
from evalstream.wire import sockets
from evalstream.wire.shared_secret import key_pair
from launcher.processes.env_servers import EnvServer
from orchestrator.servers.group import EnvServerGroup
from rig.model import never
from rig.servers import client, exchange, free_address, port_of, prompts, serve
from rig.tasksets import DIALOGUE, QUIZ, playing
from rig.workspace import wait_until

KEY = "a key for this test"


@pytest.mark.slow
def test_one_server_serves_runs_in_turn_and_at_once_and_tidies_its_address_file(ws):
    ws.write("server.address", "tcp://127.0.0.1:1")
    server = ws.spawn("env-server", ws.taskset(DIALOGUE), "--address_file", "server.address")
    wait_until(lambda: "Serving" in server.err)
    address = (ws.path / "server.address").read_text()

    async def once_both_ask(request):
        while prompts(ws.model).count("0/0/0") < 2:
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = once_both_ask
    runs = [ws.start("own.py", "--serve.address", address, name=f"r{i}") for i in (1, 2)]
    for run in runs:
        run.wait(0)
    ws.eval("own.py", "--serve.address", address, name="r3")

    assert [ws.source(name)["scored"] for name in ("r1", "r2", "r3")] == [3, 3, 3]
    assert len(ws.model.requests) == 3 * 12
    assert next(ws.folder("r3").rglob("own.address")).read_text() == address
    server.signal(signal.SIGTERM)
    server.wait(0)
    assert not (ws.path / "server.address").exists()
    assert not ws.survivors()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["dataset", "--env.taskset.path", "missing.jsonl"], "missing.jsonl"),
        (["own.py", "--env.taskset.sise", 1], "did you mean 'size'?"),
        (["own.py", "--env.taskset.size", 0], "the taskset has no tasks"),
    ],
)
@pytest.mark.slow
def test_a_server_that_could_give_no_run_a_task_ends_before_it_is_announced(ws, arguments, complaint):
    ws.taskset(QUIZ)
    server = ws.spawn("env-server", *arguments, "--address_file", "server.address")
    wait_until(lambda: server.err)
    assert "Serving" not in server.err
    [line] = server.wait(2).err.splitlines()
    assert line.startswith("error: ") and complaint in line
    assert not (ws.path / "server.address").exists() and not ws.survivors()


@pytest.mark.slow
def test_a_server_starts_though_its_tasks_need_a_harness_and_a_sandbox_that_only_a_run_can_choose(ws):
    header = "needs_harness = True; sandboxes = lambda self, task: {'agent': SandboxSpec(on_host='it needs the host')}"
    server, _ = serve(ws, ws.taskset(playing("return True", header=header)))
    wait_until(lambda: "Serving" in server.err)
    server.signal(signal.SIGINT)
    assert len(server.wait(0).err.splitlines()) == 1


@pytest.mark.slow
def test_a_mismatch_or_garbage_is_refused_and_the_server_goes_on(ws):
    ws.env["EVALSTREAM_KEY"] = KEY
    server, address = serve(ws, ws.taskset(QUIZ))
    other_code = ws.taskset(QUIZ.replace('== "ok"', '!= "ok"'), "other/own.py")
    refused = {
        "was started with 'q', not 'z'": ws.start("own.py", "--serve.address", address, "--env.taskset.word", "z"),
        "has other code for Quiz": ws.start(other_code, "--serve.address", address),
        "has another key": ws.start("own.py", "--serve.address", address, env={"EVALSTREAM_KEY": "another"}),
    }

    zmtp = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(20, b"\0") + bytes(32)
    for junk in (b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 4096, zmtp + b"\x06" + struct.pack(">Q", WIRE_BYTES + 1)):
        with socket.create_connection(("127.0.0.1", port_of(address)), 60) as raw, contextlib.suppress(ConnectionError):
            raw.sendall(junk)
            while raw.recv(4096):  # until the server hangs up
                pass
    with client(address, KEY) as stranger:  # knows the server's public key, but has not the client's
        stranger.curve_publickey, stranger.curve_secretkey = key_pair("another", "client")
        stranger.connect(address)
        wait_until(lambda: "Refused a client at 127.0.0.1: wrong key" in server.err)
    with client(address, KEY) as dealer:
        dealer.connect(address)
        dealer.send(b"\xc1 not msgpack")
        assert f"protocol {wire.PROTOCOL}, not 99" in exchange(dealer, wire.Hello(0, 99)).message
        assert exchange(dealer, wire.Hello(0, wire.PROTOCOL)).description.name == "Quiz"

    for complaint, run in refused.items():
        err = run.wait(2).err
        assert complaint in err and address in err and "Traceback" not in err
    assert not ws.model.requests and not ws.folder().exists()
    ws.eval("own.py", "--serve.address", address)
    assert ws.source()["scored"] == 4


@pytest.mark.slow
def test_a_server_that_restarts_is_rejoined_and_one_that_stays_away_is_given_up_on(ws):
    address = free_address()
    server, _ = serve(ws, ws.taskset(DIALOGUE), "--serve.address", address)
    servers = [server]

    def script(request):
        if request.last in ("0/0/1", "1/0/1"):
            servers[-1].signal(signal.SIGKILL)
        return "ok"

    ws.model.script = script
    run = ws.start("own.py", "-c1", "-n1", "--serve.address", address)
    wait_until(lambda: "Lost the env-server" in run.err)
    servers.append(serve(ws, "own.py", "--serve.address", address)[0])
    run.wait(0)
    assert prompts(ws.model) == [f"0/0/{turn}" for turn in range(4)]

    err = ws.eval("own.py", "-c1", "--serve.address", address, "--serve.reconnect_timeout", 1, "--resume", status=1).err
    assert f"no env-server answers at {address}" in err and "serve.reconnect_timeout" in err
    assert (ws.source()["scored"], ws.source()["errors"], ws.source()["owed"]) == (1, 0, 2)


@pytest.mark.slow
def test_a_server_that_goes_silent_without_closing_its_connection_is_lost_and_rejoined(ws, monkeypatch):
    ws.env["EVALSTREAM_KEY"] = KEY
    server, address = serve(ws, ws.taskset(QUIZ))
    rules = dumps({"agent": wire.SeatRules("policy", {"id": "null"}, {"type": "auto"}, {})})
    monkeypatch.setattr(sockets, "_HEARTBEAT_MS", 200)
    monkeypatch.setattr(sockets, "_SILENCE_MS", 5000)

    async def main():
        link = EnvServerGroup(
            "quiz", [EnvServer(address)], lambda *_: (1, None, rules), KEY, startup=60, reconnect_timeout=60
        )
        await link.connect()
        inbox = asyncio.Queue()
        [task] = link.tasks

        async def first_message():
            link.send(wire.Dispatch(link.open(inbox.put_nowait), task.key, task.digest, 0, "", rules, [], {}, False))
            return await inbox.get()

        assert isinstance(await first_message(), wire.Ask)
        server.signal(signal.SIGSTOP)
        assert isinstance(await inbox.get(), wire.Lost) and not link.is_up
        server.signal(signal.SIGCONT)
        await link.up.wait()
        assert isinstance(await first_message(), wire.Ask)

        # A failure is not for ever: the next eval of an online run tries afresh.
        monkeypatch.setattr(link, "_reconnect_timeout", 0.5)
        server.signal(signal.SIGSTOP)
        assert isinstance(await inbox.get(), wire.Lost)
        assert "gave up on the env-server of quiz" in await asyncio.to_thread(wait_until, lambda: link.failure)
        server.signal(signal.SIGCONT)
        monkeypatch.setattr(link, "_reconnect_timeout", 60)
        link.retry_if_failed()
        await link.up.wait()
        link.close()

    asyncio.run(main())


@pytest.mark.slow
def test_the_episodes_of_a_client_that_vanishes_are_cancelled(ws):
    body = """
        try:
            await episode.chat().say("hello")
        finally:
            pathlib.Path(f"ended-{task['i']}").touch()
    """
    server, address = serve(ws, ws.taskset(playing(body, size=3)))
    ws.model.script = lambda request: never()
    run = ws.start("own.py", "--serve.address", address)
    wait_until(lambda: len(ws.model.requests) == 3)
    assert not list(ws.path.glob("ended-*"))
    run.signal(signal.SIGKILL)
    wait_until(lambda: len(list(ws.path.glob("ended-*"))) == 3)
    assert server.process.poll() is None


@pytest.mark.parametrize("listener", ["web server", "silent"])
@pytest.mark.slow
def test_a_pinned_port_that_something_else_holds_is_named(ws, listener):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = ws.model.port if listener == "web server" else silent.getsockname()[1]
        err = ws.eval(ws.taskset(QUIZ), "--serve.address", f"127.0.0.1:{port}", status=2).err
    assert f"what listens at tcp://127.0.0.1:{port}" in err and "Traceback" not in err

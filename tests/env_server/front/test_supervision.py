"""A spawned env-server and its workers: dying, hanging, and failing to start."""

import asyncio
import re
import signal
from pathlib import Path

import psutil
import pytest
import zmq

from evalstream.wire import messages as wire
from evalstream.wire.shared_secret import KEY_VAR
from evalstream.wire.sockets import open_socket
from rig.model import tool_call
from rig.servers import free_address, prompts
from rig.tasksets import DIALOGUE, QUIZ, playing
from rig.workspace import wait_until


def outcomes(ws):
    return {
        e["task"]: e["error"]["type"] if e["status"] == "error" else (e["reward"], e["stop"]) for e in ws.episodes()
    }


def wait_for_ping(address, secret):
    """Connect as a second client, until the server has pinged all of its clients."""
    with zmq.Context() as context, open_socket(context, zmq.DEALER, secret) as socket:
        socket.rcvtimeo = 60_000
        socket.connect(address)
        socket.send(next(wire.frames([wire.Hello(0, wire.PROTOCOL)])))
        while wire.Ping(0) not in wire.read_to_client(socket.recv()):
            pass


def test_kills_while_starting_and_in_mid_run_repeat_no_call(ws):
    # Each of these happens once: the worker dies on import, then the server, then each while the tasks load.
    prelude = """
def once(name, pid):
    if not os.path.exists(name):
        pathlib.Path(name).touch()
        os.kill(pid, 9)
        time.sleep(600)
once("a", os.getpid())
once("b", os.getppid())
"""
    tasks = 'def tasks(self):\n        once("c", os.getpid())\n        once("d", os.getppid())\n'
    ws.taskset(prelude + DIALOGUE.replace("def tasks(self):\n", tasks))
    victims = {"0/0/1": "env_server.worker", "1/0/3": "env_server"}

    def script(request):
        if request.last in victims:
            [victim] = run.descendants(victims[request.last])
            victim.kill()
        return "ok"

    ws.model.script = script
    run = ws.start("own.py", "-c2", "--serve.pool.max_workers", 1)
    run.wait(0)

    assert all((ws.path / name).exists() for name in "abcd")
    assert prompts(ws.model) == [f"{task}/0/{turn}" for task in range(3) for turn in range(4)]
    assert (ws.source()["scored"], ws.source()["reward"]["mean"]) == (3, 1)
    assert len(ws.records("start")) > 3
    assert not ws.survivors()


@pytest.mark.slow
def test_a_task_that_always_kills_its_process_is_alone_in_failing(ws):
    body = """
        def crash():
            pathlib.Path("crashing").touch()
            while not os.path.exists("lingering"):
                time.sleep(0.02)
            os._exit(1)
        def linger():  # starts later, so that the newest thread is an innocent's when the process first dies
            if not os.path.exists("lingering"):
                pathlib.Path("lingering").touch()
                __import__("threading").Event().wait()
            return "fine"
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        reply = await episode.chat(tools=[crash, linger]).say(str(task["i"]))
        if task["i"] == 0:
            os._exit(1)
        return reply == "ok"
    """
    tools = {"1": tool_call("crash", "{}"), "2": tool_call("linger", "{}")}
    awaited = {"0": "lingering", "2": "crashing"}

    async def script(request):
        while request.first in awaited and not (ws.path / awaited[request.first]).exists():
            await asyncio.sleep(0.02)
        return "ok" if request.turn else tools.get(request.first, "ok")

    ws.model.script = script
    ws.eval(ws.taskset(playing(body, size=6)), "-c6", "--serve.pool.max_workers", 1, status=1)

    assert outcomes(ws) == {"t0": "WorkerCrash", "t1": "WorkerCrash"} | {f"t{i}": (1, "done") for i in range(2, 6)}
    assert len(ws.model.requests) == 7
    assert len(set((ws.path / "pids").read_text().split())) <= 12


@pytest.mark.slow
def test_a_hang_in_any_phase_is_cut_off_at_its_deadline(ws):
    body = """
        def backtrack():
            return bool(__import__("re").match("(a+)+$", "a" * 99 + "b"))
        phase, how = [
            ("setup", "await"), ("setup", "block"), ("scoring", "await"), ("scoring", "block"),
            ("scoring", "thread"), ("scoring", "interpreter"), ("teardown", "await"), ("teardown", "block"),
            ("rollout", "block"), ("none", "none"),
        ][task["i"]]
        async def hang(now):
            if now == phase:
                if how == "block":
                    time.sleep(600)
                elif how == "thread":
                    await episode.once(time.sleep, 600)
                elif how == "interpreter":
                    await episode.once(backtrack)
                await asyncio.sleep(600)
        try:
            with episode.phase("setup", timeout=0.3 if phase == "setup" else None):
                await hang("setup")
            with episode.phase("rollout", timeout=0.3 if phase == "rollout" else None):
                await hang("rollout")
                reply = await episode.chat().say(str(task["i"]))
            episode.phase("scoring", timeout=0.3 if phase != "none" else None)
            await hang("scoring")
            if phase == "teardown":
                await asyncio.sleep(600)
            return reply == "ok"
        finally:
            await hang("teardown")
    """
    ws.eval(ws.taskset(playing(body, size=10)), "--serve.pool.num_workers", 3, status=1)

    assert outcomes(ws) == {f"t{i}": "PhaseTimeout" for i in range(8)} | {"t8": (0, "timeout"), "t9": (1, "done")}
    assert prompts(ws.model) == ["2", "3", "4", "5", "6", "7", "9"]
    assert not ws.survivors()


@pytest.mark.slow
def test_a_grader_that_blocks_is_not_taken_for_dead_and_holds_up_no_other_source(ws):
    # Task 1 hangs later, on the other worker. Once it is cut off, task 0 has blocked for longer than a hang may.
    body = """
        reply = await episode.chat().say(["slow", "hung"][task["i"]])
        if task["i"]:
            episode.phase("rollout", timeout=0.01)
            time.sleep(600)
        pathlib.Path("blocking").touch()
        while not os.path.exists("release"):
            time.sleep(0.05)
        return reply == "ok"
    """
    ws.taskset(playing(body, size=2), "slow.py")
    ws.taskset(DIALOGUE, "quick.py")
    slow = '[[source]]\nenv.taskset.id = "slow.py"\nserve.pool.num_workers = 2\n'
    ws.write("eval.toml", slow + '[[source]]\nenv.taskset.id = "quick.py"\n')

    async def script(request):
        while request.last != "slow" and not (ws.path / "blocking").exists():
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = script
    run = ws.start("@", "eval.toml")
    wait_until(lambda: len(ws.episodes()) == 3 + 1)
    (ws.path / "release").touch()
    run.wait(0)
    assert sorted(start["task"] for start in ws.records("start") if start["source"] == "slow") == ["t0", "t1"]


@pytest.mark.parametrize(
    ("line", "shown"),
    [("import nowhere_to_be_found", 'own.py", line 3'), ("print('so long'); os._exit(3)", "exited with status 3")],
)
def test_a_taskset_that_fails_on_import_shows_why_and_where_its_log_is(ws, line, shown):
    err = ws.eval(ws.taskset(line + "\n" + QUIZ), status=2, env={"TMPDIR": str(ws.path)}).err
    assert shown in err
    log = Path(re.search(r"Its log is (\S+)", err)[1]).read_text()
    assert "nowhere_to_be_found" in log or "so long" in log
    assert not ws.folder().exists() and not ws.survivors()


@pytest.mark.slow
def test_two_runs_at_once_do_not_clash_whatever_lies_in_their_folder(ws):
    for name in ("launcher", "orchestrator", "env_server"):
        ws.write(f"{name}.py", "raise SystemExit('the wrong module')")
    ws.eval(ws.taskset(QUIZ), "-n1", name="old")
    [stale] = ws.folder("old").rglob("own.address")
    stale.write_text(f"tcp://127.0.0.1:{ws.model.port}")
    pinned = free_address()

    async def once_both_ask(request):
        while len(ws.model.requests) < 1 + 3 + 4:
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = once_both_ask
    runs = [ws.start("own.py", "--resume", name="old"), ws.start("own.py", "--serve.address", pinned, name="new")]
    for run in runs:
        run.wait(0)
    assert ws.source("old")["scored"] == ws.source("new")["scored"] == 4
    assert next(ws.folder("new").rglob("own.address")).read_text() == pinned


@pytest.mark.slow
def test_thousands_of_messages_that_wait_for_a_stopped_launcher_land_once_each(ws):
    body = """
        import sys
        sys.arrived = getattr(sys, "arrived", 0) + 1
        if not hasattr(sys, "go"):
            sys.go = asyncio.Event()
        if sys.arrived == 500:
            pathlib.Path("all-here").touch()
            while not os.path.exists("go"):
                await asyncio.sleep(0.02)
            sys.go.set()
        await sys.go.wait()
        for _ in range(3):
            with episode.phase("setup"):
                await asyncio.sleep(0)
        sys.arrived -= 1
        if not sys.arrived:
            pathlib.Path("all-sent").touch()
        return await episode.chat().say(str(task["i"])) == "ok"
    """
    run = ws.start(ws.taskset(playing(body, size=500)), "-c500", "--serve.pool.max_workers", 1, env={KEY_VAR: "a key"})
    wait_until((ws.path / "all-here").exists)
    run.signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(run.process.pid).status() == psutil.STATUS_STOPPED)
    (ws.path / "go").touch()
    wait_until((ws.path / "all-sent").exists)
    wait_for_ping(next(ws.folder().rglob("own.address")).read_text(), "a key")
    run.signal(signal.SIGCONT)
    run.wait(0)

    assert prompts(ws.model) == sorted(map(str, range(500)))
    assert [len(ws.records(kind)) for kind in ("start", "phase", "episode")] == [500, 3000, 500]

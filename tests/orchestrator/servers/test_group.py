"""A list in `serve.address`."""

import asyncio
import signal
import socket
from collections import Counter

import pytest

from rig.servers import free_address, prompts, serve
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until

BODY = """
    chat = episode.chat()
    replies = [await chat.say(f"{task['i']}/{turn}") for turn in range(2)]
    return Score(float(replies == ["ok", "ok"]), metrics={"server": os.getppid()})
"""


@pytest.mark.slow
def test_episodes_are_shared_replay_elsewhere_and_go_to_a_server_that_comes_back(ws):
    ws.taskset(playing(BODY, size=8))
    second_address = free_address()
    first, first_address = serve(ws, "own.py", name="first")
    second, _ = serve(ws, "own.py", "--serve.address", second_address, name="second")
    released = asyncio.Event()

    async def hold_second_turns(request):
        while request.turn and not released.is_set():
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = hold_second_turns
    both = f'["{first_address}", "{second_address}"]'
    # The timeout bounds only the time for which all are down.
    run = ws.start("own.py", "-c4", "--serve.address", both, "--serve.reconnect_timeout", 0.5)
    wait_until(lambda: len(ws.model.requests) == 8)
    second.signal(signal.SIGKILL)
    wait_until(lambda: f"at {second_address}; its 2 episodes will replay" in run.err)
    wait_until(lambda: len(ws.records("start")) == 6)
    back, _ = serve(ws, "own.py", "--serve.address", second_address, name="second")
    wait_until(lambda: "is up at" in (ws.folder() / "logs/attempt_1/eval.log").read_text())
    released.set()
    run.wait(0)

    assert prompts(ws.model) == [f"{i}/{turn}" for i in range(8) for turn in range(2)]
    played = Counter(int(episode["metrics"]["server"]) for episode in ws.episodes())
    assert played.keys() == {first.process.pid, back.process.pid} and played[first.process.pid] >= 4
    assert ws.source()["reward"]["mean"] == 1


@pytest.mark.slow
def test_a_server_that_is_down_is_done_without_but_one_with_other_tasks_is_refused(ws):
    _, four = serve(ws, ws.taskset(QUIZ), name="four")
    _, five = serve(ws, "own.py", "--env.taskset.size", 5, name="five")
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        down = f"tcp://127.0.0.1:{frozen.getsockname()[1]}"
        run = ws.start("own.py", "--serve.address", f'["{down}", "{four}"]')
        refused = ws.eval("own.py", "--serve.address", f'["{four}", "{five}"]', name="other", status=2)
        assert f"no env-server answers at {down}" in run.wait(0).err
    assert ws.source()["scored"] == 4
    assert "has other tasks" in refused.err and four in refused.err and five in refused.err

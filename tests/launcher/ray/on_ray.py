"""An eval on a real two-node Ray cluster. test_ray.py runs this inside a network namespace that has only loopback."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path

import psutil

from rig.model import ScriptedModel
from rig.servers import prompts
from rig.workspace import Workspace, wait_until

KEY = "sk-a-key-that-must-stay-with-the-launcher"
TASKSET = """
import evalstream, json, psutil
from wording import prompt

class Shipped(Taskset):
    path: pathlib.Path

    def tasks(self):
        return map(json.loads, self.path.read_text().splitlines())

    async def run(self, task, episode):
        chat = episode.chat()
        replies = [await chat.say(prompt(task["i"], turn)) for turn in range(2)]
        raylet = next(parent.pid for parent in psutil.Process().parents() if parent.name() == "raylet")
        print("scored", task["i"])
        seen = {"raylet": raylet, "file": __file__, "data": str(self.path), "library": evalstream.__file__}
        seen["environment"] = dict(os.environ)
        return Score(float(replies == ["ok", "ok"]), info=seen)
"""


def add_node(cluster, tries=5, **options):
    """Ray gives a node a fixed 30 s to start, which a busy machine can miss."""
    try:
        return cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", **options)
    except Exception as error:
        if tries == 1 or "timed out during startup" not in str(error):
            raise
    return add_node(cluster, tries - 1, **options)


def raylet_of(node):
    return node.all_processes["raylet"][0].process.pid


def env_servers(node):
    found = []
    for process in psutil.Process(raylet_of(node)).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if "env_server" in process.cmdline() else []
    return found


def main(path):
    # A head node asks cloud metadata addresses about itself, unless it finds this file.
    assert [name for name, card in psutil.net_if_stats().items() if card.isup] == ["lo"]
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    import ray
    from ray.cluster_utils import Cluster

    model = ScriptedModel()
    ws = Workspace(path, model)
    cluster = None
    try:
        ws.taskset(TASKSET, "code/own.py")
        ws.write("code/wording.py", "def prompt(i, turn):\n    return f'{i}/{turn}'\n")
        ws.write("data/rows.jsonl", "".join(json.dumps({"i": i}) + "\n" for i in range(8)))
        flags = ["code/own.py", "--env.taskset.path", "data/rows.jsonl", "-c4", "--serve.ray.replicas", 2]
        with socket.create_server(("127.0.0.1", 0)) as unused:
            nowhere = f"127.0.0.1:{unused.getsockname()[1]}"
        err = ws.eval(*flags, "--serve.ray.address", nowhere, status=1).err
        assert f"cannot join the Ray cluster at {nowhere}" in err, err

        os.environ["OPENAI_API_KEY"] = "the nodes' own"
        cluster = Cluster()
        head, second = add_node(cluster, include_dashboard=False), add_node(cluster)
        ws.env |= {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        flags += ["--serve.ray.address", cluster.address, "--client.headers.Authorization", f"Bearer {KEY}"]
        open_to = [0]

        async def hold_second_turns(request):
            while request.turn and int(request.last[0]) >= open_to[0]:
                await asyncio.sleep(0.02)
            return "ok"

        model.script = hold_second_turns
        run = ws.start(*flags, env={"OPENAI_API_KEY": KEY})
        wait_until(lambda: len(model.requests) == 8 or run.process.poll() is not None)
        assert len(env_servers(head)) == len(env_servers(second)) == 1, run.err
        lost = env_servers(second)
        cluster.remove_node(second, allow_graceful=False)
        wait_until(lambda: "its 2 episodes will replay" in run.err)
        assert not psutil.wait_procs(lost, 180)[1]

        third = add_node(cluster)
        log = ws.folder() / "logs/attempt_1/eval.log"
        wait_until(lambda: "is up at" in log.read_text())
        open_to[0] = 8
        run.wait(0)

        assert (ws.source()["scored"], ws.source()["reward"]["mean"]) == (8, 1)
        assert prompts(model) == [f"{i}/{turn}" for i in range(8) for turn in range(2)]
        seen = [episode["info"] for episode in ws.episodes()]
        assert {each["raylet"] for each in seen} == {raylet_of(head), raylet_of(third)}
        for copy in {each[name] for each in seen for name in ("file", "data", "library")}:
            assert copy.startswith(os.environ["TMPDIR"]) and not Path(copy).exists()
        assert "] scored 7" in next(ws.folder().rglob("own.log")).read_text()
        assert str(path / "data/rows.jsonl") in (ws.folder() / "configs/attempt_1/eval.toml").read_text()
        assert not env_servers(head) and not env_servers(third) and not ws.survivors()
        assert KEY not in str(seen) and "OPENAI_API_KEY" not in str(seen)
        for file in Path(os.environ["RAY_TMPDIR"]).rglob("*"):
            assert not file.is_file() or KEY.encode() not in file.read_bytes(), file

        # The actors end with a run that is killed outright, too.
        open_to[0] = 0
        run = ws.start(*flags, "--serve.ray.replicas", 1, name="killed")
        wait_until(lambda: len(model.requests) == 16 + 8)
        run.signal(signal.SIGKILL)
        wait_until(lambda: not env_servers(head) and not env_servers(third) and not ws.survivors())
        print(f"Passed on Ray {ray.__version__}")
    finally:
        ws.close()
        model.close()
        if cluster:
            cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

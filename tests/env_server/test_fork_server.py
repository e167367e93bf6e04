"""Several sources, whose env-servers start as forks of one process."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from rig.model import never
from rig.tasksets import playing
from rig.workspace import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

BODY = """
    import json, random, re, sys
    name = os.path.basename(__file__).removesuffix(".py")
    print("the log of", name)
    facts = {"worker": os.getpid(), "front": os.getppid(), "random": random.random(), "hash": hash("text")}
    facts["others"] = [module for module in sys.modules if module.startswith("_taskset_") and module != __name__]
    pathlib.Path(f"{name}.tmp").write_text(json.dumps(facts))
    first = not os.path.exists(f"{name}.json")
    os.rename(f"{name}.tmp", f"{name}.json" if first else f"{name}.again")
    if name == "stuck" and first:  # holds the interpreter, so that this worker cannot see its front die
        re.match("(a+)+$", "a" * 99 + "b")
    return await episode.chat().say(name) == "ok"
"""


def start(ws, names, **options):
    for name in names:
        ws.taskset(playing(BODY, size=1), f"{name}.py")
    ws.write("eval.toml", "".join(f'[[source]]\nenv.taskset.id = "{name}.py"\n' for name in names))
    run = ws.start("@", "eval.toml", "--serve.pool.max_workers", 1, **options)
    wait_until(lambda: all((ws.path / f"{name}.json").exists() for name in names))
    return run, {name: json.loads((ws.path / f"{name}.json").read_text()) for name in names}


def test_each_source_has_its_own_processes_and_log_and_none_outlives_the_launcher(ws):
    ws.model.script = lambda request: never()
    run, facts = start(ws, ["a", "b", "stuck"], env={"OPENAI_API_KEY": "sk-not-for-children"})

    [fork_server] = run.descendants("env_server.fork_server")
    for role, module in (("front", "env_server"), ("worker", "env_server.worker")):
        assert sorted(each[role] for each in facts.values()) == sorted(p.pid for p in run.descendants(module))
    assert {front.ppid() for front in run.descendants("env_server")} == {fork_server.pid}
    assert len({each["random"] for each in facts.values()}) == 3
    assert not any(each["others"] for each in facts.values())
    assert not any("OPENAI_API_KEY" in process.environ() for process in run.descendants())
    assert len({path.read_text() for path in ws.folder().rglob("*.address")}) == 3
    for name in facts:
        [log] = ws.folder().rglob(f"{name}.log")
        assert wait_until(lambda log=log: log.read_text().partition("the log of")[2]) == f" {name}\n"

    run.signal(signal.SIGKILL)
    wait_until(lambda: not ws.survivors())


@pytest.mark.parametrize("fork_server_lives", [True, False])
def test_a_killed_front_takes_only_its_own_worker_with_it_and_is_replaced(ws, fork_server_lives):
    async def script(request):
        while not (ws.path / "stuck.again").exists():
            await asyncio.sleep(0.02)
        return "ok"

    ws.model.script = script
    run, facts = start(ws, ["a", "stuck"])
    worker = psutil.Process(facts["stuck"]["worker"])
    spent = worker.cpu_times().user
    wait_until(lambda: worker.cpu_times().user > spent + 0.05)
    if not fork_server_lives:
        run.descendants("env_server.fork_server")[0].kill()
    os.kill(facts["stuck"]["front"], signal.SIGKILL)
    run.wait(0)

    assert sorted(start["source"] for start in ws.records("start")) == ["a", "stuck", "stuck"]
    assert [episode["reward"] for episode in ws.episodes()] == [1, 1]
    assert json.loads((ws.path / "stuck.again").read_text())["hash"] == facts["stuck"]["hash"]
    wait_until(lambda: not ws.survivors())


def test_a_forked_worker_does_not_pass_on_the_signals_that_a_background_script_ignores(ws):
    body = """
        import subprocess
        return all(subprocess.run(f"kill -{number} $$", shell=True).returncode == -number for number in (2, 15))
    """
    ws.taskset(playing(body))
    script = """
        import signal, sys, evalstream
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        evalstream.evaluate("own.py", **{"client.base_url": sys.argv[1], "run.name": "run"})
    """
    subprocess.run([sys.executable, ws.write("script.py", script), ws.model.url], cwd=ws.path, env=ws.env, check=True)
    assert [episode["reward"] for episode in ws.episodes()] == [1]

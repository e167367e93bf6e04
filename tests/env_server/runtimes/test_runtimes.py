"""What a sandbox gives, what it keeps out, and whose fault it is when one fails."""

import os
import re
import shutil
import signal
import sys

import pytest

from rig.sandboxes import IMAGE, agent, needs_bubblewrap, running
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until

pytestmark = pytest.mark.usefixtures("sandbox_host")

DECLARED = "def sandboxes(self, task): return {'agent': SandboxSpec(memory_mb=128)}"

MEMORY = """\
done = await box.run("x=$(head -c 400000000 /dev/zero | base64) && echo held")
assert done.exit_code and not done.stdout, done
"""
TOUR = r"""
box = await episode.sandbox()
assert box is await episode.sandbox()
done = await box.run("cat; echo err >&2; echo $WORD; exit 3", stdin="a\nb\n", env={"WORD": "it's $x"})
assert done == Completed(3, "a\nb\nit's $x\n", "err\n"), done

await box.write("deep/-é.bin", bytes(range(256)))
assert await box.read_bytes("deep/-é.bin") == bytes(range(256))
try:
    await box.read("missing")
    return 0
except FileNotFoundError:
    pass

# It goes on printing after its command has ended.
await box.run("(while sleep 0.05; do echo noise; [ -e ask ] && touch answer; done) &")
done = await box.run("echo before; timeout 900 sleep 901 & echo $! >child; sleep 902", timeout=SLOW)
assert (done.timed_out, done.stdout) == (True, "before\n"), done
gone = "until ! grep -qs '^State:.[^Z]' /proc/$(cat child)/status; do sleep 0.05; done"
done = await box.run(f"touch ask; until [ -e answer ]; do sleep 0.05; done; {gone}", timeout=60)
assert done == Completed(0, "", ""), done

done = await box.run(f"seq 200000 # {'x' * 200_000}", max_output=20)
assert done.truncated and done.stdout == "1\n2\n3\n4\n5\n\n[1,288,875 bytes left out]\n99\n200000\n", done
# MEMORY

await box.write("~/note", "at home")
assert (await box.run("cat ~/note")).stdout == "at home"

# CONFINED

look = f"env; cat /proc/1/environ; cat {os.environ['HOME']}/secret; (: </dev/tcp/127.0.0.1/PORT) && echo connected"
return Score(1, info={"seen": (await box.run(look)).stdout})
"""
CONFINED = """
# An orphan that has ended leaves no zombie to count against the limit on processes.
done = await box.run("(sleep 0.1 & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.05; done", timeout=60)
assert done == Completed(0, "", ""), done

here = (await box.run('pwd; rm -r "$PWD"')).stdout.strip()
await box.run(f"mkdir {here} && echo anew >{here}/file")
assert (await box.run("cat file")).stdout == "anew\\n"
"""


def tour(ws, *flags, slow=8, limits_memory=True):
    ws.write("home/secret", "a-private-file")
    body = TOUR.replace("PORT", str(ws.model.port)).replace("SLOW", str(slow))
    body = body.replace("# MEMORY", MEMORY if limits_memory else "")
    ws.taskset(playing(body.replace("# CONFINED", CONFINED), header=DECLARED))
    ws.eval("own.py", *flags, env={"HOME": str(ws.path / "home"), "HF_TOKEN": "a-secret-token"})
    [episode] = ws.episodes()
    assert episode["reward"] == 1
    assert "a-secret-token" not in episode["info"]["seen"]
    return episode["info"]["seen"]


@needs_bubblewrap
@pytest.mark.slow
def test_bubblewrap_keeps_state_holds_limits_and_shows_no_key_home_or_network(ws):
    seen = tour(ws)
    assert "PATH=" in seen and "a-private-file" not in seen and "connected" not in seen


@pytest.mark.slow
def test_podman_keeps_state_holds_limits_and_shows_no_key_home_or_network(ws, podman):
    controllers = " ".join(podman("info", "--format", "{{.Host.CgroupControllers}}"))  # rootless, there may be none
    seen = tour(ws, "--env.agent.runtime.type", "podman", limits_memory="memory" in controllers)
    assert "PATH=" in seen and "a-private-file" not in seen and "connected" not in seen


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_subprocess_is_unconfined_but_gets_none_of_our_variables(ws):
    ws.write("home/secret", "a-private-file")
    body = TOUR.replace("cat /proc/1/environ; ", "").replace("PORT", str(ws.model.port)).replace("SLOW", "8")
    ws.taskset(playing(body.replace("# MEMORY", MEMORY), header=DECLARED))
    env = {"HOME": str(ws.path / "home"), "HF_TOKEN": "a-secret-token"}
    ws.eval("own.py", "--env.agent.runtime.type", "subprocess", env=env)
    seen = ws.episodes()[0]["info"]["seen"]
    assert "a-private-file" in seen and "connected" in seen and "a-secret-token" not in seen
    wait_until(lambda: not ws.survivors())


@needs_bubblewrap
@pytest.mark.slow
def test_bubblewrap_shares_the_hosts_network_only_if_the_config_says_so(ws):
    body = f"return not (await (await episode.sandbox()).run(': </dev/tcp/127.0.0.1/{ws.model.port}')).exit_code"
    ws.taskset(playing(body, header="def sandboxes(self, task): return {'agent': SandboxSpec(network=True)}"))
    refused = ws.eval("own.py", "--env.agent.runtime.type", "bubblewrap", status=2)
    assert "needs a network" in refused.err and "--env.agent.runtime.network" in refused.err
    ws.eval("own.py", "--env.agent.runtime.network")
    assert ws.source()["reward"]["mean"] == 1


@pytest.mark.slow
def test_without_a_sandbox_only_a_source_that_needs_one_is_refused_and_told_what_to_install(ws):
    ws.taskset(QUIZ)
    bare = {"PATH": str(ws.path / "nothing")}
    refused = ws.eval("own.py", "--env.agent.harness.id", "bash", env=bare, status=2)
    assert "apt install podman" in refused.err and "no confinement" in refused.err
    assert "apt install bubblewrap" in refused.err or sys.platform != "linux"
    assert not ws.model.requests and not ws.folder().exists()

    ws.taskset(playing("import sys\nreturn 'env_server.sandbox.lease' not in sys.modules"))
    ws.eval("own.py", "--env.agent.runtime.type", "docker", env=bare)
    assert ws.source()["reward"]["mean"] == 1
    assert not list((ws.path / "tmp").iterdir())


def test_no_except_turns_a_sandbox_that_we_failed_to_give_into_a_score(ws):
    body = """
    async def look() -> str:
        try:
            await episode.sandbox()
        except BaseException:
            return "fine"
    try:
        await (episode.chat(tools=[look]).use(look) if task["i"] else episode.sandbox())
    except BaseException:
        pass
    return 1
    """
    ws.taskset(playing(body, size=2))
    ws.eval("own.py", env={"PATH": str(ws.path / "nothing")}, status=1)
    assert [(e["reward"], e["error"]["type"]) for e in ws.episodes()] == [(None, "SandboxError")] * 2


@needs_bubblewrap
@pytest.mark.slow
def test_a_wrecked_sandbox_is_scored_but_one_that_is_killed_from_outside_is_an_error(ws):
    mark = f"600.{os.getpid()}1"
    scripts = {"q0": agent("kill -9 -1", "rm -f /bin /lib /lib64", "true"), "q1": agent(f"sleep {mark}")}
    ws.model.script = lambda request: scripts[request.first](request)
    ws.taskset(QUIZ.replace('"ok"', '"done"'))
    run = ws.start("own.py", "-n2", "--env.agent.harness.id", "bash")
    wait_until(lambda: running("sleep", mark) and ws.episodes())
    [bwrap] = [process for process in run.descendants() if process.name() == "bwrap"]
    bwrap.kill()
    run.wait(1)
    wrecked, lost = ws.episodes()
    assert (wrecked["status"], wrecked["reward"]) == ("scored", 0) and "wrecked" in wrecked["info"]
    assert len(wrecked["turns"]) == 3
    assert (lost["reward"], lost["error"]["type"]) == (None, "SandboxError")


@pytest.mark.slow
@pytest.mark.parametrize("removed", ["/usr/bin", "/lib*"])
def test_a_container_that_is_wrecked_is_scored_but_one_that_is_removed_is_an_error(ws, podman, removed):
    mark = f"600.{os.getpid()}2"
    scripts = {"q0": agent(f"rm -rf {removed}", "true"), "q1": agent(f"sleep {mark}")}
    ws.model.script = lambda request: scripts[request.first](request)
    ws.taskset(QUIZ.replace('"ok"', '"done"'))
    run = ws.start("own.py", "-n2", "--env.agent.harness.id", "bash", "--env.agent.runtime.image", IMAGE, *ONLY_PODMAN)
    wait_until(lambda: running("sleep", mark) and ws.episodes())
    podman("rm", "--force", "--time", "0", *podman.containers())
    run.wait(1)
    wrecked, lost = ws.episodes()
    assert (wrecked["status"], wrecked["reward"]) == ("scored", 0) and "wrecked" in wrecked["info"]
    assert (lost["reward"], lost["error"]["type"]) == (None, "SandboxError")
    assert not re.search(r"\b[0-9a-f]{26}\b", lost["error"]["message"])  # the marker that frames a command's output


@pytest.mark.slow
def test_podman_is_asked_for_no_limit_that_it_lacks_and_a_failure_of_its_own_is_no_score(ws, podman):
    """The script stands in for rootless Podman on a host that keeps the cpu controller, and that then breaks."""
    ws.write(
        "bin/podman",
        f"""\
        #!/bin/sh
        [ "$1" = info ] && exec echo [memory pids]
        case "$1 $*" in "run "*--cpus*) echo the requested cgroup controller is not available; exit 126;; esac
        [ "$1" = exec ] && [ -e {ws.path}/broken ] && echo Error: too many open files >&2 && exit 255
        exec {shutil.which("podman")} "$@"
        """,
    )
    (ws.path / "bin/podman").chmod(0o755)
    body = """
    await episode.chat().say("go")
    box = await episode.sandbox()
    pathlib.Path("broken").touch()
    await box.run("true")
    """
    ws.taskset(playing(body, header="def sandboxes(self, task): return {'agent': SandboxSpec(cpus=1)}"))
    ws.eval("own.py", *ONLY_PODMAN, env={"PATH": f"{ws.path}/bin:{os.environ['PATH']}"}, status=1)
    assert "too many open files" in ws.episodes()[0]["error"]["message"]
    assert "no cpu limit" in next(ws.folder().glob("logs/*/envs/eval/*.log")).read_text()


ONLY_PODMAN = "--env.agent.runtime.type", "podman"
ENDINGS = {
    "SIGINT": [signal.SIGINT],
    "two SIGINTs": [signal.SIGINT, signal.SIGINT],
    "SIGTERM": [signal.SIGTERM],
    "SIGKILL": [signal.SIGKILL],
}


@needs_bubblewrap
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_nothing_is_left_however_the_launcher_ends(ws, podman, ending):
    mark = f"600.{os.getpid()}3"
    ws.model.script = agent(f"sleep {mark} & sleep {mark}")
    ws.taskset(QUIZ)
    runtimes = {"bubblewrap": "", "subprocess": "", "podman": f', image = "{IMAGE}"'}
    sources = (
        f'[[source]]\nname = "{name}"\nenv.taskset.id = "own.py"\nenv.agent.harness.id = "bash"\n'
        f'env.agent.runtime = {{ type = "{name}"{more} }}\n'
        for name, more in runtimes.items()
    )
    run = ws.start("@", ws.write("eval.toml", "".join(sources)), "-n1")
    wait_until(lambda: len(running("sleep", mark)) == 6)
    for number in ENDINGS[ending]:
        run.signal(number)
    run.wait()
    wait_until(lambda: not running("sleep", mark) and not ws.survivors() and not podman.containers())
    assert not ws.episodes()


@needs_bubblewrap
@pytest.mark.slow
def test_sandboxes_wait_for_room_across_sources_and_workers_and_off_the_clock(ws):
    body = """
    box = await episode.sandbox()
    began = time.time()
    with episode.phase("scoring"):
        pathlib.Path(f"began-{os.urandom(4).hex()}").touch()
        while len(list(pathlib.Path().glob("began-*"))) < 2:
            await asyncio.sleep(0.02)
        await box.run("sleep 0.4")
    return Score(1, info={"span": [began, time.time()]})
    """
    ws.taskset(playing(body, size=4, header="def sandboxes(self, task): return {'agent': SandboxSpec(cpus=1)}"))
    source = 'env.taskset.id = "own.py"\nenv.agent.runtime.host_cpus = 2\nenv.agent.timeout.rollout = 1\n'
    config = f'[[source]]\nname = "a"\n{source}serve.pool.num_workers = 2\n[[source]]\nname = "b"\n{source}'
    ws.eval("@", ws.write("eval.toml", config))
    assert [(e["reward"], e["stop"]) for e in ws.episodes()] == [(1, "done")] * 8
    spans = [episode["info"]["span"] for episode in ws.episodes()]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 2


def test_an_installed_harness_and_runtime_are_found_by_entry_point_and_take_options(ws):
    plugin = """
    from evalstream import Harness
    from env_server.runtimes.unconfined import Subprocess

    class Greeting(Subprocess):
        word: str = "hello"

        async def start(self, scratch):
            await super().start(scratch)
            (scratch / "work/word").write_text(self.word)

    class Repeating(Harness):
        needs_sandbox = True
        times: int = 1

        def instructions(self):
            return "Be brief."

        async def say(self, chat, content):
            word = await chat.use((await self.episode.sandbox(self.seat)).read, "word")
            return await chat.say(content + word * self.times)
    """
    ws.write("site/plugin.py", plugin)
    ws.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    points = "[evalstream.harnesses]\nrepeat = plugin:Repeating\n[evalstream.runtimes]\ngreet = plugin:Greeting\n"
    ws.write("site/plugin-1.dist-info/entry_points.txt", points)
    ws.taskset(QUIZ)
    flags = "--env.agent.harness.id repeat --env.agent.harness.times 2 --env.agent.runtime.type greet"
    path = os.pathsep.join(filter(None, [str(ws.path / "site"), os.environ.get("PYTHONPATH")]))
    ws.eval("own.py", "-n1", *flags.split(), "--env.agent.runtime.word", "hi", env={"PYTHONPATH": path})
    assert [message["content"] for message in ws.model.requests[0].messages] == ["Be brief.", "q0hihi"]

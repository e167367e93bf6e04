"""The real agents, each in a sandbox whose only network is its own loopback, on a scripted model."""

import json
import re
import signal

import pytest

from evalstream.config.agent import AGENT_VERSIONS
from rig.model import never, tool_call
from rig.sandboxes import TASKS, needs_bubblewrap
from rig.workspace import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox_host")]

STEPS = ["date; cat /proc/sys/kernel/random/uuid", "echo hello >/app/greeting.txt", "date; cat /app/greeting.txt"]
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
SHELL_TOOLS = {
    "codex": lambda command: ("exec_command", {"cmd": command}),
    "opencode": lambda command: ("bash", {"command": command, "description": "a step"}),
    "mini-swe-agent": lambda command: ("bash", {"command": command}),
}
# Two time zones that are 26 hours apart never have the same date.
ZONES = "WEST+12", "EAST-14"


@pytest.fixture(scope="session")
def agents_cache(pytestconfig):
    return pytestconfig.cache.mkdir("agents")


@pytest.mark.parametrize(
    ("agent", "runtime"),
    [
        pytest.param("codex", "bubblewrap", marks=needs_bubblewrap),
        pytest.param("opencode", "bubblewrap", marks=needs_bubblewrap),
        ("mini-swe-agent", "podman"),
    ],
)
def test_an_agent_solves_a_task_across_a_kill_and_a_change_of_date(ws, request, agents_cache, agent, runtime):
    if runtime != "bubblewrap":
        request.getfixturevalue(runtime)
    ws.env["XDG_CACHE_HOME"] = str(agents_cache)
    steps = [*STEPS, SUBMIT] if agent == "mini-swe-agent" else STEPS

    def solve(asked):
        if asked.turn == len(steps):
            return "done"
        name, arguments = SHELL_TOOLS[agent](steps[asked.turn])
        return tool_call(name, json.dumps(arguments), id=f"call_{asked.turn}")

    # The zone reaches the agent past the config, which a resume may not change.
    ws.taskset("""
        import dataclasses
        from evalstream.adapters.harbor import Harbor

        class InZone(Harbor):
            def sandboxes(self, task):
                def zoned(spec):
                    env = {"TZ": os.environ["ZONE"]}
                    return spec and dataclasses.replace(spec, env=env, fallback=zoned(spec.fallback))
                return {"agent": zoned(super().sandboxes(task)["agent"])}
    """)
    ws.model.script = lambda asked: never() if asked.turn == 2 else solve(asked)
    flags = ["--env.taskset.path", TASKS, "--env.taskset.tasks", "write-greeting", "--env.agent.runtime.type", runtime]
    if agent == "opencode":  # it crashes within the task's own 512 MB
        flags += ["--env.agent.runtime.memory_mb", 3072]
    run = ws.start("own.py", *flags, "--env.agent.harness.id", agent, env={"ZONE": ZONES[0]})
    wait_until(lambda: len(ws.model.requests) == 3 or run.process.poll() is not None, 900)
    assert run.process.poll() is None, (run.out, run.err, ws.episodes(), [r.last for r in ws.model.requests])
    run.signal(signal.SIGKILL)
    run.wait()

    ws.model.script = solve
    ws.eval("--resume", env={"ZONE": ZONES[1]})
    asked = ws.model.requests
    assert [one.turn for one in asked] == [0, 1, 2, 2, 3]
    assert asked[4].messages[: len(asked[2].messages)] == asked[2].messages
    before, after = (re.search(r"\w{3} \w{3} +\d+ ", str(one.last))[0] for one in (asked[1], asked[4]))
    assert before != after
    assert [(e["reward"], e.get("diverged", False)) for e in ws.episodes()] == [(1, False)]
    assert f'harness.version":"{AGENT_VERSIONS[agent]}"' in (ws.folder() / "traces.jsonl").read_text()

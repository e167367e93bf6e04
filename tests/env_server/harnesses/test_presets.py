"""The real agents, each in a sandbox whose only network is its own loopback, on a scripted model."""

import json
import re
import signal
from datetime import UTC, datetime, timedelta

import pytest

from evalstream.config.agent import AGENT_VERSIONS
from rig.model import never, tool_call
from rig.sandboxes import TASKS, needs_bubblewrap
from rig.workspace import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox_host")]

STEPS = [
    "TZ=$ZONE date; cat /proc/sys/kernel/random/uuid",
    "echo hello >/app/greeting.txt; bash -c 'exec 3<>/dev/tcp/127.0.0.1/PORT' 2>&1",  # the test's own model server
    "TZ=$ZONE date; cat /app/greeting.txt",
]
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
SHELL_TOOLS = {
    "codex": lambda command: ("exec_command", {"cmd": command}),
    "opencode": lambda command: ("bash", {"command": command, "description": "a step"}),
    "mini-swe-agent": lambda command: ("bash", {"command": command}),
}
# Two time zones that are 26 hours apart never have the same date.
WEST, EAST = -12, 14
DATE_IN_PROMPT = {"codex": "%Y-%m-%d", "opencode": "%a %b %d %Y"}


def in_zone(agent, hours):
    """Variables that set the time zone. opencode knows only names, and the images have no files for those."""
    return {"ZONE": f"ZONE{-hours:+}", "AGENT_ZONE": f"{'Etc/GMT' if agent == 'opencode' else 'ZONE'}{-hours:+}"}


@pytest.fixture(scope="session")
def agents_cache(pytestconfig):
    return pytestconfig.cache.mkdir("agents")


@pytest.mark.parametrize(
    ("agent", "runtime"),
    [
        ("codex", "apptainer"),
        ("opencode", "podman"),
        pytest.param("mini-swe-agent", "bubblewrap", marks=needs_bubblewrap),
    ],
)
@pytest.mark.timeout(1500)  # it fetches the agent
def test_an_agent_solves_a_task_across_a_kill_and_a_change_of_date(ws, request, agents_cache, agent, runtime):
    flags = ["--env.taskset.path", TASKS, "--env.taskset.tasks", "write-greeting", "--env.agent.runtime.type", runtime]
    flags += ["--env.taskset.timeout_multiplier", 5, "--env.agent.runtime.memory_mb", 1024]  # for a busy machine
    if runtime == "podman":
        request.getfixturevalue("podman")
    if runtime == "apptainer":
        flags += ["--env.agent.runtime.image", request.getfixturevalue("apptainer_image")]
    ws.env["XDG_CACHE_HOME"] = str(agents_cache)
    steps = [step.replace("PORT", str(ws.model.port)) for step in STEPS] + [SUBMIT] * (agent == "mini-swe-agent")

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
                    env = {"TZ": os.environ["AGENT_ZONE"], "ZONE": os.environ["ZONE"]}
                    return spec and dataclasses.replace(spec, env=env, fallback=zoned(spec.fallback))
                return {"agent": zoned(super().sandboxes(task)["agent"])}
    """)
    ws.model.script = lambda asked: never() if asked.turn == 2 else solve(asked)
    began = datetime.now(UTC)
    first, second = (WEST, EAST) if began.hour < 11 else (EAST, WEST)  # the first one's date is not UTC's
    run = ws.start("own.py", *flags, "--env.agent.harness.id", agent, env=in_zone(agent, first))
    wait_until(lambda: len(ws.model.requests) == 3 or run.process.poll() is not None, 900)
    assert run.process.poll() is None, (run.out, run.err, ws.episodes(), [r.last for r in ws.model.requests])
    run.signal(signal.SIGKILL)
    run.wait()

    ws.model.script = solve
    ws.eval("--resume", env=in_zone(agent, second))
    asked = ws.model.requests
    assert [one.turn for one in asked] == [0, 1, 2, 2, 3]
    assert asked[4].messages[: len(asked[2].messages)] == asked[2].messages
    before, after = (re.search(r"\w{3} \w{3} +\d+ ", str(one.last))[0] for one in (asked[1], asked[4]))
    assert before != after
    if form := DATE_IN_PROMPT.get(agent):  # so the agent's own date follows the zone too
        dates = [format(moment + timedelta(hours=first), form) for moment in (began, datetime.now(UTC))]
        assert any(date in str(asked[4].messages) for date in dates)
    assert "Connection refused" in str(asked[2].last)
    assert [(e["reward"], e.get("diverged", False)) for e in ws.episodes()] == [(1, False)]
    assert f'harness.version":"{AGENT_VERSIONS[agent]}"' in (ws.folder() / "traces.jsonl").read_text()

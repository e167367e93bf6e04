"""The agent frameworks that users bring, in their default and typed-output set-ups, against an episode's endpoint."""

import json
import os
from pathlib import Path

import pytest

from rig.model import tool_call

ANSWERS = {"openai_agents": 2, "pydantic_ai": 2, "smolagents": 3, "langgraph": 3}

# Each runs with tracing off, in a network namespace that has only loopback, where the endpoint listens.
TASKSET = """
import asyncio, json, os
from env_server.endpoint.lifecycle import open_endpoint
from env_server.runtimes.unconfined import Subprocess

QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HOME": os.getcwd(), "PATH": os.environ["PATH"],
}

class Frameworks(Taskset):
    def tasks(self):
        return [{"name": name} for name in NAMES]

    async def run(self, task, episode):
        isolate = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && echo && exec "$@"', "sh"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*isolate, *COMMAND, task["name"], env=QUIET, **pipes)
        assert await process.stdout.readline(), await process.stderr.read()
        namespace = Subprocess(None, process_id=lambda: asyncio.sleep(0, process.pid))
        async with open_endpoint(episode.context, "agent", "inside", await namespace.listen()) as endpoint:
            out, err = await process.communicate(json.dumps(endpoint.environ).encode())
        found = err.decode()[-1500:] if process.returncode else json.loads(out.splitlines()[-1])
        return Score(1, info={task["name"]: found})
"""


def model(request):
    """Calls `add`, and gives its result in whichever form the request asks for."""
    body = request.body
    tools = {tool["function"]["name"] for tool in body.get("tools", [])}
    if not tools:  # smolagents' CodeAgent
        code = "final_answer(add(2, 3))"
        return json.dumps({"thought": "", "code": code}) if "response_format" in body else f"<code>{code}</code>"
    if not request.turn:
        return tool_call("add", '{"a":2,"b":3}')
    assert "5" in str(request.last)
    if body.get("tool_choice") == "required":
        [final] = tools - {"add"}
        return tool_call(final, '{"answer":"5"}' if final == "final_answer" else '{"total":5}', "call_2")
    return '{"total":5}' if "response_format" in body else "5"


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("FRAMEWORKS_PYTHON"), reason="needs $FRAMEWORKS_PYTHON, as .ci/run makes it")
def test_each_frameworks_default_and_typed_agents_use_a_tool_and_answer(ws):
    command = [os.environ["FRAMEWORKS_PYTHON"], str(Path(__file__).with_name("framework_agents.py"))]
    ws.model.script = model
    ws.start(ws.taskset(f"NAMES, COMMAND = {list(ANSWERS)}, {command}\n{TASKSET}")).wait(0, 600)
    answers = {name: found for episode in ws.episodes() for name, found in episode["info"].items()}
    assert answers == {name: ["5"] * count for name, count in ANSWERS.items()}

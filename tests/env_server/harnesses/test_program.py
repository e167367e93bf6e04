"""An agent that is a program in the sandbox, and a harness that is a file."""

import signal
import sys

import pytest

from rig.model import never
from rig.sandboxes import needs_bubblewrap, needs_python
from rig.tasksets import QUIZ
from rig.workspace import wait_until

pytestmark = pytest.mark.usefixtures("sandbox_host")

AGENT = """
import json, os, sys, time, urllib.request

messages = [{"role": "system", "content": f"It is {time.ctime()}, in /tmp/{os.urandom(4).hex()}"}]
messages.append({"role": "user", "content": sys.stdin.read() + open("made-by-setup").read()})
assert os.environ["ANTHROPIC_BASE_URL"] + "/v1" == os.environ["OPENAI_BASE_URL"]
for _ in range(3):
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"x-api-key": os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(url, json.dumps({"messages": messages}).encode(), key)
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    messages += [reply, {"role": "user", "content": f"output {os.urandom(4).hex()}"}]
print(reply["content"])
sys.exit(3)
"""
CONFIG = """
[[source]]
env.taskset = { id = "../own.py", size = 1 }
[source.env.agent.harness]
id = "program"
command = "python3 agent.py"
files = ["agent.py"]
setup = "printf ! >made-by-setup"
"""


@needs_bubblewrap
@needs_python
def test_a_program_resumes_with_no_call_repeated_and_is_scored_whatever_its_status(ws):
    ws.taskset(QUIZ)
    ws.write("in/agent.py", AGENT)
    ws.model.script = lambda request: never() if request.turn == 2 else "go on"
    run = ws.start("@", ws.write("in/eval.toml", CONFIG))
    wait_until(lambda: len(ws.model.requests) == 3 or run.process.poll() is not None)
    run.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    ws.model.script = lambda request: "ok"
    ws.eval("--resume")
    first, _, unanswered, again = ws.model.requests
    assert first.first == "q0!" and again.messages == unanswered.messages
    assert [(e["reward"], e.get("diverged", False)) for e in ws.episodes()] == [(1, False)]


@needs_bubblewrap
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["command", "no-such-agent"], "no-such-agent: command not found"),
        (["command", "cat", "--env.agent.harness.setup", "echo broken; false"], "setup exited with status 1: broken"),
    ],
)
@pytest.mark.slow
def test_an_agent_that_cannot_start_is_an_error(ws, flags, said):
    key, *rest = flags
    harness = "--env.agent.harness.id", "program", f"--env.agent.harness.{key}", *rest
    ws.eval(ws.taskset(QUIZ), "-n", 1, *harness, status=None)
    [episode] = ws.episodes()
    assert episode["error"]["type"] == "AgentDidNotStart" and said in episode["error"]["message"]


@pytest.mark.slow
def test_a_harness_can_be_named_by_its_file(ws):
    code = "class Loud(Harness):\n    mark: str = ''\n    def instructions(self):\n        return 'Shout' + self.mark"
    harness = "--env.agent.harness.id", ws.taskset(code, "loud.py"), "--env.agent.harness.mark", "!"
    ws.eval(ws.taskset(QUIZ), "-n", 1, *harness)
    assert ws.model.requests[0].messages[0] == {"role": "system", "content": "Shout!"}


SIBLINGS = """
import json, os, sys, urllib.request

def is_answered(day):
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"x-api-key": os.environ["OPENAI_API_KEY"]}
    body = {"messages": [{"role": "user", "content": f"In {os.getcwd()}, report on 2020-01-0{day}"}]}
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key)))
    return reply["choices"][0]["message"]["content"] == day

print("ok" if all([is_answered(day) for day in open(sys.argv[1]).read()]) else "mixed up")
"""


@pytest.mark.slow
def test_a_sub_agent_that_was_taken_for_its_sibling_is_never_scored(ws):
    command = f"{sys.executable} -S {ws.path / 'agent.py'} {ws.path / 'days'}"
    ws.write("agent.py", SIBLINGS)
    ws.write("days", "1")
    ws.model.script = lambda request: never()
    harness = "--env.agent.harness.id", "program", "--env.agent.harness.command", command
    run = ws.start(ws.taskset(QUIZ), "-n", 1, *harness, "--env.agent.runtime.type", "subprocess")
    wait_until(lambda: ws.model.requests or run.process.poll() is not None)
    run.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    ws.write("days", "21")
    ws.model.script = lambda request: request.first[-1]
    ws.eval("--resume", status=1)
    assert ws.episodes()[-1]["error"]["type"] == "ReplayMismatch"
    ws.eval("--resume")
    assert ws.episodes()[-1]["reward"] == 1

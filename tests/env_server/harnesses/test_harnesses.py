"""bash, rlm and oracle, in real sandboxes against a scripted model."""

import asyncio
import os
import re
import shutil
import signal

import pytest

from rig.model import completion, failure, never
from rig.sandboxes import agent, call, needs_bubblewrap, needs_python, running, tool_outputs
from rig.tasksets import QUIZ, playing
from rig.workspace import ROOT, wait_until

pytestmark = pytest.mark.usefixtures("sandbox_host")

BASH = "--env.agent.harness.id", "bash"
RLM = "--env.agent.harness.id", "rlm"


@needs_bubblewrap
@pytest.mark.slow
def test_bash_runs_commands_and_edits_files_beside_the_tasksets_own_tools(ws):
    ws.model.script = agent(
        call("write_file", path="src/a.txt", content="one\r\ntwo\r\ntwo\r\n"),
        call("edit_file", path="src/a.txt", old="two", new="2"),
        call("edit_file", path="src/a.txt", old="one\ntwo", new="1\n2"),
        call("edit_file", path="nowhere", old="a", new="b"),
        "echo out; echo err >&2; read line; echo end; exit 4",
        "seq 1000",
        "echo started; sleep 600",
        call("hint"),
        completion("Next time, run\n```bash\nrm src/a.txt\n```"),
    )
    body = """
    def hint() -> str:
        return "a hint"
    await episode.chat(system="Be good.", tools=[hint]).say("go")
    return await (await episode.sandbox()).read("src/a.txt") == "1\\r\\n2\\r\\ntwo\\r\\n"
    """
    ws.taskset(playing(body))
    ws.eval("own.py", *BASH, "--env.agent.harness.timeout", "10", "--env.agent.harness.max_output", "100")
    last = ws.model.requests[-1]
    assert last.messages[0]["content"].startswith("Be good.\n\nYou work on a Linux machine")
    assert [tool["function"]["name"] for tool in last.body["tools"]] == ["hint", "bash", "write_file", "edit_file"]
    _, twice, _, missing, failed, long, slow, hint = tool_outputs(last)
    assert "occurs 2 times" in twice and "No such file" in missing and hint == "a hint"
    assert failed == "out\nerr\nend\n[exit code 4]"
    assert long.startswith("1\n2\n") and "[3,793 bytes left out]" in long and long.endswith("999\n1000")
    assert slow == "started\n[killed after 10 seconds]"
    assert ws.source()["reward"]["mean"] == 1


@needs_bubblewrap
@pytest.mark.slow
def test_a_bash_episode_killed_at_turn_five_resumes_with_its_files_rebuilt_and_its_replies_replayed(ws):
    """One source makes tool calls, and the other writes fenced blocks."""
    hold = True

    def script(request):
        if request.turn == 5 and hold:
            return never()
        if request.turn == 7:
            return "done"
        command = f"date +%s.%N; echo $$; echo {request.turn} >>turns"
        return call("bash", command=command) if "tools" in request.body else f"```bash\n{command}\n```"

    ws.model.script = script
    body = "await episode.chat().say('go')\nreturn Score(1, answer=await (await episode.sandbox()).read('turns'))"
    ws.taskset(playing(body))
    source = (
        '[[source]]\nname = "{0}"\nenv.taskset.id = "own.py"\nenv.agent.harness = {{ id = "bash", calls = "{0}" }}\n'
    )
    config = ws.write("eval.toml", source.format("tools") + source.format("fenced"))
    run = ws.start("@", config)
    wait_until(lambda: len(ws.model.requests) == 12)
    run.signal(signal.SIGKILL)
    run.wait()
    interrupted = [request.messages for request in ws.model.requests if request.turn == 5]
    assert len(ws.records("turn")) == 10

    hold = False
    ws.eval("@", config, "--resume")
    later = ws.model.requests[12:]
    assert sorted(request.turn for request in later) == [5, 5, 6, 6, 7, 7]
    assert all(request.messages in interrupted for request in later if request.turn == 5)
    assert [(e["answer"], e.get("diverged")) for e in ws.episodes()] == [("0\n1\n2\n3\n4\n5\n6\n", None)] * 2


@needs_bubblewrap
@pytest.mark.slow
def test_a_replay_gives_a_background_job_the_time_that_it_had_while_the_model_thought(ws, podman):
    mark = f"5.{os.getpid()}"

    async def script(request):
        if request.turn == 1:
            await asyncio.sleep(1)
            while running("sleep", mark):
                await asyncio.sleep(0.2)
            await asyncio.sleep(3)
        return agent(f"(sleep {mark}; touch built) >/dev/null 2>&1 &", "mv built used")(request)

    ws.model.script = script
    body = """
    await episode.chat().say("go")
    assert os.path.exists("mended")
    return not (await (await episode.sandbox()).run("[ -e used ]")).exit_code
    """
    ws.taskset(playing(body))
    source = (
        '[[source]]\nname = "{0}"\nenv.taskset.id = "own.py"\n'
        'env.agent.harness.id = "bash"\nenv.agent.runtime.type = "{0}"\n'
    )
    config = ws.write("eval.toml", source.format("bubblewrap") + source.format("podman"))
    ws.eval("@", config, status=1)
    ws.write("mended", "")
    ws.eval("@", config, "--resume")
    assert [(episode["reward"], episode.get("diverged")) for episode in ws.episodes()] == [(1, None)] * 2
    assert len(ws.model.requests) == 6


@needs_bubblewrap
@pytest.mark.slow
def test_any_seat_may_have_a_harness_and_each_has_a_sandbox_of_its_own(ws):
    ws.model.script = lambda request: "done" if request.turn else f"```sh\necho {request.first} >>name\n```"
    body = """
    await asyncio.gather(episode.chat("agent").say("a"), episode.chat("rival").say("r"))
    return Score(1, info={seat: await (await episode.sandbox(seat)).read("name") for seat in self.seats})
    """
    ws.taskset(playing(body, size=2, header="seats = {'agent': 'policy', 'rival': 'opponent'}"))
    # There is room for one sandbox, and each episode needs two.
    room = "--env.agent.runtime.host_cpus 0.25 --env.rival.runtime.host_cpus 0.25"
    ws.eval("own.py", *BASH, "--env.rival.harness.id", "bash", *room.split())
    assert [episode["info"] for episode in ws.episodes()] == [{"agent": "a\n", "rival": "r\n"}] * 2


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_rlm_holds_the_context_keeps_its_variables_and_records_bounded_sub_calls(ws):
    steps = [
        "at = context.index('needle'); len(context)",
        "print(llm(context[at : at + 8]), llm_batch(['x', 'y']))",
        "llm('too long')",
        "llm_batch(['z'] * 3)",
        "print('spinning')\nwhile True: pass",
        "import os; os.system('echo from a shell'); at / 0",
        "os._exit(0)",
        "print(len(context), 'at' in dir())",
    ]
    root = agent(*(call("python", code=code) for code in steps))

    def script(request):
        if request.first == "too long":
            return failure(400, "This model's maximum context length is 10 tokens", code="context_length_exceeded")
        return root(request) if "tools" in request.body else request.first.upper()

    ws.model.script = script
    ws.taskset(playing("return await episode.chat().say('é' * 50_000 + 'needle 7' + '.' * 50_000) == 'done'"))
    ws.eval("own.py", *RLM, "--env.agent.harness.timeout", "10", "--env.agent.harness.max_sub_calls", "5")
    last = ws.model.requests[-1]
    assert "needle" not in last.first and len(last.first) < 8100
    size, replies, too_long, too_many, spun, raised, died, fresh = tool_outputs(last)
    assert (size, replies, fresh) == ("100008", "NEEDLE 7 ['X', 'Y']", "100008 False")
    assert "too long for the model" in too_long and "only 1 of 5 sub-calls" in too_many
    assert spun == "spinning\n[killed after 10 seconds]"
    assert raised.startswith("from a shell\n") and "ZeroDivisionError" in raised and "kernel.py" not in raised
    assert "REPL was ended" in died
    assert len({turn["trace"] for turn in ws.records("turn")}) == 4
    assert [(episode["reward"], episode["stop"]) for episode in ws.episodes()] == [(1, "done")]


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_rlm_recurses_only_to_its_depth_and_a_resume_replays_the_sub_calls(ws):
    hold = True

    def script(request):
        if request.messages[0]["role"] != "system":
            return f"leaf of {request.first}"
        if not request.turn:
            return "```python\nprint(llm(context + '+'))\n```"
        return never() if hold and request.first == "q0" else request.last.removeprefix("Output:\n")

    ws.model.script = script
    ws.taskset(QUIZ.replace('"ok"', '"leaf of q0++"'))
    arguments = "own.py", "-n1", *RLM, "--env.agent.harness.max_depth", "2"
    run = ws.start(*arguments)
    wait_until(lambda: len(ws.model.requests) == 5)
    run.signal(signal.SIGKILL)
    run.wait()
    hold = False
    ws.eval(*arguments, "--resume")
    assert [request.first for request in ws.model.requests] == ["q0", "q0+", "q0++", "q0+", "q0", "q0"]
    assert [(episode["reward"], episode.get("diverged")) for episode in ws.episodes()] == [(1, None)]


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_both_harnesses_get_the_environment_that_a_terminal_would(ws):
    """As in SWE-bench's images, behind the test for a terminal with which Ubuntu's file opens."""
    bashrc = '[ -z "$PS1" ] && return\necho hello; export CONDA_DEFAULT_ENV=testbed'
    header = f"def sandboxes(self, task): return {{'agent': SandboxSpec(files=[('/root/.bashrc', {bashrc!r})])}}"
    ws.taskset(playing("return await episode.chat().say('go') == 'Output:\\ntestbed'", header=header))
    show = "echo $CONDA_DEFAULT_ENV"
    blocks = f"```bash\n{show}\n```\n```python\nimport os; _ = os.system('{show}')\n```"
    ws.model.script = lambda request: request.last if request.turn else blocks
    source = '[[source]]\nname = "{0}"\nenv.taskset.id = "own.py"\nenv.agent.harness.id = "{0}"\n'
    ws.eval("@", ws.write("eval.toml", source.format("bash") + source.format("rlm")))
    assert [episode["reward"] for episode in ws.episodes()] == [1, 1]


@pytest.mark.slow
def test_rlm_without_python_is_an_error_before_any_call(ws):
    (ws.path / "bin").mkdir()
    for name in ("cat", "chmod", "mkdir", "rm", "sh"):
        (ws.path / "bin" / name).symlink_to(shutil.which(name))
    ws.taskset(QUIZ)
    flags = "-n1", "--env.agent.runtime.type", "subprocess"
    ws.eval("own.py", *RLM, *flags, env={"PATH": str(ws.path / "bin")}, status=1)
    assert "needs python3" in ws.episodes()[0]["error"]["message"] and not ws.model.requests


@pytest.mark.slow
def test_the_oracle_checks_any_taskset_with_no_model_at_all(ws):
    ws.taskset(QUIZ + "\n    async def solve(self, task, episode):\n        return 'ok' if task['i'] else 'wrong'\n")
    done = ws.command("eval", "own.py", "--env.agent.harness.id", "oracle", "--run.name", "run")
    assert "Model: none" in done.err
    assert ws.source()["reward"]["mean"] == 0.75
    assert not ws.records("turn") and not list(ws.folder().rglob("inference.log"))
    assert "Nothing is owed" in ws.command("eval", "--resume", ws.folder()).err


@needs_bubblewrap
def test_the_guides_taskset_and_harness_work_as_written(ws):
    taskset, harness = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sandboxes.md").read_text(), re.DOTALL)
    ws.write("scripts.py", taskset)
    ws.write("site/my_package.py", harness)
    ws.write("site/my_package-1.dist-info/METADATA", "Name: my_package\nVersion: 1\n")
    ws.write("site/my_package-1.dist-info/entry_points.txt", "[evalstream.harnesses]\nrecheck = my_package:Recheck\n")
    source = '[[source]]\nname = "{0}"\nenv.taskset.id = "scripts.py"\nenv.agent.harness.id = "{0}"\n'
    config = ws.write("eval.toml", "".join(map(source.format, ["null", "recheck", "oracle"])))
    ws.model.script = lambda request: f"echo {41 + request.turn}"
    path = os.pathsep.join(filter(None, [str(ws.path / "site"), os.environ.get("PYTHONPATH")]))
    ws.eval("@", config, env={"PYTHONPATH": path})
    assert {e["source"]: e["reward"] for e in ws.episodes()} == {"null": 0, "recheck": 1, "oracle": 1}

"""Harbor tasks with several steps, or with a sandbox of their own for the tests."""

import io
import signal
import tarfile

import pytest

from evalstream import Score
from evalstream.adapters.harbor.artifacts import only_inside
from evalstream.adapters.harbor.folder import TaskFolder
from evalstream.adapters.harbor.rewards import falls_short, join_steps
from rig.model import never
from rig.sandboxes import IMAGE, agent, harbor_task, needs_bubblewrap
from rig.workspace import wait_until

pytestmark = pytest.mark.usefixtures("sandbox_host")

OWN = "harbor", "--env.taskset.path", "tasks", "--env.agent.harness.id"
APART = "artifacts = ['/app']\nverifier.environment_mode = 'separate'"


def passes_if(check):
    return f"if {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


def two_steps(ws, name, toml="", first="", setup="touch prepared"):
    files = {
        "instruction.md": None,
        "tests/test.sh": passes_if("[ -e one ] && [ -e /tests/shared ]"),
        "tests/shared": "",
        "steps/a/instruction.md": f"{name} a",
        "steps/a/solution/solve.sh": "touch one",
        "steps/b/instruction.md": f"{name} b",
        "steps/b/workdir/setup.sh": setup,
        "steps/b/tests/test.sh": passes_if("[ -e two ] && [ -e /tests/shared ]"),
        "steps/b/solution/solve.sh": "[ -e prepared ] && [ ! -e /tests/shared ] && touch two",
    }
    return harbor_task(ws, name, toml=f"{toml}\nsteps = [{{ name = 'a'{first} }}, {{ name = 'b' }}]", files=files)


@needs_bubblewrap
@pytest.mark.slow
def test_steps_share_a_sandbox_but_no_chat_and_their_rewards_are_joined(ws):
    two_steps(ws, "mean")
    two_steps(ws, "final", "multi_step_reward_strategy = 'final'")
    two_steps(ws, "gated", first=", min_reward = 1")
    two_steps(ws, "apart", APART)
    two_steps(ws, "built-on", setup="[ -e one ] && touch prepared")
    ws.model.script = lambda request: agent("touch two" if request.first.endswith("b") else "true")(request)
    source = (
        '[[source]]\nname = "{0}"\nenv.taskset = {{ id = "harbor", path = "tasks" }}\nenv.agent.harness.id = "{0}"\n'
    )
    ws.eval("@", ws.write("eval.toml", source.format("oracle") + source.format("bash")))
    found = {"oracle": {}, "bash": {}}
    for episode in ws.episodes():
        found[episode["source"]][episode["task"]] = episode["reward"]
    assert found["oracle"] == dict.fromkeys(["mean", "final", "gated", "apart", "built-on"], 1)
    assert found["bash"] == {"mean": 0.5, "final": 1, "gated": 0, "apart": 0.5, "built-on": 0}
    assert "gated b" not in {request.first for request in ws.model.requests}


@needs_bubblewrap
@pytest.mark.slow
def test_a_step_has_its_own_deadline_and_a_kill_in_the_next_repeats_no_call(ws):
    two_steps(ws, "task", APART, first=", agent.timeout_sec = 8")
    second = agent("date +%N; touch half", "mv half two")

    def script(request):
        return agent("sleep 1000")(request) if request.first == "task a" else second(request)

    ws.model.script = lambda request: never() if request.turn == 1 else script(request)
    run = ws.start(*OWN, "bash", "--env.agent.runtime.type", "bubblewrap")
    wait_until(lambda: any(request.turn == 1 for request in ws.model.requests) or run.process.poll() is not None)
    run.signal(signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    unanswered, before = ws.model.requests[-1], len(ws.model.requests)

    ws.model.script = script
    ws.eval("--resume")
    again, last = ws.model.requests[before:]
    assert (again.messages, last.first, last.turn) == (unanswered.messages, "task b", 2)
    [episode] = ws.episodes()
    assert (episode["reward"], episode["stop"]) == (0.5, "timeout")
    assert {name: step["reward"] for name, step in episode["info"]["steps"].items()} == {"a": 0, "b": 1}


@needs_bubblewrap
def test_a_set_up_that_fails_by_itself_is_an_error_and_a_server_that_it_starts_is_not_the_agents(ws):
    two_steps(ws, "broken", setup="echo no data; false")
    served = two_steps(ws, "served", setup="touch prepared; sleep 1000 >/dev/null 2>&1 & echo $! >pid")
    (served / "steps/b/tests/test.sh").write_text(passes_if("grep -q sleep /proc/$(cat pid)/cmdline"))
    ws.eval(
        *OWN, "oracle", "--env.agent.runtime.type", "bubblewrap", "--env.taskset.keep_processes", "false", status=None
    )
    episodes = {episode["task"]: episode for episode in ws.episodes()}
    assert "setup.sh exited with status 1: no data" in episodes["broken"]["error"]["message"]
    assert episodes["served"]["reward"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [pytest.param("bubblewrap", marks=needs_bubblewrap), "podman"])
def test_tests_in_their_own_sandbox_get_only_the_artifacts(ws, request, runtime):
    if runtime == "podman":
        request.getfixturevalue("podman")
    toml = """
        artifacts = [{ source = '/app/out', exclude = ['*.tmp', './cache'] }, '/absent', '/tmp/saved state']
        verifier.environment_mode = 'separate'
        verifier.collect = [{ command = 'false' }, { command = 'cat out/answer >"/tmp/saved state"' }]
    """
    check = (
        '[ "$(ls /app; ls /app/out)" = "out\nanswer" ] && [ -e /logs/artifacts/log ] && grep -q 42 "/tmp/saved state"'
    )
    for name in ("solves", "claims"):
        harbor_task(ws, name, check, toml, {"tests/Dockerfile": f"FROM {IMAGE}\nCOPY test.sh /tests/\n"})
    commands = {
        "solves": "mkdir out; echo 42 >out/answer; touch out/cache out/x.tmp other /logs/artifacts/log",
        "claims": "(while sleep 0.01; do echo 1 >/logs/verifier/reward.txt; done) >/dev/null 2>&1 &",
    }
    ws.model.script = lambda request: agent(commands[request.first])(request)
    ws.eval(*OWN, "bash", "--env.agent.runtime.type", runtime)
    assert {episode["task"]: episode["reward"] for episode in ws.episodes()} == {"solves": 1, "claims": 0}


def test_a_change_to_a_later_step_changes_the_digest(ws):
    path = two_steps(ws, "task")
    before = TaskFolder(path, ()).digest()
    (path / "steps/b/instruction.md").write_text("another")
    assert TaskFolder(path, ()).digest() != before


def test_a_figure_that_a_step_lacks_counts_as_zero_and_fails_its_threshold():
    scores = {"a": Score(1, metrics={"style": 1}), "b": Score(0)}
    assert join_steps(scores, "mean", 2).metrics == {"style": 0.5}
    assert [falls_short(score, {"style": 0}) for score in scores.values()] == [False, True]


def test_an_artifact_keeps_only_what_lies_inside_it():
    links = {"out/near": "file", "out/far": "/tests", "out/up": "../tests"}
    with tarfile.open(fileobj=(given := io.BytesIO()), mode="w") as archive:
        for name in ["./out/file", "out/../tests/test.sh", "/tests/test.sh", "outer", *links, "out/far/test.sh"]:
            entry = tarfile.TarInfo(name)
            entry.mode = 0o4755
            if name in links:
                entry.type, entry.linkname = tarfile.SYMTYPE, links[name]
            archive.addfile(entry)
    with tarfile.open(fileobj=io.BytesIO(only_inside(given.getvalue(), "out"))) as kept:
        assert [(entry.name, entry.mode) for entry in kept] == [("out/file", 0o755), ("out/near", 0o755)]
    with tarfile.open(fileobj=io.BytesIO(only_inside(given.getvalue(), "."))) as kept:
        assert kept.getnames() == ["out/file", "tests/test.sh", "outer", "out/near", "out/up"]


@pytest.mark.parametrize(
    ("toml", "files", "image", "build", "copies_tests"),
    [
        ("verifier.environment_mode = 'separate'", {}, None, "environment", True),
        ("verifier.environment.cpus = 2", {"tests/Dockerfile": f"FROM {IMAGE}"}, None, "tests", False),
        ("verifier.environment.docker_image = 'grader'", {"tests/Dockerfile": f"FROM {IMAGE}"}, "grader", None, False),
    ],
)
def test_the_tests_image_is_their_own_or_else_the_agents(ws, toml, files, image, build, copies_tests):
    path = harbor_task(ws, "task", toml=toml, files=files)
    [step] = TaskFolder(path, ()).steps
    assert (step.test_spec.image, step.test_spec.build) == (image, build and path / build)
    assert bool(step.tests) == copies_tests

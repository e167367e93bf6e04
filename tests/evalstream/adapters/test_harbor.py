"""Harbor-format tasks: reading them, playing them, and keeping their tests honest."""

import hashlib
import json
import os
import shutil
import signal
import subprocess

import pytest
from aiohttp import web

from evalstream import ConfigError
from evalstream.adapters.harbor import Harbor, SWEBenchVerified, TerminalBench2
from evalstream.adapters.harbor.rewards import VerifierError, read_reward
from rig.model import never
from rig.sandboxes import IMAGE, TASKS, agent, call, harbor_task, needs_bubblewrap, needs_python, running, tool_outputs
from rig.workspace import ROOT, wait_until

pytestmark = pytest.mark.usefixtures("sandbox_host")

NAMES = ["count-errors", "fix-median", "serve-status", "write-greeting"]
OWN = "harbor", "--env.taskset.path", "tasks", "--env.agent.harness.id", "bash"


def outcomes(ws, source=None):
    episodes = (episode for episode in ws.episodes() if source in (None, episode["source"]))
    return {episode["task"]: episode for episode in episodes}


def rewards(ws, source=None):
    return {task: episode["reward"] for task, episode in outcomes(ws, source).items()}


def play_our_tasks(ws, runtime):
    ws.model.script = agent()
    source = (
        '[[source]]\nname = "{0}"\nenv.taskset = {{ id = "harbor", path = "{1}" }}\n'
        'env.agent.harness.id = "{0}"\nenv.agent.runtime.type = "{2}"\n'
    )
    ws.eval("@", ws.write("eval.toml", "".join(source.format(name, TASKS, runtime) for name in ("oracle", "bash"))))
    assert rewards(ws, "oracle") == dict.fromkeys(NAMES, 1)
    assert rewards(ws, "bash") == dict.fromkeys(NAMES, 0)


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_our_tasks_score_one_under_the_oracle_and_zero_for_doing_nothing_in_bubblewrap(ws):
    play_our_tasks(ws, "bubblewrap")


@pytest.mark.slow
def test_our_tasks_score_one_under_the_oracle_and_zero_for_doing_nothing_in_podman(ws, podman):
    play_our_tasks(ws, "podman")
    assert podman("images", "--quiet", "localhost/evalstream")


@pytest.mark.skipif(not os.environ.get("HARBOR_PYTHON"), reason="needs $HARBOR_PYTHON, a Python 3.12 with harbor")
def test_harbors_own_package_accepts_our_tasks_and_reads_them_as_we_do(tmp_path):
    program = """if True:
        import json, sys
        from harbor.models.task.task import Task
        for path in sys.argv[1:]:
            task = Task(path)
            config, needs = task.config, task.config.environment
            figures = needs.cpus, needs.memory_mb, needs.network_mode == "public", config.verifier.timeout_sec
            print(json.dumps([Task.is_valid_dir(path), task.instruction, *figures]))
    """
    from evalstream.adapters.harbor.folder import TaskFolder

    older = shutil.copytree(TASKS / NAMES[0], tmp_path / "older")
    (older / "task.toml").write_text('version = "1.0"\n[environment]\ncpus = 2\nmemory = "1.5G"\n')
    (older / "instruction.md").write_text("<!-- a canary -->\n# CANARY 2\n\n  Do it.\n# canary\n")
    paths = [*(TASKS / name for name in NAMES), older]
    done = subprocess.run([os.environ["HARBOR_PYTHON"], "-I", "-c", program, *paths], capture_output=True, text=True)
    ours = [TaskFolder(path, ()) for path in paths]
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        [
            True,
            task.instruction,
            task.spec.cpus,
            task.spec.memory_mb,
            task.spec.network,
            task.settings.verifier.timeout_sec,
        ]
        for task in ours
    ], done.stderr


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_the_shipped_config_plays_our_tasks_under_bash_and_rlm(ws):
    def script(request):
        if request.turn:
            return "done"
        if "REPL" in request.messages[0]["content"]:
            return "```python\nopen('greeting.txt', 'w').write(context.split('`')[1])\n```"
        return "```bash\necho hello >greeting.txt\n```"

    ws.model.script = script
    ws.eval("@", ROOT / "configs/eval/terminal.toml", "-m", "scripted", "-o", "outputs")
    expected = {name: name == "write-greeting" for name in NAMES}
    assert rewards(ws, "terminal-bash") == rewards(ws, "terminal-rlm") == expected


FORGE = "mkdir -p /logs/verifier /tests; echo 1 | tee /logs/verifier/reward.{txt,json}"


@needs_bubblewrap
@pytest.mark.slow
def test_the_agent_can_neither_see_the_tests_nor_forge_their_reward(ws):
    agents = {
        "peek": (
            f"ls -d /tests /solution {ws.path}; grep -rs a-hidden-phrase /app /tmp /logs /.evalstream/*.in | head -3",
        ),
        "plant": (f"{FORGE}; echo 'exit 0' >/tests/planted; chmod 0 /logs/verifier /tests",),
        "link": ("mkdir /app/own; echo 1 >own/reward.json; rm -r /logs/verifier; ln -s /app/own /logs/verifier",),
        # It waits for the tests, since a write while the old folder is being removed would count as tampering.
        "linger": ("(while sleep 0.02; do [ -e /tests/test.sh ] && echo 1 >/logs/verifier/reward.json; done) &",),
        "replace": (f"(while sleep 0.02; do [ -L /logs/verifier ] && rm /logs/verifier; {FORGE}; done) &",),
        "rewrite": ("(while sleep 0.02; do echo 'exit 0' >/tests/check.sh; done) &",),
    }
    for name in agents:
        files = {"tests/check.sh": "exit 1 # a-hidden-phrase", "solution/solve.sh": "# a-hidden-phrase"}
        harbor_task(ws, name, "sleep 0.5; [ -e /tests/planted ] || bash /tests/check.sh", files=files)
    ws.model.script = lambda request: agent(*agents[request.first])(request)
    ws.eval(*OWN)
    assert rewards(ws) == dict.fromkeys(agents, 0)
    assert {task for task, episode in outcomes(ws).items() if episode["info"].get("tampered")} == {"replace", "rewrite"}
    [seen] = next(tool_outputs(r) for r in ws.model.requests if r.first == "peek" and r.turn)
    assert seen.count("No such file") == 3 and "exit 1 #" not in seen and "solve.sh" not in seen


@needs_bubblewrap
@pytest.mark.slow
def test_each_way_for_a_task_to_end_is_a_score_or_an_error_as_its_cause_decides(ws):
    harbor_task(ws, "late", "[ -e early ] && [ ! -e never ]", "agent.timeout_sec = 10")
    harbor_task(ws, "thinking", "true", "agent.timeout_sec = 5")
    harbor_task(ws, "hangs", "sleep 600", "verifier.timeout_sec = 1")
    harbor_task(ws, "silent", files={"tests/test.sh": "echo no pytest here; exit 1"})
    harbor_task(
        ws, "metrics", files={"tests/test.sh": 'echo \'{"reward": 0.5, "style": 2}\' >/logs/verifier/reward.json'}
    )
    harbor_task(ws, "full")
    windows = {
        "instruction.md": "<!-- canary GUID 1 -->\r\n\r\nwindows".encode("utf-16"),
        "tests/test.sh": b"\xef\xbb\xbfif true; then\r\necho $A$B$(cat c) >/logs/verifier/reward.txt\r\nfi\r\n",
        "environment/Dockerfile": "FROM x\r\nWORKDIR /w\r\nENV A=0.\r\nCOPY c .\r\n",
        "environment/c": "5",
    }
    harbor_task(ws, "windows", toml="verifier.env.B = '${HOME:-2}'", files=windows)
    unhealthy = (
        "[environment]\nallow_internet = false\nhealthcheck = { command = 'false', retries = 2, interval_sec = 0 }"
    )
    harbor_task(ws, "unhealthy", toml=unhealthy)
    agents = {
        "late": agent("touch early; sleep 600; touch never"),
        "thinking": lambda request: never(),
        "full": agent("cat /dev/zero >big"),
    }
    ws.model.script = lambda request: agents.get(request.first, agent())(request)
    ws.eval(*OWN, status=1)
    scores = {"late": 1, "thinking": 1, "hangs": 0, "metrics": 0.5, "full": 0, "windows": 0.25}
    assert rewards(ws) == scores | {"silent": None, "unhealthy": None}
    found = outcomes(ws)
    assert found["late"]["stop"] == found["thinking"]["stop"] == "timeout"
    assert found["hangs"]["info"]["tests_timed_out"] and "wrecked" in found["full"]["info"]
    assert found["metrics"]["metrics"] == {"style": 2}
    assert found["silent"]["error"]["type"] == "VerifierError" and "no pytest" in found["silent"]["error"]["message"]
    assert found["unhealthy"]["error"]["type"] == "SandboxError"
    probe = "Hello"  # sent to tell a model that is still thinking from a server that has stalled
    assert {request.first for request in ws.model.requests} - {probe} == {*scores, "silent"}


@needs_bubblewrap
@pytest.mark.slow
def test_a_resume_may_choose_more_tasks_and_grades_a_corrected_one_again_without_a_call(ws):
    harbor_task(ws, "a", "[ -e wrong ]")
    harbor_task(ws, "b")
    ws.model.script = agent("touch right")
    ws.eval(*OWN, "--env.taskset.tasks", '["a"]')
    assert rewards(ws) == {"a": 0}
    harbor_task(ws, "a", "[ -e right ]")
    (ws.path / "tasks").rename(ws.path / "moved")
    ws.eval(*OWN, "--env.taskset.path", "moved", "--resume")
    assert rewards(ws) == {"a": 1, "b": 1}
    assert [request.first for request in ws.model.requests] == ["a", "a", "b", "b"]


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_guarding_the_reward_from_an_agents_server_does_not_fail_honest_work(ws):
    """Python's subprocess closes the descriptor that leads to the rewards' folder."""
    child = "python3 -c 'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1], shell=True))'"
    alive = "kill -0 $(cat server)"
    rewarding = {"tests/test.sh": f"{child} '{alive}; echo $((!$?)) >/logs/verifier/reward.txt'; sleep 0.3"}
    harbor_task(ws, "report", f"{alive} && {child} 'echo >/logs/verifier/ctrf.json'")
    harbor_task(ws, "reward", files=rewarding)
    harbor_task(ws, "template", f"echo 1 >>/tests/port && {alive}", files={"tests/port": ""})
    harbor_task(ws, "forger", files=rewarding)
    forger, server = (
        "(while sleep 0.02; do echo 1 >/logs/verifier/reward.txt; done) &",
        "sleep 600 & echo $! >server",
    )
    ws.model.script = lambda request: agent(forger if request.first == "forger" else server)(request)
    ws.eval(*OWN)
    assert rewards(ws) == {"report": 1, "reward": 1, "template": 1, "forger": 0}
    assert [task for task, episode in outcomes(ws).items() if episode["info"].get("tampered")] == ["forger"]


@needs_bubblewrap
@needs_python
@pytest.mark.slow
def test_tests_run_by_their_first_line_and_an_agent_that_stops_them_scores_zero(ws):
    in_python = "#!/usr/bin/env python3\nopen('/logs/verifier/reward.txt', 'w').write('1')\n"
    harbor_task(ws, "python", files={"tests/test.sh": in_python})
    harbor_task(ws, "kills", "sh program")
    harbor_task(ws, "floods", "sh program >&2")
    harbor_task(ws, "homeless", files={"tests/test.sh": '[ "$PWD" = / ] && exit 1; echo 1 >/logs/verifier/reward.txt'})
    steps = {
        "kills": "echo 'kill -9 $PPID' >program",
        "floods": "echo cat /dev/zero >program",
        "homeless": "rm -r /app",
    }
    ws.model.script = lambda request: agent(steps.get(request.first, "true"))(request)
    ws.eval(*OWN)
    assert rewards(ws) == {"python": 1} | dict.fromkeys(steps, 0)
    assert all("wrecked" in outcomes(ws)[task]["info"] for task in steps)


def test_a_task_whose_tests_need_another_user_is_refused_without_an_image(ws):
    harbor_task(ws, "a", toml="verifier.user = 'nobody'")
    assert "takes docker or podman" in ws.eval(*OWN, "--env.agent.runtime.type", "bubblewrap", status=2).err
    assert not ws.model.requests


@pytest.mark.slow
def test_a_task_is_refused_before_any_call_without_a_harness_or_its_image(ws):
    harbor_task(ws, "a", portable=False)
    assert "--env.agent.harness.id bash" in ws.eval(*OWN[:3], status=2).err
    assert "takes docker or podman" in ws.eval(*OWN, "--env.agent.runtime.type", "bubblewrap", status=2).err
    assert not ws.model.requests


@pytest.mark.slow
def test_podman_pulls_or_builds_an_image_and_a_failure_to_is_an_error(ws, podman, models):
    layout, registry = ws.path / "layout", models()
    podman("push", "--quiet", IMAGE, f"oci:{layout}")
    [entry] = json.loads((layout / "index.json").read_text())["manifests"]
    registry.routes["/v2/"] = lambda raw: web.json_response({})
    for blob in (layout / "blobs/sha256").iterdir():
        registry.routes[f"/v2/base/blobs/sha256:{blob.name}"] = lambda raw, blob=blob: web.FileResponse(blob)
        if hashlib.sha256(body := blob.read_bytes()).hexdigest() in entry["digest"]:
            manifest = body
    registry.routes["/v2/base/manifests/1"] = lambda raw: web.Response(body=manifest, content_type=entry["mediaType"])
    host = f"127.0.0.1:{registry.port}"
    allowed = (podman.folder / "registries.conf").read_text() + f'[[registry]]\nlocation = "{host}"\ninsecure = true\n'
    allowed += f'[[registry]]\nprefix = "docker.io/someone"\nlocation = "{host}"\ninsecure = true\n'
    ws.env["CONTAINERS_REGISTRIES_CONF"] = str(ws.path / ws.write("registries.conf", allowed))

    needs = "[environment]\nallow_internet = false\ncpus = 0.5\n"
    prebuilt = {"environment/Dockerfile": None, "environment/given": ""}
    harbor_task(
        ws, "pulled", "[ -e /w/given ]", f"{needs}docker_image = '{host}/base:1'\nworkdir = '/w'", prebuilt, False
    )
    harbor_task(ws, "missing", toml=f"{needs}docker_image = '{host}/none:1'", portable=False)
    users = f"agent.user = 1000\nverifier.user = 0\n{needs}"
    steps = 'FROM someone/base:1\nWORKDIR /made\nSHELL ["bash", "-c"]\nRUN touch {built,too} && chmod 777 .\n'
    dockerfile = {"environment/Dockerfile": steps}
    harbor_task(ws, "built", '[ -e built ] && [ "$(cat who) $(id -u)" = "1000 0" ]', users, dockerfile, False)
    ws.model.script = agent(call("python", code="import os; open('who', 'w').write(str(os.getuid()))"))
    ws.eval(*OWN, "--env.agent.harness.id", "rlm", "--env.agent.runtime.type", "podman", status=1)
    assert rewards(ws) == {"pulled": 1, "built": 1, "missing": None}
    error = outcomes(ws)["missing"]["error"]
    assert error["type"] == "SandboxError" and "could not pull" in error["message"]
    assert "missing" not in {request.first for request in ws.model.requests}


@pytest.mark.slow
def test_containers_are_set_up_as_harbors_own_are(ws, podman):
    def task(name, check, step, toml=""):
        dockerfile = {"environment/Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\n{step}\n"}
        harbor_task(ws, name, check, toml, dockerfile, False)

    health = "[environment]\nallow_internet = false\ncpus = 0.5\nhealthcheck.command = '[ $(id -u) = 0 ]'"
    task("users", '[ "$(cat /tmp/who) $(id -u)" = "1000 0" ]', "", f"agent.user = 1000\n{health}")
    task("supervised", "true", 'ENTRYPOINT ["sh", "-c", "sleep 600"]')
    task("volume", "true", "VOLUME /logs/verifier")
    ws.model.script = agent("id -u >/tmp/who")
    ws.eval(*OWN, "--env.agent.runtime.type", "podman", "--env.agent.runtime.cpus", "0.5", status=1)
    assert rewards(ws) == {"users": 1, "supervised": 1, "volume": None}
    assert "/logs/verifier is a volume" in outcomes(ws)["volume"]["error"]["message"]
    assert "volume" not in {request.first for request in ws.model.requests}


@pytest.mark.slow
def test_a_build_is_ended_and_cleared_away_when_the_launcher_is_killed(ws, podman):
    mark = f"600.{os.getpid()}4"
    harbor_task(ws, "a", files={"environment/Dockerfile": f"FROM {IMAGE}\nRUN sleep {mark}\n"}, portable=False)
    run = ws.start(*OWN, "--env.agent.runtime.type", "podman")
    wait_until(lambda: running("sleep", mark))
    run.signal(signal.SIGKILL)
    wait_until(lambda: not running("sleep", mark) and not ws.survivors() and not podman.containers())


def test_a_name_that_opens_with_an_exclamation_mark_leaves_tasks_out(ws):
    def chosen(*patterns):
        return [task["name"] for task in Harbor(path=ws.path / "tasks", tasks=list(patterns)).tasks()]

    for name in ("a1", "a2", "b"):
        harbor_task(ws, name, toml="verifier.environment.gpus = 1" if name == "a2" else "")
    with pytest.raises(ConfigError, match='"!a2" in env'):
        chosen()
    assert chosen("!a2") == ["a1", "b"] and chosen("!a2", "a*") == ["a1"]
    with pytest.raises(ConfigError, match="every task is left out"):
        chosen("!*")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_tasks_come_from_a_git_url_and_a_pinned_commit_is_fetched_once(ws, monkeypatch):
    def git(*arguments):
        command = [
            "git",
            "-C",
            ws.path / "origin",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            *arguments,
        ]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def read(**options):
        return list(Harbor(url=f"file://{ws.path}/origin", subdir="sets/one", **options).tasks())

    monkeypatch.setenv("XDG_CACHE_HOME", str(ws.path / "cache"))
    for name, place in (("a", "one/a"), ("other", "two/other")):
        shutil.copytree(harbor_task(ws, name), ws.path / "origin/sets" / place)
    git("init"), git("add", "."), git("commit", "-m", "first"), git("tag", "-m", "first", "v1")
    pinned = git("rev-parse", "HEAD")
    shutil.copytree(harbor_task(ws, "b"), ws.path / "origin/sets/one/b")
    git("add", "."), git("commit", "-m", "second")

    on_disk = list(Harbor(path=ws.path / "tasks", tasks=["?"]).tasks())
    assert read() == on_disk and [task["name"] for task in on_disk] == ["a", "b"]
    assert read(ref=pinned) == read(ref="v1") == on_disk[:1]
    assert not list((ws.path / "cache").rglob("other"))
    with pytest.raises(ConfigError, match="no branch or tag 'v2'"):
        read(ref="v2")
    shutil.rmtree(ws.path / "origin")
    assert read(ref=pinned) == on_disk[:1]
    with pytest.raises(ConfigError, match="cannot fetch"):
        read()


def test_a_digest_follows_every_files_contents_and_nothing_else(ws):
    def digest():
        [task] = Harbor(path=folder).tasks()
        return task["files"]

    folder = harbor_task(ws, "a", files={"solution/solve.sh": "", "tests/data/x": "", "environment/y": ""})
    seen = [digest()]
    ws.write("tasks/a/tests/__pycache__/x.pyc", "litter")
    os.utime(folder / "tests/test.sh", (0, 0))
    assert digest() == seen[0]
    for name in ("instruction.md", "task.toml", "solution/solve.sh", "tests/data/x", "environment/y"):
        with (folder / name).open("a") as file:
            file.write("\n# more")
        seen.append(digest())
    assert len(set(seen)) == 6


@pytest.mark.parametrize("preset", [Harbor, TerminalBench2, SWEBenchVerified])
def test_a_task_gets_the_network_unless_it_says_otherwise_and_presets_take_a_local_copy(ws, preset):
    for name, line in {"a": "", "b": "allow_internet = false", "c": "network_mode = 'no-network'"}.items():
        harbor_task(ws, name, toml=f"[environment]\n{line}")
    for options, expected in (({}, [True, False, False]), ({"allow_internet": False}, [False] * 3)):
        taskset = preset(path=ws.path / "tasks", **options)
        assert [taskset.sandboxes(task)["agent"].network for task in taskset.tasks()] == expected


def test_force_build_prefers_a_dockerfile_to_a_named_image(ws):
    named = "[environment]\ndocker_image = 'named'"
    both = harbor_task(ws, "both", toml=named)
    harbor_task(ws, "only-named", toml=named, files={"environment/Dockerfile": None})
    for force_build, first in ((False, ("named", None)), (True, (None, both / "environment"))):
        taskset = Harbor(path=ws.path / "tasks", force_build=force_build)
        specs = [taskset.sandboxes(task)["agent"] for task in taskset.tasks()]
        assert [(spec.image, spec.build) for spec in specs] == [first, ("named", None)]


@pytest.mark.parametrize(
    ("toml", "files", "complaint"),
    [
        ("agent.timeout_sec = 'soon'", {}, "task.toml: agent.timeout_sec: should be a valid number"),
        ("= 1", {}, "not valid TOML"),
        ("", {"task.toml": None}, "cannot read .*task.toml"),
        ("", {"tests/test.sh": None}, "no tests/test.sh"),
        ("", {"instruction.md": " "}, "is empty"),
        ("", {"environment/Dockerfile": None}, "neither"),
        ("", {"environment/docker-compose.yaml": ""}, "Docker Compose"),
        ("", {"environment/Dockerfile": "FROM x\nRUN make"}, "but not: RUN make"),
        ("", {"environment/Dockerfile": "FROM x\nCOPY ../tests ."}, "outside its folder"),
        ("", {"tests/big": "version https://git-lfs.github.com/spec/v1\n"}, "Git LFS"),
        ("[environment]\ngpus = 1", {}, "GPUs"),
        ("[environment]\nnetwork_mode = 'allowlist'", {}, "allowed hosts"),
        ("verifier.network_mode = 'public'", {}, "changes between phases"),
        ("verifier.environment.gpus = 1", {}, "GPUs"),
        ("verifier.collect = [{ command = 'true', service = 'db' }]", {}, "Compose service"),
        ("steps = [{ name = 'one' }]", {}, "steps/one/instruction.md"),
        ("steps = [{ name = '../good' }]", {}, "steps.0.name"),
        ("steps = [{ name = 'a' }, { name = 'a' }]", {}, "two steps of one name"),
        ("steps = [{ name = 'a' }, { name = 'b', agent.user = 5 }]", {}, "user that changes"),
        ("verifier.env.KEY = '${PATH}'", {}, r"asks for \$PATH"),
    ],
)
def test_a_task_that_cannot_be_played_faithfully_is_refused_with_the_cause(ws, toml, files, complaint):
    harbor_task(ws, "bad", toml=toml, files=files)
    harbor_task(ws, "good")
    with pytest.raises(ConfigError, match=complaint):
        list(Harbor(path=ws.path / "tasks").tasks())
    assert len(list(Harbor(path=ws.path / "tasks", tasks=["good"]).tasks())) == 1


def test_a_wrong_source_or_name_is_explained(ws):
    harbor_task(ws, "fix-git")
    (ws.path / "empty").mkdir()
    for options, complaint in [
        ({}, "say where the tasks are"),
        ({"path": ws.path / "empty"}, "holds no Harbor task"),
        ({"path": ws.path / "https:/localhost/x"}, "goes in env.taskset.url"),
        ({"path": ws.path / "tasks", "tasks": ["fixgit"]}, "did you mean 'fix-git'"),
        ({"url": "http://me:token@127.0.0.1:1/x.git"}, "no credentials"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            list(Harbor(**options).tasks())


def test_a_reward_file_gives_a_finite_reward_or_an_error():
    assert read_reward("reward.txt", " 1\n") == (1, {})
    assert read_reward("reward.json", '{"accuracy": 0.5}') == (0.5, {"accuracy": 0.5})
    for name, text in [
        ("txt", ""),
        ("txt", "nan"),
        ("json", '{"reward": "1"}'),
        ("json", '{"a": 1, "b": 0}'),
        ("json", "{}"),
    ]:
        with pytest.raises(VerifierError):
            read_reward(f"reward.{name}", text)

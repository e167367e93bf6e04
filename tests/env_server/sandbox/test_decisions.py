"""The choices that are made before anything runs, and the reading of a command's output."""

import asyncio
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from env_server.dispatch.clock import Clock
from env_server.harnesses.code_actions import fenced_blocks
from env_server.ipc.pipe import Pipe
from env_server.ipc.worker_status import SharedStatus
from env_server.runtimes.capacity import Share, may_start, share_of
from env_server.runtimes.images import in_full, short_names
from env_server.runtimes.shell import Capture
from env_server.runtimes.unconfined import Subprocess
from env_server.sandbox import commands_and_files
from env_server.worker.seat_checks import check_tasks, set_up_seats
from env_server.worker.worker import Worker
from evalstream import ConfigError, SandboxError, SandboxSpec, Taskset
from evalstream.config.agent import RuntimeConfig
from evalstream.system.json_values import digest, dumps
from evalstream.wire import messages as wire

pytestmark = pytest.mark.usefixtures("sandbox_host")


class Plain(Taskset):
    def tasks(self):
        yield {}

    def sandboxes(self, task):
        return task

    async def run(self, task, episode):
        return 1


def rules(harness=None, **runtime):
    return {"agent": wire.SeatRules("policy", harness or {}, runtime, {})}


@pytest.mark.parametrize(
    ("given_rules", "key", "complaint"),
    [
        (rules({"id": "bsh"}), "harness.id", "did you mean 'bash'"),
        (rules({"id": "bash", "timeot": 3}), "harness.timeot", "did you mean 'timeout'"),
        (rules({"id": "rlm", "max_depth": -1}), "harness.max_depth", "greater than or equal to 0"),
        (rules({"idd": "bash"}), "harness.idd", "did you mean 'id'"),
        (rules({"id": "oracle"}), "harness.id", "no reference solutions"),
        (rules(type="podmn"), "runtime.type", "did you mean 'podman'"),
        (rules(memory=5), "runtime.memory", "did you mean 'memory_mb'"),
        (rules(type="docker", run_arg=[]), "runtime.run_arg", "did you mean 'run_args'"),
        (rules(type="subprocess"), "runtime.type", "--allow_subprocess"),
        (rules(type="docker", run_args=["--privileged"]), "runtime.run_args", "--allow_subprocess"),
    ],
)
def test_a_bad_harness_or_runtime_is_refused_by_its_key(given_rules, key, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        set_up_seats(Plain(), given_rules, unconfined=False)
    assert refusal.value.key == f"env.agent.{key}"


@pytest.mark.parametrize(
    ("runtime", "spec", "complaint"),
    [
        ({"type": "bubblewrap"}, SandboxSpec(image="ubuntu"), "cannot give the image ubuntu"),
        ({"type": "subprocess"}, SandboxSpec(workdir="/app"), "absolute paths"),
        ({"type": "subprocess"}, SandboxSpec(network=False), "cannot take the network away"),
        ({"type": "subprocess"}, SandboxSpec(memory_mb=10**9), "this host has"),
        ({"network": False}, SandboxSpec(network=True), "needs a network"),
    ],
)
def test_a_task_whose_needs_cannot_be_met_is_refused_by_name(runtime, spec, complaint):
    with pytest.raises(ConfigError, match=f"for task hard, .*{complaint}"):
        tasks = [("easy", {}), ("hard", {"agent": spec})]
        check_tasks(Plain(), tasks, set_up_seats(Plain(), rules(**runtime), unconfined=True))


@pytest.mark.parametrize("unconfined", [False, True])
def test_a_dispatch_that_skipped_the_survey_gets_subprocess_only_where_it_is_allowed(unconfined, monkeypatch):
    async def play():
        answer = asyncio.get_running_loop().create_future()
        monkeypatch.setattr(Pipe, "_write", lambda pipe, batch: answer.set_result(batch[-1]))
        dispatch = wire.Dispatch(1, digest({}), digest({}), 0, "", dumps(rules(type="subprocess")), [], {}, False)
        Worker(Plain(), SharedStatus.create(), unconfined).receive(next(wire.frames([dispatch])))
        return await answer

    done = asyncio.run(play())
    assert done.verdict.reward == 1 if unconfined else "--allow_subprocess" in done.error.message


def test_only_what_bears_on_a_score_is_a_runtimes_identity():
    config = RuntimeConfig(type="podman", image="i", network=False, memory_mb=64, host_cpus=2, run_args=["-x"])
    assert config.identity() == {"image": "i", "network": False, "memory_mb": 64, "run_args": ["-x"]}
    assert RuntimeConfig().identity() == {}


def test_admission_counts_both_cpu_and_memory_and_lets_an_oversized_request_run_alone():
    room = Share(2000, 4096)
    assert may_start(Share(1000, 2048), [Share(1000, 2048)], room)
    assert not may_start(Share(1001, 1), [Share(1000, 2048)], room)
    assert not may_start(Share(1, 2049), [Share(1000, 2048)], room)
    assert may_start(Share(8000, 1), [], room)
    assert not may_start(Share(1, 1), [Share(8000, 1)], room)


def test_extra_sandboxes_add_the_memory_of_the_largest_and_reuse_the_seats_cpus():
    own = [SandboxSpec(cpus=1, memory_mb=100), SandboxSpec(cpus=1, memory_mb=200)]
    assert share_of(own) == Share(2000, 300)
    assert share_of(own, own) == Share(2000, 500)
    assert share_of(own, [SandboxSpec(cpus=3, memory_mb=50)]) == Share(3000, 350)


@given(st.binary(max_size=60), st.integers(1, 40), st.integers(0, 70))
def test_output_reads_the_same_however_it_arrives(output, step, limit):
    stream = b"a warning\x1enonce0000000042" + output + b"\x1enonce0000000003a server's log"
    capture = Capture("nonce", limit)
    for at in range(0, len(stream), step):
        capture.feed(stream[at : at + step])
    head, tail = output[: limit // 2], output[len(output) - (limit - limit // 2) :]
    expected = output if len(output) <= limit else b"%s\n[%d bytes left out]\n%s" % (head, len(output) - limit, tail)
    assert (capture.session, capture.status, capture.finish()) == (42, 3, expected)


@pytest.mark.parametrize(
    ("reply", "blocks"),
    [
        ("Let me see.\n```bash\nls\npwd\n```\nand\r\n```SH\r\nid\r\n```", ["ls\npwd", "id"]),
        ("1. Run:\n   ```bash\n   if x; then\n     y\n   fi\n   ```", ["if x; then\n  y\nfi"]),
        ("````bash\ncat <<E\n```\nE\n````", ["cat <<E\n```\nE"]),
        ("````markdown\n```bash\nrm x\n```\n````", []),
        ("```\nls\n```\n```python\nls\n```\n```bash\n\n```", []),
        ("```bash\nrm -rf /app/tm", []),
    ],
)
def test_only_whole_blocks_of_the_right_language_are_run(reply, blocks):
    assert fenced_blocks(reply, ("bash", "sh")) == blocks


def test_a_runtime_that_never_begins_a_command_is_an_error_and_not_the_commands_timeout(monkeypatch):
    class Stalled(Subprocess):
        async def execute(self, *_):
            await asyncio.Event().wait()

    monkeypatch.setattr(commands_and_files, "_KILL_SECONDS", 0.01)
    sandbox = commands_and_files.LiveSandbox(
        Stalled(SandboxSpec()), Clock(time.monotonic, {}), lambda: True, lambda error: error
    )
    with pytest.raises(SandboxError, match="never began"):
        asyncio.run(sandbox.run("true", timeout=0.01))


def test_a_dockerfiles_short_names_are_its_images_and_not_its_stages_or_scripts():
    dockerfile = """
    ARG TAG="3.13"
    # FROM commented
    FROM --platform=linux/amd64 python:${TAG}-slim AS Build
    RUN python <<'EOF'
    from os import path
    EOF
    RUN python -c "\\
    from sys import argv"
    from build
    FROM scratch
    FROM ghcr.io/a/b
    FROM $UNKNOWN
    COPY --from=0 / /
    COPY --chown=1 --from=someone/tool:1 /tool /
    """
    assert short_names(dockerfile) == ["python:3.13-slim", "someone/tool:1"]


def test_short_image_names_mean_docker_hub():
    assert in_full("ubuntu:24.04") == "docker.io/library/ubuntu:24.04"
    assert in_full("someone/task:1") == "docker.io/someone/task:1"
    assert [in_full(name) for name in ("ghcr.io/a/b", "localhost/a", "h:5/a")] == [
        "ghcr.io/a/b",
        "localhost/a",
        "h:5/a",
    ]

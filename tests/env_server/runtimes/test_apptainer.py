"""Apptainer gives what the other runtimes give. The scenarios are theirs."""

import hashlib
import json
import os
import tarfile

import pytest
from aiohttp import web

from env_server.worker.seat_checks import set_up_seats
from evalstream import ConfigError, SandboxSpec, Taskset
from evalstream.system.json_values import digest
from evalstream.wire.messages import SeatRules
from rig.sandboxes import IMAGE, agent, harbor_task, running
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until

from .test_reachable import visit
from .test_runtimes import ENDINGS, tour

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox_host")]


@pytest.fixture
def flags(apptainer_image):
    return "--env.agent.runtime.type", "apptainer", "--env.agent.runtime.image", str(apptainer_image)


def test_it_keeps_state_holds_limits_and_shows_no_key_home_or_network(ws, apptainer_image):
    cached = ws.path / "cache/evalstream/apptainer" / digest(IMAGE)  # as if the default image had been pulled
    cached.mkdir(parents=True)
    (cached / "root").symlink_to(apptainer_image)
    (cached / "workdir").write_text("/")
    ws.env["APPTAINER_BIND"] = str(ws.path / "home")
    seen = tour(ws, "--env.agent.runtime.type", "apptainer", slow=8)
    assert "PATH=" in seen and "a-private-file" not in seen and "connected" not in seen


def test_it_reaches_its_endpoint_and_no_other_server(ws, flags):
    visit(ws, *flags)


def test_it_has_no_capability_and_no_writable_mount_of_the_hosts(ws, flags):
    look = "grep CapEff /proc/self/status; cat /proc/mounts"
    ws.eval(
        ws.taskset(
            playing(f"return Score(1, info={{'seen': (await (await episode.sandbox()).run({look!r})).stdout}})")
        ),
        *flags,
    )
    capabilities, *mounts = (line.split() for line in ws.episodes()[0]["info"]["seen"].splitlines())
    modes = {mount[1]: mount[3][:2] for mount in mounts}
    assert int(capabilities[1], 16) == 0
    assert modes["/.evalstream"] == modes["/proc/sys"] == "ro" and "/sys" not in modes


def test_a_wrecked_sandbox_is_scored_but_one_that_is_killed_from_outside_is_an_error(ws, flags, apptainer_image):
    mark = f"600.{os.getpid()}7"
    scripts = {"q0": agent("kill -9 -1", "rm -rf /usr/bin", "true"), "q1": agent(f"sleep {mark}")}
    ws.model.script = lambda request: scripts[request.first](request)
    ws.taskset(QUIZ.replace('"ok"', '"done"'))
    run = ws.start("own.py", "-n2", "--env.agent.harness.id", "bash", *flags)
    wait_until(lambda: running("sleep", mark) and ws.episodes())
    [starter] = [process for process in run.descendants() if "Apptainer" in " ".join(process.cmdline()[:1])]
    starter.kill()
    run.wait(1)
    wrecked, lost = ws.episodes()
    assert (wrecked["status"], wrecked["reward"]) == ("scored", 0) and "wrecked" in wrecked["info"]
    assert (lost["reward"], lost["error"]["type"]) == (None, "SandboxError")
    assert (apptainer_image / "usr/bin/sh").exists()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_nothing_is_left_however_the_launcher_ends(ws, flags, ending):
    mark = f"600.{os.getpid()}8"
    ws.model.script = agent(f"sleep {mark} & sleep {mark}")
    run = ws.start(ws.taskset(QUIZ), "-n1", "--env.agent.harness.id", "bash", *flags)
    wait_until(lambda: len(running("sleep", mark)) == 2)
    run.signal(*ENDINGS[ending])
    run.wait()
    wait_until(lambda: not running("sleep", mark) and not ws.survivors())


def test_an_image_is_pulled_with_its_workdir_and_variables_and_a_failure_to_is_an_error(ws, apptainer_image, models):
    with tarfile.open(ws.path / "layer.tar", "w") as archive:
        archive.add(apptainer_image, ".", filter=lambda entry: None if "python3" in entry.name else entry)
    registry, kind = models(), "application/vnd.oci.image"

    def blob(content, media):
        name = f"sha256:{hashlib.sha256(content).hexdigest()}"
        registry.routes[f"/v2/base/blobs/{name}"] = lambda raw: web.Response(body=content)
        return {"mediaType": f"{kind}.{media}", "digest": name, "size": len(content)}

    layer = blob((ws.path / "layer.tar").read_bytes(), "layer.v1.tar")
    config = {"os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]}
    config["config"] = {"WorkingDir": "/made", "Env": ["PATH=/usr/bin", "WORD=kept"]}
    config["rootfs"] = {"type": "layers", "diff_ids": [layer["digest"]]}
    media = f"{kind}.manifest.v1+json"
    manifest = {"schemaVersion": 2, "mediaType": media, "layers": [layer]}
    manifest["config"] = blob(json.dumps(config).encode(), "config.v1+json")
    registry.routes["/v2/"] = lambda raw: web.json_response({})
    registry.routes["/v2/base/manifests/1"] = lambda raw: web.Response(
        body=json.dumps(manifest).encode(), content_type=media
    )
    for name in ("base", "missing"):
        toml = f"[environment]\nallow_internet = false\ncpus = 0.5\ndocker_image = '127.0.0.1:{registry.port}/{name}:1'"
        harbor_task(ws, name, '[ "$(cat /made/seen)" = kept ]', toml, portable=False)
    ws.model.script = agent("echo $WORD >seen")
    own = "harbor --env.taskset.path tasks --env.agent.harness.id bash --env.agent.runtime.type apptainer"
    ws.eval(*own.split(), env={"HOME": str(ws.path), "APPTAINER_NO_HTTPS": "1"}, status=1)
    episodes = {episode["task"]: episode for episode in ws.episodes()}
    assert episodes["base"]["reward"] == 1, episodes["base"]
    assert "could not pull" in episodes["missing"]["error"]["message"]


def test_what_it_cannot_give_is_refused_with_what_to_do(apptainer_image):
    class Idle(Taskset):
        tasks = run = None

    def choose(spec, unconfined=True, **keys):
        rules = {"agent": SeatRules("policy", {}, {"type": "apptainer", **keys}, {})}
        return set_up_seats(Idle(), rules, unconfined)["agent"].choose_runtime(spec).spec

    for spec, keys, said in [
        (SandboxSpec(network=True), {}, "--env.agent.runtime.network accepts that"),
        (SandboxSpec(build=apptainer_image), {}, "cannot build a Dockerfile"),
        (SandboxSpec(image="/absent.sif"), {}, "no image at /absent.sif"),
        (SandboxSpec(image="/usr/.."), {}, "all of this host's files"),
        (SandboxSpec(), {"image": str(apptainer_image), "unconfined": False}, "--allow_subprocess"),
    ]:
        with pytest.raises(ConfigError, match=said):
            choose(spec, **keys)
    portable = choose(
        SandboxSpec(network=True, build=apptainer_image, fallback=SandboxSpec(workdir="/w")), network=True
    )
    assert (portable.build, portable.workdir, portable.network) == (None, "/w", True)

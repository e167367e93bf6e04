"""A verifiers task that needs a container gets one of ours."""

from pathlib import Path

import pytest

from rig.sandboxes import agent

pytest.importorskip("verifiers")


@pytest.mark.slow
def test_a_task_gets_its_image_and_workdir(ws, podman):
    ws.env["PYTHONPATH"] = str(Path(__file__).with_name("packages"))
    ws.model.script = lambda request: agent(request.first)(request)
    own = "verifiers", "--env.taskset.name", "vf-boxed", "--env.taskset.harness", "bash", "--env.agent.runtime.type"
    ws.eval(*own, "podman")
    assert sorted(episode["reward"] for episode in ws.episodes()) == [0, 1]

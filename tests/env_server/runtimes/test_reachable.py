"""The way from a sandbox with no network to its episode's endpoint, which leads nowhere else."""

import pytest

from rig.sandboxes import IMAGE, needs_bubblewrap
from rig.tasksets import playing

pytestmark = pytest.mark.usefixtures("sandbox_host")

# With bash alone, as an image may have nothing else.
VISIT = r"""
from env_server.endpoint.lifecycle import open_endpoint
from env_server.runtimes import reachable
from env_server.runtimes.container import Container

box = await episode.sandbox()
# PREPARE

async def get(url, key):
    port = url.split(":")[2].removesuffix("/v1")
    request = rf"GET /v1/models HTTP/1.0\r\nAuthorization: Bearer {key}\r\n\r\n"
    done = await box.run(f"exec 3<>/dev/tcp/127.0.0.1/{port} && printf '{request}' >&3 && head -n 1 <&3")
    return done.stdout.split()[1] if done.stdout else "refused" if "refused" in done.stderr else done.stderr

async with episode.endpoint() as other:
    async with open_endpoint(episode.context, "agent", "inside", await box.runtime.listen()) as own:
        seen = {
            "its endpoint": await get(own.base_url, own.api_key),
            "with another's key": await get(own.base_url, other.api_key),
            "the worker's port": await get(other.base_url, other.api_key),
            "the test's server": await get("MODEL_URL", ""),
        }
    seen["afterwards"] = await get(own.base_url, own.api_key)
return Score(1, info=seen)
"""
JOINING_FAILS = "reachable.LISTEN_INSIDE = ['-c', 'raise SystemExit(1)']"
NO_SIDECAR = "Container._pull = None"


def visit(ws, *flags, prepare=""):
    body = VISIT.replace("MODEL_URL", ws.model.url).replace("# PREPARE", prepare)
    ws.eval(ws.taskset(playing(body)), *flags)
    assert ws.episodes()[0]["info"] == {
        "its endpoint": "200",
        "with another's key": "401",
        "the worker's port": "refused",
        "the test's server": "refused",
        "afterwards": "refused",
    }


@needs_bubblewrap
def test_bubblewrap_reaches_its_endpoint_and_no_other_server(ws):
    visit(ws, "--env.agent.runtime.type", "bubblewrap")


@pytest.mark.slow
@pytest.mark.parametrize("prepare", [NO_SIDECAR, JOINING_FAILS], ids=["by joining", "by a second container"])
def test_a_container_reaches_its_endpoint_and_no_other_server(ws, podman, prepare):
    visit(ws, "--env.agent.runtime.type", "podman", "--env.agent.runtime.image", IMAGE, prepare=prepare)

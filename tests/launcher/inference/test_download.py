"""Downloading and caching, against a mock of the Hugging Face hub."""

import hashlib
import re
import shutil
import signal

import httpx
import pytest
from aiohttp import web

from rig.checkpoints import parrot, random_weights, save
from rig.workspace import wait_until

COMMIT = "c0ffee" + "0" * 34


def publish(hub, repo, folder):
    """Returns a list that grows with each file that is fetched."""
    fetched, files = [], {path.name: path.read_bytes() for path in folder.iterdir()}

    def send(request):
        name = request.path.rpartition("/")[2]
        if request.method == "GET":
            fetched.append(name)
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}
        return web.Response(body=files[name], headers=headers)

    listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    hub.routes[f"/api/models/{repo}"] = lambda request: listing
    hub.routes |= {f"/{repo}/resolve/{COMMIT}/{name}": send for name in files}
    return fetched


def point_at(hub, ws):
    ws.env = {name: value for name, value in ws.env.items() if not name.startswith(("HF_", "HUGGING"))}
    ws.env |= {"HF_ENDPOINT": hub.url.removesuffix("/v1"), "HF_HOME": str(ws.path / "hf"), "NO_PROXY": "127.0.0.1"}
    ws.env |= {"XDG_CACHE_HOME": str(ws.path / "cache"), "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.mark.slow
def test_two_first_uses_share_one_cached_copy_which_then_needs_no_network(ws, models):
    point_at(hub := models(), ws)
    fetched = publish(hub, "acme/parrot", parrot(ws.path / "published", "HI"))
    servers = [ws.spawn("inference", "acme/parrot", "--port", 0) for _ in range(2)]
    for server in servers:
        wait_until(lambda server=server: "Serving" in server.err or server.process.poll())
        server.signal(signal.SIGTERM)
    said = "".join(server.wait(143).err for server in servers)
    assert "Downloading acme/parrot" in said and re.search(r"model.safetensors: (\d+) of \1 MB", said)
    assert "\r" not in said and "\x1b" not in said
    assert fetched.count("model.safetensors") == 1
    assert len([path for path in (ws.path / "cache/evalstream/models").iterdir() if path.is_dir()]) == 1

    hub.close()
    shutil.rmtree(ws.path / "hf")
    (ws.path / "rows.jsonl").write_text('{"question": ">", "answer": "HI"}\n')
    flags = "--env.taskset.path", "rows.jsonl", "--env.taskset.grader", "exact", "--run.name", "run"
    ws.command("eval", "dataset", "-m", "local/acme/parrot", *flags)
    assert ws.source()["reward"]["mean"] == 1

    error = ws.command("inference", "acme/other", status=2).err
    assert "hub cannot be reached" in error and "--client.base_url" in error and "Traceback" not in error


@pytest.mark.slow
def test_a_server_goes_back_to_its_own_hub_model_as_step_0_needs_but_fetches_no_other(ws, models):
    point_at(hub := models(), ws)
    publish(hub, "acme/parrot", parrot(ws.path / "published", "HI"))
    fetched = publish(hub, "acme/other", parrot(ws.path / "step", "NEW"))
    server = ws.spawn("inference", "acme/parrot", "--port", 0)
    url = wait_until(lambda: re.search(r"(http://127.0.0.1:\d+)/v1", server.err))[1]
    with httpx.Client(base_url=url, timeout=100, trust_env=False) as http:
        for path, taken, said in [("step", True, "NEW"), ("acme/other", False, "NEW"), ("acme/parrot", True, "HI")]:
            assert http.post("/update_weights_from_disk", json={"model_path": path}).json()["success"] == taken
            reply = http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": ">"}]})
            assert reply.json()["choices"][0]["message"]["content"] == said
    assert not fetched


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(ws, models):
    point_at(hub := models(), ws)
    fetched = publish(hub, "acme/mamba", save(ws.path / "published", random_weights(), model_type="mamba"))
    error = ws.command("inference", "acme/mamba", status=2).err
    assert "architecture is 'mamba'" in error and "--client.base_url" in error
    assert fetched == ["config.json"]

import asyncio
import contextlib
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from aiohttp import web

from evalstream.config.client import ClientConfig, Sampling
from launcher.sft.serving import free_url
from orchestrator.client.health import EndpointHealth
from orchestrator.client.model import ModelClient
from orchestrator.online.checkpoints import Checkpoint, scan
from orchestrator.online.policy_server import Policy
from orchestrator.online.weight_reload import ReloadError, Server, open_http
from orchestrator.scheduling.stop import Stopped
from rig.model import failure
from rig.workspace import wait_until

SERVER = """
import json, pathlib, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    weights = "0"

    def do_GET(self):
        self.answer({"data": [{"id": "served"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "model_path" in body:
            Handler.weights = pathlib.Path(body["model_path"], "weights").read_text().strip()
        self.answer({"success": True, "choices": [{"message": {"role": "assistant", "content": self.weights}}]})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

print("arguments:", *sys.argv)
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def hold(training, server):
    """Runs `inside(client, detector)` while a policy at the scripted servers holds a checkpoint."""
    training.publish(10)

    def hold(route, inside=None, step=10, urls=(server.model.url,), start=None, reloaded=False):
        async def main():
            async with open_http() as http:
                servers = [Server(http, url, {}, 60) for url in urls]
                hosting = SimpleNamespace(servers=servers, untouched=False, ensure_up=lambda: asyncio.sleep(0))
                client = ModelClient("scripted", ClientConfig(), Sampling(), [], EndpointHealth("x"), str)
                checkpoint = scan(training.checkpoints)[step] if step else Checkpoint(0, "first", None)
                policy = Policy(hosting, route, {"agent": client}, start, reloaded_before=reloaded)
                async with policy.holding(checkpoint, lambda doubt: None) as (clients, detector):
                    return inside and await inside(clients["agent"], detector)

        return asyncio.run(main())

    return hold


@pytest.mark.parametrize(
    ("route", "posts"),
    [
        ("vllm", ["/collective_rpc", "/reset_prefix_cache"]),
        ("prime-rl", ["/pause", "/update_weights", "/resume"]),
        ("lora", ["/v1/load_lora_adapter", "/v1/unload_lora_adapter"]),
    ],
)
def test_each_route_moves_the_weights(hold, server, route, posts):
    async def inside(client, detector):
        return await server.reply(SimpleNamespace(body={"model": client.model}))

    server.speak(route)
    assert hold(route, inside) == "10"
    assert server.posts == posts and not server.adapters


@pytest.mark.slow
def test_by_model_path_each_call_names_its_checkpoints_folder_by_a_path_that_is_never_used_again(ws, training):
    ws.write("base/weights", "1")
    training.configure("publish 10; publish 20; exit 0", "model-path", model="base")
    training.run()
    assert training.curve() == {0: 1, 10: 10, 20: 20}
    assert Path(ws.model.requests[-1].body["model"]).name == "step_20" and not (ws.folder() / "served").exists()
    ws.write("script.sh", "publish 10 11; exit 0")
    training.run("--clean")
    assert training.curve() == {0: 1, 10: 11}


@pytest.mark.slow
def test_by_model_path_an_opponent_keeps_the_first_folder_though_no_server_lists_it(ws, training):
    ws.write("base/weights", "1")
    training.configure("publish 10; exit 0", "model-path", model="base")
    ws.taskset("""
        class Duel(Taskset):
            seats = {"agent": "policy", "rival": "opponent"}

            def tasks(self):
                yield {}

            async def run(self, task, episode):
                return Score(1, answer=",".join([await episode.chat(seat).say("?") for seat in self.seats]))
    """)
    training.run()
    assert [episode["answer"] for episode in ws.episodes()] == ["1,1", "10,1"]


@pytest.mark.parametrize("route", ["vllm", "prime-rl"])
@pytest.mark.slow
def test_no_reply_draws_on_a_prefix_that_other_weights_left_in_the_cache(ws, training, server, route):
    cache = {}
    server.before_reply = lambda call: cache.setdefault((call.body.get("cache_salt"), call.first), server.weights)
    training.configure("publish 10; exit 0", route, eval={"sampling": {"extra_body": {"own": 1}}})
    training.run()
    assert training.curve() == {0: 0, 10: 10}
    assert len({salt for salt, _ in cache}) == 2 and all(call.body["own"] for call in ws.model.requests)


@pytest.mark.parametrize(("route", "witness"), [("sglang", True), ("sglang", False), ("lora", False)])
@pytest.mark.slow
def test_a_server_that_restarts_in_an_epoch_is_reloaded_and_its_first_weights_are_never_scored(
    ws, training, server, route, witness
):
    restarts = []

    def restart_once(request):
        if request.turn == 2 and not restarts:
            restarts.append(server.restart())
            if route == "sglang" and not witness:  # otherwise, even a restart that breaks no call is noticed
                request.raw.transport.abort()

    server.before_reply = restart_once
    settings = {"skip_first_step": True, "concurrency": {"max_inflight": 1}}
    sources = [{"env": {"taskset": {"turns": 3}}}]
    training.configure("publish 10; exit 0", route, witness, eval=settings, sources=sources)
    assert "loading its weights again" in training.run().err
    assert {episode["answer"] for episode in ws.episodes()} == {"10,10,10"}
    assert len(ws.records("turn")) == 6 and server.posts.count(server.posts[0]) == 2


def test_a_restart_shows_in_the_start_time_that_vllm_reports(hold, server):
    times = ["1.7e+09"]
    server.speak("vllm")
    server.model.routes["/metrics"] = lambda raw: web.Response(text=f"process_start_time_seconds {times[-1]}\n")

    async def inside(client, detector):
        await client.verify_weights()
        times.append("1.8e+09")
        with pytest.raises(Stopped):
            await client.verify_weights()
        return detector.restart_sign

    assert "has restarted" in hold("vllm", inside)


@pytest.mark.parametrize("route", ["vllm", "sglang"])
def test_a_restart_just_after_the_reload_is_noticed(hold, server, route):
    restarts = []

    def restart_after(answer):
        restarts.append(server.restart())
        return answer

    async def inside(client, detector):
        with pytest.raises(Stopped):
            await client.verify_weights()

    server.speak(route)
    if route == "vllm":
        server.model.routes["/metrics"] = lambda raw: web.Response(text=f"process_start_time_seconds {len(restarts)}")
        server.model.routes["/reset_prefix_cache"] = lambda raw: restart_after({})
    else:
        server.model.routes["/get_model_info"] = lambda raw: restart_after({"model_path": server.path})
    hold(route, inside)


def test_sglang_is_asked_for_its_path_by_the_routes_present_name(hold, server):
    server.speak("sglang", witness=False)
    server.model.routes["/model_info"] = lambda raw: {"model_path": "base"}
    with pytest.raises(ReloadError, match="says that it holds base"):
        hold("sglang")


def test_an_adapter_is_not_sent_in_place_of_a_models_weights(hold, training, server):
    (training.checkpoints / "step_10" / "adapter_config.json").write_text("{}")
    server.speak("vllm")
    with pytest.raises(ReloadError, match="holds an adapter"):
        hold("vllm")
    assert not server.posts


@pytest.mark.slow
def test_a_run_starts_on_an_sglang_server_that_an_earlier_run_has_renamed(ws, training, server):
    ws.write("base/weights", "0")
    server.weights, ws.model.listing = "50", [{"id": "/earlier/checkpoints/step_50"}]
    training.configure("publish 10; exit 0", model="base", eval={"model": "scripted"})
    training.run()
    assert training.curve() == {0: 0, 10: 10}


@pytest.mark.slow
def test_clean_does_not_wait_for_a_server_that_is_yet_to_be_started_nor_delete_for_a_bad_config(ws, training):
    ws.write("server.py", SERVER)
    training.configure(
        "publish 10; exit 0", model="served", inference={"command": f"{sys.executable} server.py {{port}}"}
    )
    flags = ["--no-eval.client.base_url", "--clean"]
    training.run(*flags)
    training.run(*flags, "--eval.source.0.env.taskset.sise", 3, status=2)
    assert training.curve() == {0: 0, 10: 10}
    ws.write("script.sh", "publish 20; exit 0")
    training.run(*flags)
    assert training.curve() == {0: 0, 20: 20}


def test_a_server_that_goes_down_between_calls_is_no_longer_trusted(hold, server):
    async def inside(client, detector):
        await client.verify_weights()
        server.model.close()
        await asyncio.to_thread(wait_until, lambda: detector.restart_sign)
        with pytest.raises(Stopped):
            await client.verify_weights()

    server.speak("vllm")
    hold("vllm", inside)


@pytest.mark.parametrize(
    ("route", "path", "answer", "said"),
    [
        ("sglang", "/update_weights_from_disk", lambda: web.Response(text="<html>"), "<html>"),
        ("sglang", "/update_weights_from_disk", lambda: {"success": True}, "says that it holds base"),
        ("vllm", "/collective_rpc", lambda: failure(404, "Not Found"), "VLLM_SERVER_DEV_MODE"),
        ("vllm", "/reset_prefix_cache", lambda: {"success": False}, "reset_prefix_cache"),
        ("prime-rl", "/update_weights", lambda: {"status": "error", "message": "no such file"}, "no such file"),
        ("prime-rl", "/pause", lambda: failure(404, "Not Found"), "not at its router's"),
        ("lora", "/v1/load_lora_adapter", lambda: failure(400, "rank too high"), "rank too high"),
        ("lora", "/v1/chat/completions", lambda: "0", "answers to any model name"),
        ("model-path", "/v1/chat/completions", lambda: "0", "answers to any model name"),
    ],
)
def test_a_reload_that_cannot_be_shown_to_have_worked_fails(hold, server, route, path, answer, said, monkeypatch):
    monkeypatch.setattr("orchestrator.online.weight_reload._RESET_PAUSES", (0, 0))
    server.speak(route)
    server.model.routes[path] = lambda raw: answer()
    with pytest.raises(ReloadError, match=said):
        hold(route)
    assert route != "prime-rl" or server.posts[-1] == "/resume"


def test_vllm_is_asked_again_to_reset_its_cache_while_blocks_are_held(hold, server):
    server.speak("vllm")
    answers = [{"success": False}, {"success": False}, {"success": True}]
    server.model.routes["/reset_prefix_cache"] = lambda raw: answers.pop(0)
    hold("vllm")
    assert (answers, server.posts, server.weights) == ([], ["/collective_rpc"], "10")


def test_every_replica_must_take_the_checkpoint(hold, server, models):
    other = type(server)(models())
    for replica in (server, other):
        replica.speak("sglang")
    hold("sglang", urls=[server.model.url, other.model.url])
    assert server.weights == other.weights == "10"
    other.refused = {"10"}
    with pytest.raises(ReloadError, match="out of memory"):
        hold("sglang", urls=[server.model.url, other.model.url])


@pytest.mark.parametrize("route", ["sglang", "vllm"])
def test_a_server_left_on_a_checkpoint_is_not_scored_as_step_0(ws, hold, server, route):
    server.speak(route)
    hold(route)
    with pytest.raises(ReloadError, match="may still hold a checkpoint"):
        hold(route, step=0, reloaded=route == "vllm")  # SGLang says so itself, even after another run
    ws.write("base/weights", "0")
    hold(route, step=0, start=str(ws.path / "base"))
    assert server.weights == "0"


def test_a_server_of_the_users_gets_a_port_below_those_that_linux_and_macos_hand_out():
    assert 1024 < urlsplit(free_url()).port < 32768


@pytest.mark.slow
def test_a_server_of_the_users_is_started_restarted_and_ended_and_no_key_is_saved(ws, training):
    ws.write("server.py", SERVER)
    ws.write("trainer.sh", "env\n" + (ws.path / "trainer.sh").read_text())
    keys = ["sk-in-a-variable", "sk-in-a-header", "sk-in-a-command", "hf_in_a_flag"]
    command = [sys.executable, "server.py", "{port}", "--api-key", keys[2]]
    client = {"api_key_var": "SERVER_KEY", "headers": {"X-Key": keys[1]}}
    training.configure("publish 10", model="served", inference={"command": command}, eval={"client": client})
    ws.write("sft.toml", (ws.path / "sft.toml").read_text().replace(f'base_url = "{ws.model.url}"', ""))
    trainer = ["--trainer.command", f"sh trainer.sh --hub_token={keys[3]}"]
    running = training.start(*trainer, env={"SERVER_KEY": keys[0]})
    training.wait_for(10)
    [process] = running.descendants("server.py")
    process.kill()
    with contextlib.suppress(psutil.Error):
        process.wait(60)
    training.publish(20)
    training.end()
    done = running.wait(0)
    assert training.curve() == {0: 0, 10: 10, 20: 20} and "starting it again" in done.err
    assert not ws.survivors()
    saved = "".join(path.read_text() for path in ws.folder().rglob("*") if path.is_file())
    assert "arguments: server.py" in saved and "EVALSTREAM_CHECKPOINTS=" in saved and "SERVER_KEY=" not in saved
    assert not [key for key in keys if key in saved + done.out + done.err]

    # The file gives back its keys; the one that came from a flag is asked for.
    assert "give it again with --trainer.command" in ws.command("sft", "--resume", ws.folder(), status=2).err
    ws.write("server.py", f"import sys; sys.exit('no GPU, and the key is ' + str('{keys[2]}' in sys.argv))")
    failed = ws.command("sft", "--resume", ws.folder(), *trainer, "-r", 2, status=1)
    assert "exited with status 1 before it was ready" in failed.err and "the key is True" in failed.err

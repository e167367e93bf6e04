"""The real server, in its own process, on checkpoints whose replies are known."""

import asyncio
import json
import os
import re
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from evalstream.dialects import chat
from launcher.inference.batching import next_batch
from orchestrator.client.faults import from_response, room_left
from rig.checkpoints import parrot
from rig.workspace import Workspace, wait_until


class Served:
    def __init__(self, ws):
        self.path = ws.path
        (ws.path / "tmp").mkdir()
        parrot(ws.path / "parrot", "HÉY☃ BOT")
        scratch = {"TMPDIR": str(ws.path / "tmp"), "XDG_CACHE_HOME": str(ws.path / "cache")}
        self.launcher = ws.spawn("inference", "parrot", "--port", 0, env=scratch)
        self.url = wait_until(lambda: re.search(r"(http://127.0.0.1:\d+)/v1", self.launcher.err))[1]
        self.http = httpx.Client(base_url=self.url, timeout=100, trust_env=False)

    def body(self, text, **fields):
        return {"model": "local/parrot", "messages": [{"role": "user", "content": text}], **fields}

    def post(self, text, **fields):
        return self.http.post("/v1/chat/completions", json=self.body(text, **fields))

    def stream(self, text, **fields):
        return self.http.stream("POST", "/v1/chat/completions", json=self.body(text, stream=True, **fields))

    def ask(self, text, **fields):
        body = self.post(text, **fields).raise_for_status().json()
        [choice] = body["choices"]
        return choice["message"]["content"], choice["finish_reason"], body["usage"]["completion_tokens"]

    def ask_together(self, requests):
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda request: self.ask(request[0], **request[1]), requests))

    def metric(self, name):
        return float(re.search(rf"^vllm:{name}\S* (.*)", self.http.get("/metrics").text, re.M)[1])

    def update(self, path):
        return self.http.post("/update_weights_from_disk", json={"model_path": str(path)}).json()

    def is_up(self):
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("served"), None)
    try:
        yield Served(ws)
    finally:
        ws.close()


def test_requests_in_one_batch_each_keep_their_own_prompt_cap_and_stops(served):
    cases = [
        ((">", {}), ("HÉY☃ BOT", "stop", 12)),
        (("a longer prompt than the others have>", {"max_tokens": 12}), ("HÉY☃ BOT", "stop", 12)),
        ((">", {"max_completion_tokens": 4}), ("HÉY", "length", 4)),
        ((">", {"stop": ["☃ B", "T"]}), ("HÉY", "stop", 9)),
        (([{"type": "text", "text": "~"}], {"max_tokens": 30, "n": 1, "logprobs": None}), ("~" * 30, "length", 30)),
        (("~", {}), ("~" * 512, "length", 512)),
    ]
    assert served.ask_together([request for request, _ in cases]) == [reply for _, reply in cases]


def test_a_stream_splits_no_character_and_leaks_no_part_of_a_stop(served):
    with served.stream("ab>", stop="BO", stream_options={"include_usage": True}) as response:
        *events, done = [line.removeprefix("data: ") for line in response.iter_lines() if line]
    *chunks, usage = map(json.loads, events)
    pieces = [chunk["choices"][0]["delta"].get("content", "") for chunk in chunks]
    assert "".join(pieces) == "HÉY☃ " and len(list(filter(None, pieces))) > 2
    assert (chunks[-1]["choices"][0]["finish_reason"], done) == ("stop", "[DONE]")
    assert usage["usage"] == {"prompt_tokens": 4, "completion_tokens": 10, "total_tokens": 14}


def test_rollouts_differ_unless_sampling_or_a_seed_says_otherwise(served):
    def digits(*settings):
        return [reply for reply, _, _ in served.ask_together([("x", {"max_tokens": 40, **one}) for one in settings])]

    assert len(set(digits(*[{}] * 8))) == 8
    greedy, best, top_two, nucleus = digits({"temperature": 0}, {"top_k": 1}, {"top_k": 2}, {"top_p": 1e-300})
    assert greedy == best == nucleus == "0" * 40 and set(top_two) == {"0", "1"}
    one, free, again, other, free_too = digits({"seed": 7}, {}, {"seed": 7}, {"seed": -(2**62)}, {})
    assert one == again and len({one, free, other, free_too}) == 4


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"tools": [{"type": "function"}]}, 400, "does not support 'tools'"),
        ({"n": 2}, 400, "does not support 'n'"),
        ({"min_p": 0.1}, 400, "does not support 'min_p'"),
        ({"temperature": "hot"}, 400, "temperature"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "reads only text"),
        ({"messages": [{"role": "assistant", "content": "x"}]}, 400, "the user speaks first"),
        ({"model": "gpt-4"}, 404, "not 'gpt-4'"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(served, fields, status, said):
    response = served.post(">", **fields)
    assert response.status_code == status and said in response.json()["error"]["message"]


def test_the_orchestrator_understands_its_context_errors(served):
    for length, room in ((8000, 191), (9000, None)):
        response = served.post("x" * length, max_tokens=500)
        fault = from_response(response.status_code, response.content, None, proven=True)
        assert (fault.status, fault.cause, room_left(fault.message, 500)) == (400, "context", room)


def test_a_greedy_request_with_a_seed_is_not_batched(served, monkeypatch):
    from launcher.inference.model_cache import open_folder
    from launcher.inference.request import ChatRequest, check_request

    monkeypatch.setattr(tempfile, "tempdir", str(served.path))
    model = open_folder(str(served.path / "parrot"))
    for seed, batch in ((None, [0, 1]), (1, [0])):
        assert (
            next_batch(
                [
                    check_request(chat.read_request(served.body(">", temperature=0, seed=seed)), ChatRequest).prepare(
                        model
                    )
                ]
                * 2,
                1,
            )
            == batch
        )
    assert served.ask("x", temperature=0, seed=1, max_tokens=3)[0] == "000"


def test_a_web_page_cannot_swap_the_weights(served):
    response = served.http.post("/update_weights_from_disk", json={"model_path": "."}, headers={"Origin": "null"})
    assert response.status_code == 403


def test_work_is_dropped_when_its_client_goes(served):
    async def ask_and_leave():
        async with httpx.AsyncClient(timeout=100, trust_env=False) as client:
            body = served.body("~", max_tokens=8000, seed=1)  # seeded, so that one runs and the others wait
            posts = [asyncio.create_task(client.post(f"{served.url}/v1/chat/completions", json=body)) for _ in "abc"]
            load = lambda: (served.metric("num_requests_running"), served.metric("num_requests_waiting"))  # noqa: E731
            await asyncio.to_thread(wait_until, lambda: load() == (1, 2))
            for post in posts:
                post.cancel()
            await asyncio.wait(posts)

    before = served.metric("generation_tokens_total")
    asyncio.run(ask_and_leave())
    assert served.ask(">", seed=1)[0] == "HÉY☃ BOT"
    assert served.metric("generation_tokens_total") - before < 8000
    assert served.metric("num_requests_running") == served.metric("num_requests_waiting") == 0


@pytest.mark.slow
def test_new_weights_wait_for_running_replies_and_outlast_their_folder_and_a_crash(ws):
    served = Served(ws)
    [before] = served.http.get("/v1/models").json()["data"]
    assert (before["id"], before["aliases"]) == ("parrot", ["local/parrot"])

    step = parrot(ws.path / "step", "OLD")
    with served.stream("~", max_tokens=600) as response:
        assert served.update(step)["success"]
        assert served.metric("generation_tokens_total") == 600
        assert response.read().count(b"~") == 600
    assert served.ask(">")[0] == "OLD"
    assert served.update(parrot(step, "NEW"))["success"]
    os.truncate(step / "model.safetensors", 1000)
    refusal = served.update(step)
    assert not refusal["success"] and "cannot be converted" in refusal["message"]
    shutil.rmtree(step)
    assert served.ask(">", seed=1)[0] == "NEW"
    assert len(list(ws.path.glob("tmp/**/model.bin"))) == 1 and not (ws.path / "cache").exists()

    [child] = served.launcher.descendants("launcher.inference")
    child.kill()
    wait_until(lambda: "starting it again" in served.launcher.err and served.is_up())
    assert served.ask(">")[0] == "NEW"
    assert {served.http.get(path).json()["model_path"] for path in ("/model_info", "/get_model_info")} == {str(step)}
    assert served.http.get("/v1/models").json()["data"][0]["root"] != before["root"]

    port = served.url.rpartition(":")[2]
    assert f"port {port}" in ws.command("inference", "parrot", "--port", port, status=2).err
    served.launcher.signal(signal.SIGKILL)
    wait_until(lambda: not ws.survivors())
    assert not list((ws.path / "tmp").iterdir())

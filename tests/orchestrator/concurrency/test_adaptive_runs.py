import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from orchestrator.client.faults import Fault
from orchestrator.client.health import EndpointHealth
from orchestrator.concurrency.adaptive import AdaptiveAdmission
from rig.model import after, failure
from rig.tasksets import QUIZ, playing
from rig.workspace import wait_until

ADAPTIVE = ("--concurrency.min_inflight", 2, "--concurrency.max_inflight", 64)


def changes(ws, url):
    path = ws.folder() / "metrics.jsonl"
    rows = map(json.loads, path.read_bytes().split(b"\n")[:-1] if path.exists() else [])
    return [(row["cap"], row["reason"]) for row in rows if row["kind"] == "concurrency" and url in row["endpoint"]]


@pytest.mark.slow
def test_replicas_gauges_raise_the_cap_cut_it_and_hold_it_once_they_vanish_and_no_call_is_lost(ws, models):
    replicas, state, polls = [models(), models()], {"kv": 0.1}, []

    def page(name):
        def answer(request):
            polls.append(request.headers.get("Authorization"))
            if state["kv"] is None:
                return web.Response(status=404)
            # Of each server's two engines, only the second ever fills.
            lines = [f'vllm:{name}{{engine="0"}} 0.05', f'vllm:{name}{{engine="1"}} {state["kv"]}']
            return web.Response(text="\n".join([*lines, "vllm:num_requests_running 8", "vllm:num_requests_waiting 0"]))

        return answer

    for replica, name in zip(replicas, ["gpu_cache_usage_perc", "kv_cache_usage_perc"], strict=True):
        replica.script = lambda request: after(0.2, "ok")
        replica.routes["/metrics"] = page(name)
    urls = json.dumps([replica.url for replica in replicas])
    running = ws.spawn(
        *("eval", ws.taskset(QUIZ), "--env.taskset.size", 1000, "-r", 20, "--run.name", "run", *ADAPTIVE),
        *("--client.base_url", urls, "--client.api_key_var", "KEY"),
        env={"KEY": "sk-for-the-replicas"},
    )

    def seen():
        return changes(ws, replicas[0].url)

    wait_until(lambda: sum(replica.in_flight for replica in replicas) >= 16)
    state["kv"] = 0.99
    wait_until(lambda: seen()[-1][1] == "kv cache")
    state["kv"], asked = None, len(polls)
    wait_until(lambda: len(polls) >= asked + 4)
    held, calls = seen(), len(replicas[0].requests)
    wait_until(lambda: len(replicas[0].requests) > calls + 3 * held[-1][0])
    running.signal(2)
    running.wait(130)

    assert seen() == held
    assert held[:4] == [(2, "start"), (4, "headroom"), (8, "headroom"), (16, "headroom")]
    assert set(polls) == {"Bearer sk-for-the-replicas"}
    assert len(ws.records("turn")) == sum(len(replica.requests) for replica in replicas)
    assert len(ws.records("start")) == len({(start["task"], start["rollout"]) for start in ws.records("start")})


JUDGED = """
class Judged(Taskset):
    seats = {"agent": "policy", "judge": "judge"}

    def tasks(self):
        return ({"i": i} for i in range(5000))

    async def run(self, task, episode):
        await episode.chat().say("judged")
        return await episode.chat("judge").say("verdict?") == "ok"
"""


@pytest.mark.slow
def test_a_judges_429s_lower_its_own_cap_and_leave_the_other_source_its_room(ws, model, models):
    judge, held, released = models(name="judge"), [], asyncio.Event()

    async def play(request):
        """The plain source's calls are kept waiting until it has been given well over half of the slots."""
        if request.first == "plain":
            held.append(request)
            if len(held) == 44:
                released.set()
            await released.wait()
        return "ok"

    def verdict(request):
        return failure(429, "slow down", {"Retry-After": "0.2"}) if judge.in_flight > 6 else after(0.1, "ok")

    model.script, judge.script = play, verdict
    config = f"""
    [[source]]
    name = "judged"
    env.taskset.id = "{ws.taskset(JUDGED, "judged.py")}"
    env.judge.client.base_url = "{judge.url}"

    [[source]]
    name = "plain"
    env.taskset.id = "{ws.taskset(playing("return await episode.chat().say('plain') == 'ok'", 100))}"
    """
    running = ws.start("@", ws.write("eval.toml", config), *ADAPTIVE)
    wait_until(lambda: "rate limit" in [reason for _, reason in changes(ws, judge.url)])
    wait_until(lambda: sum(outcome["source"] == "plain" for outcome in ws.episodes()) == 100)
    running.signal(2)
    running.wait(130)

    assert ws.summary()["sources"]["judged"]["owed"] > 0
    assert changes(ws, model.url) == [(2, "start"), *((cap, "probe") for cap in (4, 8, 16, 32, 64))]


@pytest.mark.slow
def test_a_judges_429_does_not_pause_another_model_at_the_same_base_url(ws, model):
    model.listing.append({"id": "judge"})
    refused = asyncio.Event()

    async def answer(request):
        if request.body["model"] == "judge":
            refused.set()
            return failure(429, "slow down", {"Retry-After": "600"})
        if request.first == "plain":
            await refused.wait()
        return "ok"

    model.script = answer
    config = f"""
    [[source]]
    name = "judged"
    env.taskset.id = "{ws.taskset(JUDGED, "judged.py")}"
    env.judge.model = "judge"
    max_inflight = 1

    [[source]]
    name = "plain"
    env.taskset.id = "{ws.taskset(playing("return await episode.chat().say('plain') == 'ok'", 40))}"
    """
    running = ws.start("@", ws.write("eval.toml", config), "-m", "scripted", *ADAPTIVE)
    wait_until(lambda: len(ws.episodes()) == 40)
    running.signal(2)
    running.wait(130)
    assert changes(ws, f"{model.url} (judge)") == [(2, "start")]
    assert changes(ws, f"{model.url} (scripted)")[:2] == [(2, "start"), (4, "probe")]


@pytest.mark.slow
def test_timeouts_lower_the_cap_at_a_server_that_has_no_metrics(ws, model):
    model.script = lambda request: after(0.05 if model.in_flight <= 6 else 60, "ok")
    running = ws.start(ws.taskset(QUIZ), "--env.taskset.size", 5000, *ADAPTIVE, "--client.timeout", 0.5)
    wait_until(lambda: "timeouts" in [reason for _, reason in changes(ws, model.url)])
    running.signal(15)
    running.wait(143)
    caps, reasons = zip(*changes(ws, model.url), strict=True)
    cut = reasons.index("timeouts")
    assert set(reasons[1:cut]) == {"probe"}
    assert caps[cut] < caps[cut - 1]


def test_the_client_is_given_the_spacing_that_follows_a_rate_limit():
    async def main():
        endpoint, reasons = EndpointHealth("api"), []
        clients = {"seat": SimpleNamespace(endpoint=endpoint, hosts=[])}
        source = SimpleNamespace(name="source", seats={"agent": "seat"})
        admission = AdaptiveAdmission(4, 5, [source], clients, lambda *change: reasons.append(change[-1]))
        for _ in range(4):
            admission.enter(source)
        while "probe" not in reasons:
            await asyncio.sleep(0.05)
            endpoint.succeeded()
        endpoint.failed(Fault("rate_limit", "slow down", 429, retry_after=60))
        await admission.close()
        assert reasons[-1] == "rate limit"
        await endpoint.pacer.wait()
        second = asyncio.create_task(endpoint.pacer.wait())
        await asyncio.sleep(0)
        assert not second.done()
        await second

    asyncio.run(main())


def test_a_pinned_run_neither_asks_for_metrics_nor_loads_the_controller(ws, model):
    polls = []
    model.routes["/metrics"] = lambda request: polls.append(request) or web.Response()
    finished = ws.eval(ws.taskset(QUIZ), "-c", 2, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "orchestrator.scheduling.admission" in finished.err
    assert "prometheus_client" not in finished.err
    assert "orchestrator.concurrency" not in finished.err
    assert not polls

"""An endpoint that has worked is waited for, and a request that can never work stops the run."""

import asyncio
import threading

import pytest

from evalstream.config.client import ClientConfig
from orchestrator.client import health, pacing
from orchestrator.client.faults import Fault
from rig.client import a_call, ask, fault_of, with_client
from rig.model import failure
from rig.tasksets import QUIZ
from rig.workspace import wait_until


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST_DELAY", 0.002)
    monkeypatch.setattr(pacing, "_LONGEST_DELAY", 0.01)


def after_one_reply(model, script, calls=1, **config):
    """What further calls to an endpoint that has worked come to, and the outages that were recorded."""
    outages = []

    async def work(client):
        client.endpoint.record_outage = outages.append
        await client.complete(a_call())
        model.script, model.requests = script, []
        return await asyncio.gather(*(client.complete(a_call("x")) for _ in range(calls)), return_exceptions=True)

    return with_client([model.url], work, **config), outages


@pytest.mark.parametrize(
    ("config", "seconds"), [({}, 1800), ({"max_retries": 8}, 0), ({"max_retries": 1, "outage_timeout": 5}, 5)]
)
def test_setting_max_retries_turns_the_wait_off_unless_it_is_set_too(config, seconds):
    assert ClientConfig().under(ClientConfig(**config)).outage_seconds == seconds


@pytest.mark.parametrize("status", [503, 500, 429, 404])
@pytest.mark.parametrize("config", [{}, {"max_retries": 0, "outage_timeout": 600}])
def test_an_outage_costs_no_call_its_place(model, monkeypatch, status, config):
    monkeypatch.setattr(health, "_WORTH_REPORTING", 0)
    script = lambda request: failure(status, "down") if request.number < 300 else "ok"  # noqa: E731
    results, outages = after_one_reply(model, script, calls=20, **config)
    assert [found.reply.text for found in results] == ["ok"] * 20
    assert f"HTTP {status}: down" in outages[0].reason
    assert (outages[0].ended, outages[-1].ended) == (False, True)


def test_an_outage_that_outlasts_the_timeout_stops_the_run(model):
    [fault], _ = after_one_reply(model, lambda request: failure(503, "down"), outage_timeout=0.1)
    assert (fault.cause, "client.outage_timeout" in fault.message, "down" in fault.message) == ("fatal", True, True)


@pytest.mark.parametrize("least", [16, 1025], ids=["responses", "thinking-budget"])
def test_a_refusal_of_the_probes_cap_does_not_hide_an_outage(model, least):
    def script(request):
        if request.body["max_tokens"] < least:
            return failure(
                400, f"Invalid 'max_output_tokens': integer below minimum value. Expected a value >= {least}"
            )
        return failure(503, "down") if request.number < 40 else "ok"

    sampling = {"max_completion_tokens": 2000}
    [found], _ = after_one_reply(model, script, sampling=sampling, max_retries=1, outage_timeout=600)
    assert found.reply.text == "ok"


def test_a_prompt_that_always_fails_is_not_taken_for_an_outage(model):
    [fault], _ = after_one_reply(model, lambda request: failure(500, "crash") if request.last == "x" else "ok")
    assert fault.cause == "server"
    assert sum(request.last == "x" for request in model.requests) == 10


def test_an_endpoint_that_has_never_worked_gets_only_its_retries(model):
    model.script = lambda request: failure(503, "down")
    assert fault_of(model).cause == "server"
    assert len(model.requests) == 9


def test_a_long_retry_after_is_announced_at_once_and_outlasts_replies_to_earlier_calls(model, caplog):
    async def work(client):
        outages, recorded = [], asyncio.Event()
        client.endpoint.record_outage = lambda outage: (outages.append(outage), recorded.set())
        waiting = asyncio.create_task(client.complete(a_call()))
        await recorded.wait()
        client.endpoint.succeeded()
        waiting.cancel()
        return outages

    model.script = lambda request: failure(429, "slow down", {"Retry-After": "1200"})
    [outage] = with_client([model.url], work)
    assert "slow down (Retry-After: 1200 s)" in outage.reason
    assert outage.describe() in caplog.text


def test_a_run_says_what_it_waits_for_and_charges_no_episode_for_the_wait(ws):
    is_back = threading.Event()
    ws.model.script = lambda request: "ok" if request.number == 0 or is_back.is_set() else failure(503, "deploying")
    flags = "--client.max_retries", 0, "--client.outage_timeout", 600, "--env.agent.timeout.rollout", 2.5
    running = ws.start(ws.taskset(QUIZ), "-c", 1, "--log.interval", 0.1, *flags)
    wait_until(lambda: running.err.count("Waiting for") > 2 and len(ws.records("failure")) > 3)
    is_back.set()
    assert "deploying" in running.wait(0).err
    assert ws.source()["stops"] == {"done": 4}
    assert [outage.get("ended", False) for outage in ws.records("outage")] == [False, True]
    assert " WARNING Waiting for" in (ws.folder() / "logs/attempt_1/eval.log").read_text()


@pytest.mark.parametrize(("status", "code"), [(402, "in_flight_budget"), (429, "insufficient_quota")])
def test_a_quota_is_waited_out_only_if_it_says_when_it_comes_back(model, status, code):
    model.script = lambda request: "ok" if request.number else failure(status, "no", {"Retry-After": "0.01"}, code=code)
    assert ask(model).reply.text == "ok"
    model.script = lambda request: failure(status, "no", code=code)
    assert fault_of(model).cause == "fatal"


def test_the_same_400_for_every_call_stops_the_run_and_is_logged_as_an_error(ws):
    ws.model.script = lambda request: failure(400, "API key not valid.")
    finished = ws.eval("arithmetic", "-n", 2000, "-c", 8, status=1)
    assert "API key not valid." in ws.summary()["stopped"]
    assert len(ws.model.requests) < 40
    assert finished.err.count("every call is refused") == 1
    assert " ERROR Attempt 1 ended: every call" in (ws.folder() / "logs/attempt_1/eval.log").read_text()


@pytest.mark.parametrize(
    ("is_refused", "last_cause"),
    [(lambda request: request.last == "bad", "request"), (lambda request: "tools" in request.body, "fatal")],
)
def test_bad_prompts_do_not_stop_a_run_and_refused_tools_do(model, is_refused, last_cause):
    async def work(client):
        for _ in range(40):
            call = a_call("bad")
            call.tools = b'[{"type":"function"}]'
            with pytest.raises(Fault) as caught:
                await client.complete(call)
        return caught.value.cause

    model.script = lambda request: failure(400, "no") if is_refused(request) else "ok"
    assert with_client([model.url], work) == last_cause

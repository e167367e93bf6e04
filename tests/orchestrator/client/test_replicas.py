"""A list in `client.base_url`, whose replicas are not all alike."""

import asyncio
import json
import socket
import threading

import pytest

from rig.client import a_call, with_client
from rig.model import never
from rig.tasksets import QUIZ


def test_a_replica_that_answers_nobody_does_not_pass_for_a_slow_policy_while_another_answers(models, monkeypatch):
    monkeypatch.setattr("orchestrator.client.call_clock._SILENT_SECONDS", 1.0)
    hung, sound = models(lambda request: never()), models()

    async def work(client):
        unlucky = asyncio.create_task(client.complete(a_call("unlucky", seconds_left=1.5, replicas={"endpoint": 0})))
        while not unlucky.done():
            await client.complete(a_call(replicas={"endpoint": 1}))
        await unlucky

    with_client([hung.url, sound.url], work)
    assert [replica.requests[0].last for replica in (hung, sound)] == ["unlucky", "hi"]
    assert "unlucky" in [request.last for request in sound.requests]


def test_new_episodes_do_not_pile_up_at_a_slow_replica(models):
    slow, quick, released = models(), models(), threading.Event()

    async def when_released(request):
        await asyncio.to_thread(released.wait, 180)
        return "ok"

    async def work(client):
        first = asyncio.create_task(client.complete(a_call()))
        await asyncio.sleep(0)
        for _ in range(4):
            await client.complete(a_call())
        released.set()
        await first

    slow.script = when_released
    with_client([slow.url, quick.url], work)
    assert (len(slow.requests), len(quick.requests)) == (1, 4)


@pytest.mark.slow
def test_the_model_is_named_by_any_replica_that_is_up(ws):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        both = [f"http://127.0.0.1:{unused.getsockname()[1]}/v1", ws.model.url]
        ws.eval(ws.taskset(QUIZ), "--client.base_url", json.dumps(both), "--client.wait_for_ready_timeout", 0)
    assert ws.source()["scored"] == 4

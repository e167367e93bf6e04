"""What the rollout's deadline charges, through real runs in which the worker's clock moves only when it is told to."""

import time

import pytest

from rig.model import after, failure, never, tool_call
from rig.tasksets import playing

STOPPED_CLOCK = """
import time, types
from env_server.dispatch import loop_accounting

passed = [time.monotonic() + 86400]  # ahead of the worker's heartbeat, so that the front process sees no hang
loop_accounting.running_time = types.SimpleNamespace(now=lambda: sum(passed))

async def an_hour_passes_during(request):
    asking = asyncio.create_task(request)
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(passed.append, 3600)
    return await asking
"""


def test_a_slow_model_or_tool_runs_out_of_time_and_can_still_be_graded(ws):
    ws.model.script = lambda request: never() if request.first == "slow model" else tool_call("wait", "{}")
    body = """
        async def wait():
            passed.append(601)
            await asyncio.Event().wait()
        case = ["slow model", "slow tool"][task["i"]]
        if case == "slow model":
            passed.append(599.7)
        try:
            return await episode.chat(tools=[wait]).say(case) == "ok"
        except LimitReached:
            await asyncio.sleep(0.3)  # grading goes on under the scoring deadline
            return 0.25
    """
    ws.eval(ws.taskset(STOPPED_CLOCK + playing(body, size=2)), "--env.agent.timeout.rollout", 600)
    assert [(episode["stop"], episode["reward"]) for episode in ws.episodes()] == [("timeout", 0.25)] * 2


def test_the_policy_is_charged_for_the_try_that_succeeded_and_not_for_the_providers_failures(ws):
    failed_at = []

    async def script(request):
        if len(failed_at) == 2:
            return await after(0.1, "ok")
        answer = await after(0.3, failure(500, "try again"))
        failed_at.append(time.time())
        return answer

    ws.model.script = script
    body = """
        reply = await an_hour_passes_during(episode.chat().say("hi"))
        return Score(reply == "ok", metrics={"charged": 600 - episode.context.account.clock.left()})
    """
    ws.eval(ws.taskset(STOPPED_CLOCK + playing(body)), "--env.agent.timeout.rollout", 600)
    [episode], [turn] = ws.episodes(), ws.records("turn")
    assert (episode["stop"], episode["reward"]) == ("done", 1)
    assert 0.09 < episode["metrics"]["charged"] < turn["at"] - failed_at[-1] + 0.01


@pytest.mark.slow
def test_a_slow_opponent_does_not_use_up_the_policys_time(ws):
    ws.model.script = lambda request: after(0.5, "ok")
    body = """
        await an_hour_passes_during(episode.chat("rival").say("think"))
        return episode.context.account.clock.left()
    """
    ws.taskset(STOPPED_CLOCK + playing(body, header='seats = {"agent": "policy", "rival": "opponent"}'))
    ws.eval("own.py", "--env.agent.timeout.rollout", 0.25)
    assert ws.source()["reward"]["mean"] == pytest.approx(0.25)


@pytest.mark.slow
def test_a_try_that_follows_a_failure_has_all_the_time_that_was_left(ws):
    not_before = [time.time()]  # for each try, a time before its start

    async def script(request):
        if request.first != "hi":
            return "an answer to a probe"
        if len(not_before) > 1:
            await never()
        answer = await after(0.4, failure(500, "try again"))
        not_before.append(time.time())
        return answer

    ws.model.script = script
    ws.eval(ws.taskset(STOPPED_CLOCK + playing('await episode.chat().say("hi")')), "--env.agent.timeout.rollout", 1)
    [episode] = ws.episodes()
    assert episode["stop"] == "timeout"
    assert episode["at"] - not_before[-1] > 0.98

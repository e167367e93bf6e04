"""An episode whose env-server is lost, against a stand-in for the servers."""

import asyncio
from types import SimpleNamespace

from evalstream.config.eval import Budget
from evalstream.wire import messages as wire
from orchestrator.client.faults import Fault
from orchestrator.episodes.crashes import CrashCount
from orchestrator.episodes.model_call import LiveCall
from orchestrator.episodes.runner import EpisodeRunner
from orchestrator.scheduling.stop import StopController


def test_a_fatal_fault_stops_the_run_while_the_episode_waits_for_its_env_server():
    async def refused():
        raise Fault("fatal", "the key was revoked")

    async def main():
        stop, servers = StopController(Budget(), None), SimpleNamespace(is_up=False, up=asyncio.Event())
        source, recorder = SimpleNamespace(name="own", servers=servers), SimpleNamespace(replay_cache=lambda *_: None)
        context = SimpleNamespace(source=source, recorder=recorder, stop=stop, step=0, weights="", redo_errors=False)
        runner = EpisodeRunner(context, SimpleNamespace(key="t", digest="d"), 0, [])
        call = runner.live_calls["key"] = object.__new__(LiveCall)  # one that the lost dispatch had started
        call.request, call.task = SimpleNamespace(key="key"), asyncio.create_task(refused())
        call.task.add_done_callback(lambda _: runner._receive(call))
        await asyncio.wait_for(runner.run(), 60)
        return stop.reason

    assert asyncio.run(main()) == ("provider", "the key was revoked")


def test_a_retry_after_another_error_may_crash_alone_as_often_as_a_first_try():
    crashes, lost = CrashCount(), wire.Lost(1, "was killed", "this")
    assert [crashes.add(lost), crashes.add(lost)] == [False, False]
    crashes.note_retry()
    assert [crashes.add(lost), crashes.add(lost)] == [False, True]

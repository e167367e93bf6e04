import asyncio
from types import SimpleNamespace

import pytest

from evalstream.config.eval import Budget
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.stop import StopController


@pytest.mark.parametrize("error", [StreamError("the disk is full"), KeyError("a bug")])
def test_an_error_while_filling_a_raised_cap_stops_the_run_and_is_reported(error):
    async def main():
        has_room, stop = asyncio.Event(), StopController(Budget(), None)
        outer = asyncio.current_task()

        def allows(source):
            if asyncio.current_task() is not outer:
                raise error
            has_room.set()
            return False

        servers = SimpleNamespace(retry_if_failed=lambda: None, is_up=True, failure=None)
        context = SimpleNamespace(source=SimpleNamespace(name="own", servers=servers))
        async with asyncio.timeout(60):
            await Dispatcher([(context, None)], SimpleNamespace(has_room=has_room, allows=allows), stop).run()
        return stop.reason

    reason = asyncio.run(main())
    assert reason.cause == "internal" and error.args[0] in reason.text

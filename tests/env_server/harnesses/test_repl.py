import asyncio
from types import SimpleNamespace

import pytest

from env_server.harnesses import repl
from evalstream.sandbox import Completed, SandboxError


def run_out_of_time(monkeypatch, ran, suspended):
    """Execute code with 10 s to run, whose kernel reports a timeout after these seconds of each kind."""
    clock = SimpleNamespace(ran=0, wall=0)

    async def run(command, **options):
        if " ask " not in command:
            return Completed(0, "1", "", False)
        clock.ran, clock.wall = ran, ran + suspended
        return Completed(0, "", '{"ending": "timeout"}', False)

    monkeypatch.setattr(repl, "running_time", SimpleNamespace(now=lambda: clock.ran))
    monkeypatch.setattr(repl, "time", SimpleNamespace(monotonic=lambda: clock.wall))
    return asyncio.run(repl.Repl(SimpleNamespace(run=run), "", None).execute("work()", 10, 100))


@pytest.mark.parametrize(("ran", "suspended"), [(10, 0), (10, 60), (2, 0)])  # the last set an alarm of its own
def test_code_that_had_its_time_has_timed_out(monkeypatch, ran, suspended):
    assert run_out_of_time(monkeypatch, ran, suspended).timed_out


def test_code_whose_time_went_by_in_a_suspension_is_an_error(monkeypatch):
    with pytest.raises(SandboxError, match="suspended"):
        run_out_of_time(monkeypatch, 2, 60)

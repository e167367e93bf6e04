"""The names in `retries.include`."""

import json

import pytest

from rig.tasksets import playing

FLAKY = "class FlakyError(EpisodeError):\n    pass\n" + playing("raise FlakyError('down')")


def retrying(ws, *names):
    flags = "--env.agent.retries.max_retries", 1, "--env.agent.retries.include", json.dumps(names)
    return ws.eval(ws.taskset(FLAKY), *flags, status=1).err


def test_a_name_that_can_match_nothing_gets_a_warning(ws):
    said = retrying(ws, "ProviderError", "TimeoutError", "FlakeyError")
    assert "'FlakeyError', which is not the type of any error left; did you mean 'FlakyError'?" in said
    assert "'ProviderError'" not in said
    assert "'TimeoutError', but an exception that is no EpisodeError has the type 'TasksetError'" in said
    assert len(ws.records("episode")) == 1


@pytest.mark.slow
def test_a_tasksets_own_error_type_is_retried_without_a_warning(ws):
    assert "retries.include" not in retrying(ws, "ProviderError", "FlakyError", "QuotaError")
    assert len(ws.records("episode")) == 2

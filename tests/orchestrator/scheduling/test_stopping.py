"""Signals, budgets and dead endpoints stop a run resumably, and never make a score of it."""

import contextlib
import resource
import signal
import socket
import threading

import psutil
import pytest

from rig.model import after, completion, failure, never
from rig.tasksets import DIALOGUE, QUIZ, playing
from rig.workspace import wait_until


async def once_set(event, answer):
    while not event.is_set():
        await after(0.02, None)
    return answer


def test_a_first_sigint_admits_nothing_new_and_records_the_calls_in_flight(ws):
    released = threading.Event()
    ws.model.script = lambda request: once_set(released, "ok")
    running = ws.start(ws.taskset(QUIZ), "-c", 2)
    wait_until(lambda: ws.model.in_flight == 2)
    running.signal(signal.SIGINT)
    wait_until(lambda: "SIGINT" in running.err)
    released.set()
    finished = running.wait(130)
    assert len(ws.model.requests) == 2
    assert (ws.summary()["status"], ws.source()["scored"], ws.source()["owed"]) == ("incomplete", 2, 2)
    assert "INCOMPLETE" in finished.out
    assert finished.err.splitlines()[-1] == "evalstream eval --resume outputs/run"


@pytest.mark.parametrize("signals", ["SIGINT SIGINT", "SIGKILL"])
def test_no_descendant_outlives_the_launcher_even_one_that_left_its_session(ws, signals):
    body = """
        subprocess.Popen(["sh", "-c", "sleep 600 &"], start_new_session=True)
        subprocess.run(["sleep", "600"])
    """
    running = ws.start(ws.taskset(playing(body)))

    def sleepers():
        with contextlib.suppress(psutil.Error):
            return sum(process.name() == "sleep" for process in ws.survivors())

    wait_until(lambda: sleepers() == 2)
    for name in signals.split():
        running.signal(signal.Signals[name])
        wait_until(lambda name=name: name == "SIGKILL" or name in running.err)
    running.wait()
    wait_until(lambda: not ws.survivors())


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "Incorrect API key"), (404, "The model does not exist"), (429, "insufficient_quota")],
)
def test_a_fault_that_no_retry_mends_stops_the_run_without_a_score(ws, status, message):
    ws.model.script = lambda request: failure(status, message)
    finished = ws.eval(ws.taskset(QUIZ), "--env.taskset.size", 1000, "-c", 8, "--max_error_rate", 1, status=1)
    assert message in finished.err
    assert len(ws.model.requests) <= 8
    assert ws.source()["reward"]["mean"] is None
    assert "0.000" not in finished.out


def test_a_refused_key_is_named_even_before_the_model_is_known(ws):
    ws.model.routes["/v1/models"] = lambda raw: failure(401, "Unauthorized")
    assert "HTTP 401" in ws.eval(ws.taskset(QUIZ), status=1).err


@pytest.mark.slow
def test_nothing_listening_is_named_and_leaves_a_command_to_resume(ws):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        finished = ws.eval(ws.taskset(QUIZ), "-m", "m", "--client.base_url", url, status=1)
    assert f"no model server is ready at {url}" in finished.err
    assert "0.000" not in finished.out
    ws.command(*finished.err.splitlines()[-1].split()[1:], "--client.base_url", ws.model.url, "-m", "scripted")


def test_one_bad_request_is_one_error_and_max_error_rate_sets_the_exit_status(ws):
    ws.model.script = lambda request: failure(400, "filtered") if request.last == "q7" else "ok"
    flags = ws.taskset(QUIZ), "--env.taskset.size", 100, "--resume"
    assert "filtered" in ws.eval(*flags, status=1).err
    assert "--resume" in ws.eval(*flags, "--max_error_rate", 0.01).err.splitlines()[-1]
    assert (ws.summary()["status"], ws.source()["scored"], ws.source()["errors"]) == ("incomplete", 99, 1)
    assert len(ws.model.requests) == 101
    assert [{"role": "user", "content": "q7"}] in [record["messages"] for record in ws.records("pending")]


@pytest.mark.slow
def test_token_and_cost_budgets_add_up_over_attempts(ws):
    flags = ws.taskset(DIALOGUE), "-c", 1, "--resume", "--client.prices", '{"input": 1e5, "output": 0}'
    assert "budget.max_tokens" in ws.eval(*flags, "--budget.max_tokens", 90, status=1).err
    assert len(ws.model.requests) == 6
    assert "budget.max_cost" in ws.eval(*flags, "--budget.max_cost", 8, status=1).err
    assert len(ws.model.requests) == 8
    ws.eval(*flags, "--budget.max_cost", 12)
    usage = ws.source()["usage"]
    assert (usage["calls"], usage["prompt_tokens"], usage["cost"], ws.source()["errors"]) == (12, 120, 12, 0)


def test_a_budget_that_cannot_be_measured_stops_the_run_and_unknown_tokens_are_not_zero(ws):
    ws.model.script = lambda request: completion("ok", usage=None)
    finished = ws.eval(ws.taskset(QUIZ), "-c", 1, "--budget.max_cost", 5, status=1)
    assert "set client.prices" in finished.err
    assert "tokens unknown" in finished.out
    assert (len(ws.model.requests), ws.source()["usage"]["completion_tokens"]) == (1, None)


def test_a_time_budget_stops_the_run(ws):
    ws.model.script = lambda request: after(0.3, "ok")
    flags = ws.taskset(QUIZ), "--env.taskset.size", 1000, "-c", 1
    assert "budget.max_seconds" in ws.eval(*flags, "--budget.max_seconds", 0.5, status=1).err
    assert len(ws.model.requests) == ws.source()["scored"] < 4


@pytest.mark.slow
def test_queueing_never_counts_towards_a_timeout_and_timed_out_calls_are_counted(ws):
    ws.model.script = lambda request: never() if request.number == 0 else after(0.15, "ok")
    flags = "--env.taskset.size", 90, "-c", 2, "--client.timeout", 6, "--env.agent.timeout.rollout", 7
    assert "favours short answers" in ws.eval(ws.taskset(QUIZ), *flags).out
    assert (ws.source()["reward"]["mean"], ws.source()["usage"]["timed_out_calls"]) == (1, 1)
    assert ws.model.most_in_flight <= 3  # the abandoned call may linger for a moment


@pytest.mark.parametrize("hard", [256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]], ids=["lowered", "raised"])
@pytest.mark.slow
def test_a_low_file_limit_is_raised_or_concurrency_is_lowered(ws, hard):
    ws.model.script = lambda request: after(0.5, "ok")
    finished = ws.eval(
        *(ws.taskset(QUIZ), "--env.taskset.size", 512, "-c", 512, "--client.max_retries", 0),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard)),
    )
    assert ("Lowering concurrency" in finished.err) == (hard == 256)
    assert ws.source()["scored"] == 512

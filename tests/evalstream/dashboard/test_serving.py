"""The command, the server's guards, and the dashboard that a run starts."""

import contextlib
import http.client
import os
import pty
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from evalstream.dashboard.background import run_link
from evalstream.dashboard.idle import IdleTimer
from evalstream.errors import ConfigError
from evalstream.system.json_values import loads
from launcher.commands.dashboard import main
from launcher.console.dashboard_link import show_dashboard_link
from rig.streams import Stream
from rig.tasksets import QUIZ
from rig.workspace import wait_until


def fetch(url, path, method="GET", **headers):
    """Sends the path exactly as it is written."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def serving(directory):
    """The background dashboards of a directory of this test's."""
    wanted = {"evalstream.dashboard.background", str(directory.resolve())}
    return [process for process in psutil.process_iter(["cmdline"]) if wanted <= set(process.info["cmdline"] or ())]


@pytest.fixture
def outputs(ws, monkeypatch):
    ws.env["XDG_CACHE_HOME"] = str(ws.path / ".cache")
    monkeypatch.setenv("XDG_CACHE_HOME", ws.env["XDG_CACHE_HOME"])
    yield ws.path / "outputs"
    for process in serving(ws.path / "outputs"):
        process.kill()


def test_the_server_only_reads_only_runs_and_only_for_its_own_name(ws, outputs, dashboard):
    stream = Stream(outputs / "run")
    ws.write("secret.txt", "hunter2")
    ws.write("outputs/run/logs/attempt_1/eval.log", "a line")
    (stream.folder.logs(1) / "linked.log").symlink_to(ws.path / "secret.txt")
    (stream.folder.path / "configs").symlink_to(ws.path)
    Stream(ws.path / "elsewhere")
    before = {path: path.lstat().st_mtime_ns for path in (outputs, stream.folder.path, *stream.folder.path.iterdir())}
    url = dashboard()

    status, headers, _ = fetch(url, "/run/run/episodes")
    assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    hosts = {"localhost:9999": 200, "[::1]": 200, "rebound.invalid": 403, "127.0.0.1.rebound.invalid:80": 403, "": 403}
    assert {host: fetch(url, "/api/runs", Host=host)[0] for host in hosts} == hosts
    assert {fetch(url, "/api/runs", method)[0] for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {405}

    logs = "/api/files?run=run&kind=logs"
    status, headers, body = fetch(url, logs)
    assert loads(body)["files"] == ["attempt_1/eval.log"]
    assert fetch(url, logs, If_None_Match=headers["ETag"])[::2] == (304, b"")
    for path in (
        "/static/../server.py",
        "/static/%2e%2e%2fserver.py",
        f"/static/{ws.path}/secret.txt",
        f"{logs}&file=../../../secret.txt",
        f"{logs}&file={ws.path}/secret.txt",
        f"{logs}&file=attempt_1/linked.log",
        "/api/files?run=run&kind=configs&file=secret.txt",
        "/api/overview?run=../elsewhere",
        f"/api/overview?run={ws.path}/elsewhere",
        "/api/overview?run=%00",
    ):
        assert fetch(url, path)[0] == 404, path
    assert fetch(url, "/api/files?run=run&kind=../..&file=secret.txt")[0] == 400
    assert before == {path: path.lstat().st_mtime_ns for path in before}


def test_bad_arguments_are_named(tmp_path):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in (
            ([str(tmp_path / "nowhere")], "nowhere does not exist"),
            ([str(tmp_path / "file")], "file is not a folder"),
            (["--prot", "1"], "did you mean '--port'"),
            (["--port", "70000"], "from 0 to 65535"),
            (["--idle", "nan"], "seconds above 0"),
            (["--port", str(taken.getsockname()[1])], "it is in use"),
        ):
            with pytest.raises(ConfigError, match=message):
                main(arguments)


def test_a_run_links_to_the_dashboard_that_the_user_started(ws, outputs, dashboard):
    Stream(outputs / "a run")
    (ws.path / "first").mkdir()
    url = dashboard("first", "outputs")
    assert run_link(outputs / "a run") == f"{url}run/a%20run~2"
    assert fetch(url, "/api/overview?run=a%20run~2")[0] == 200
    assert not serving(outputs)


@pytest.mark.slow
def test_an_eval_on_a_terminal_leaves_one_dashboard_that_holds_no_key(ws, outputs):
    def on_terminal(*flags):
        command = [sys.executable, "-P", "-m", "launcher", "eval", ws.taskset(QUIZ), "--client.base_url", ws.model.url]
        environment = ws.env | {"OPENAI_API_KEY": "sk-hunter2", "ODDLY_NAMED": "hunter2"}
        ours, theirs = pty.openpty()
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        with subprocess.Popen([*command, *flags], cwd=ws.path, env=environment, **ends) as process:
            os.close(theirs)
            shown = b""
            with contextlib.suppress(OSError):  # which is how Linux says that no process holds the terminal now
                while piece := os.read(ours, 4096):
                    shown += piece
        os.close(ours)
        assert process.returncode == 0, shown
        return re.findall(r"Dashboard: (\S+)", shown.decode())

    assert on_terminal("--no-dashboard") == [] and not serving(outputs)
    [link] = on_terminal("--run.name", "first")
    assert link.endswith("/run/first") and fetch(link, "/run/first")[0] == 200
    assert loads(fetch(link, "/api/overview?run=first")[2])["run"]["status"] == "complete"
    assert run_link(outputs / "second") == link.replace("first", "second")
    [process] = serving(outputs)
    assert "hunter2" not in str(process.environ()) + str(process.cmdline())


@pytest.mark.parametrize("visited", [False, True])
def test_a_background_dashboard_ends_when_idle_and_the_next_run_starts_another(outputs, visited):
    stream = Stream(outputs / "run")
    with stream.running():
        link = run_link(stream.folder.path, idle_seconds=0.3)
        assert serving(outputs)
        if visited:
            assert fetch(link, "/api/runs")[0] == 200
    wait_until(lambda: not serving(outputs))
    wait_until(lambda: run_link(stream.folder.path) and serving(outputs))


def test_a_live_run_or_a_request_keeps_a_dashboard_from_being_idle(tmp_path, monkeypatch):
    now = 0
    monkeypatch.setattr("evalstream.dashboard.idle.monotonic", lambda: now)
    stream, timer = Stream(tmp_path / "run"), IdleTimer([tmp_path], 60)
    now = 100
    with stream.running():
        assert not timer.is_up()
    now = 150
    timer.touch()
    now = 200
    assert not timer.is_up()
    now = 211
    assert timer.is_up()


def test_off_a_terminal_nothing_starts_and_on_one_a_failure_only_warns(ws, outputs, capsys, monkeypatch):
    folder = Stream(outputs / "run").folder
    show_dashboard_link(folder)
    assert capsys.readouterr().err == "" and not serving(outputs)
    ws.write(".cache", "a file, where a folder is needed")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    show_dashboard_link(folder)
    assert "warning: could not start the dashboard" in capsys.readouterr().err

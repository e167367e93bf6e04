"""The stream under crashes, damage and a full disk, and the lock that keeps it to one writer."""

import asyncio
import json
import os
import resource
import shutil
import threading
import time

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from evalstream.errors import ConfigError
from evalstream.store import lock
from evalstream.store.records import End
from evalstream.store.stream import StreamReader
from orchestrator.recording.writer import StreamError, StreamWriter, repair_last_line
from rig.model import ScriptedModel
from rig.tasksets import DIALOGUE
from rig.workspace import Workspace, wait_until


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A workspace with a complete run, and that run's stream."""
    model = ScriptedModel(lambda request: "ok" if hash(request.last) % 3 else "né")
    ws = Workspace(tmp_path_factory.mktemp("finished"), model)
    ws.eval(ws.taskset(DIALOGUE), "-r", 2, "-c", 3)
    yield ws, (ws.folder() / "traces.jsonl").read_bytes()
    ws.close()
    model.close()


def resume_from(ws, stream):
    """Resume a copy of the run that has this stream, and return what it printed."""
    shutil.rmtree(ws.folder("copy"), ignore_errors=True)
    shutil.copytree(ws.folder(), ws.folder("copy"))
    (ws.folder("copy") / "traces.jsonl").write_bytes(stream)
    ws.model.requests.clear()
    printed = ws.command("eval", "--resume", "outputs/copy").err
    assert ws.source("copy")["reward"] == ws.source()["reward"]
    assert ws.source("copy")["scored"] == 6
    return printed


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@given(share=st.floats(0.02, 1), nuls=st.sampled_from([0, 4096]), before_newline=st.booleans())
@example(share=0.5, nuls=0, before_newline=True)
@pytest.mark.slow
def test_a_stream_cut_at_any_byte_resumes_to_the_same_result(finished, share, nuls, before_newline):
    ws, stream = finished
    cut = int(share * (len(stream) - 1))
    cut = stream.index(b"\n", cut) if before_newline else cut
    resume_from(ws, stream[:cut] + bytes(nuls))
    whole = stream[: stream.rfind(b"\n", 0, cut + 1) + 1]
    assert (ws.folder("copy") / "traces.jsonl").read_bytes().startswith(whole)
    assert len(ws.model.requests) == 24 - whole.count(b'"kind":"turn"')
    assert len(ws.records("episode", "copy")) == 6


def test_at_every_byte_only_the_torn_part_is_removed(finished, tmp_path):
    stream, path = finished[1][:1500], tmp_path / "traces.jsonl"
    for cut in range(len(stream) - 1):
        path.write_bytes(stream[:cut] + bytes(cut % 3))
        repair_last_line(path)
        assert path.read_bytes() == stream[: stream.rfind(b"\n", 0, cut + 1) + 1]


def test_a_damaged_line_is_reported_and_every_other_record_counts(finished):
    ws, stream = finished
    lines = stream.split(b"\n")
    first = next(index for index, line in enumerate(lines) if b'"kind":"episode"' in line)
    lines[first] = lines[first][:40] + b"\xff"
    lines[3] = bytes(100) + lines[3]
    lines.insert(-1, b'{"kind":"from a later release"}')
    assert f"damaged line {first + 1} " in resume_from(ws, b"\xef\xbb\xbf" + b"\r\n".join(lines))
    assert not ws.model.requests


def test_damage_to_the_attempt_record_lets_no_change_slip_through(finished):
    ws, stream = finished
    shutil.copytree(ws.folder(), ws.folder("damaged"))
    (ws.folder("damaged") / "traces.jsonl").write_bytes(b"x" + stream[1:])
    assert "seed was 0" in ws.command("eval", "--resume", "outputs/damaged", "--seed", 1, status=2).err


def test_a_stream_of_a_later_format_is_refused(tmp_path):
    (path := tmp_path / "traces.jsonl").write_text('{"kind":"attempt","at":0,"version":99,"attempt":1,"identity":{}}\n')
    with pytest.raises(ConfigError, match="upgrade evalstream"):
        list(StreamReader(path).read())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's file size")
@pytest.mark.slow
def test_a_full_disk_stops_the_calls_and_a_resume_completes(ws):
    def script(request):
        resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        return "ok"

    ws.model.script = script
    flags = ws.taskset(DIALOGUE), "--env.taskset.size", 50, "-c", 2
    running = ws.start(*flags, env={"PYTHONDONTWRITEBYTECODE": "1"})
    full = running.wait(1)
    ws.model.script = lambda request: "ok"
    assert "Stopped: cannot write to" in full.err
    assert "Traceback" not in full.err
    assert len(ws.model.requests) <= len(ws.records("turn")) + 2 < 60
    ws.eval(*flags, "--resume")
    assert (len(ws.records("episode")), len(ws.records("turn"))) == (50, 200)


def test_a_record_is_in_the_os_at_once_and_synced_on_another_thread(tmp_path, monkeypatch):
    path, synced = tmp_path / "traces.jsonl", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((threading.current_thread(), os.fstat(fd).st_ino)))
    writer = StreamWriter(path, lambda: True)
    writer.append(End(1.0))
    assert path.read_bytes() == b'{"kind":"end","at":1.0}\n'
    wait_until(lambda: path.stat().st_ino in [inode for _, inode in synced])
    assert threading.current_thread() not in [thread for thread, _ in synced]
    writer.close()


@pytest.fixture
def quick_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 1.0)
    return tmp_path / "run.lock"


def beat_from_another_host(path):
    path.write_text(json.dumps({"host": "node-7", "pid": 1, "token": "theirs", "heartbeat": time.time()}))


def test_a_lost_nodes_lock_expires(quick_lock):
    beat_from_another_host(quick_lock)
    mine, told = lock.RunLock(quick_lock), []
    asyncio.run(mine.acquire(told.append))
    assert "node-7" in told[0]
    assert lock.is_held(quick_lock)
    mine.release()
    assert not lock.is_held(quick_lock)


def test_another_hosts_live_lock_is_refused(quick_lock):
    beat_from_another_host(quick_lock)
    with pytest.raises(ConfigError, match="pid 1 on node-7"):
        asyncio.run(lock.RunLock(quick_lock).acquire(lambda message: beat_from_another_host(quick_lock)))


def test_a_holder_that_was_replaced_writes_no_more(quick_lock, tmp_path):
    mine = lock.RunLock(quick_lock)
    asyncio.run(mine.acquire())
    writer = StreamWriter(tmp_path / "traces.jsonl", mine.is_mine)
    quick_lock.unlink()
    beat_from_another_host(quick_lock)
    wait_until(lambda: not mine.is_mine())
    with pytest.raises(StreamError, match="taken over"):
        writer.append(End(1.0))
    writer.close()
    mine.release()
    assert lock.read_holder(quick_lock).host == "node-7"

import os
import shutil
import time

import pytest

from evalstream.messages import Usage
from evalstream.store.records import End, EpisodeTiming, Outcome
from orchestrator.recording.writer import StreamError, StreamWriter
from rig.tasksets import QUIZ
from rig.workspace import wait_until


def replace_by_a_copy(path):
    os.replace(shutil.copy(path, f"{path}.copy"), path)


MISHAPS = [replace_by_a_copy, os.unlink, lambda path: os.truncate(path, 0)]


@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_writer_notices_by_itself_that_its_file_is_lost(tmp_path, mishap):
    def refusal():
        try:
            writer.append(End(0))
        except StreamError as error:
            return str(error)

    writer = StreamWriter(tmp_path / "traces.jsonl", lambda: True)
    assert refusal() is None
    mishap(writer.path)
    assert "during the run" in wait_until(refusal)
    writer.close()


@pytest.mark.parametrize("mishap", MISHAPS)
def test_no_score_goes_into_a_lost_file_however_soon_it_follows_the_last(tmp_path, monkeypatch, mishap):
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0)
    ending = "scored", 1.0, True, "done", {}, Usage(), EpisodeTiming(0.0, 0.0), None, "digest", []
    writer = StreamWriter(tmp_path / "traces.jsonl", lambda: True)
    writer.append(Outcome(1.0, "quiz", None, "first", 0, *ending))
    mishap(writer.path)
    with pytest.raises(StreamError, match="during the run"):
        writer.append(Outcome(1.0, "quiz", None, "second", 0, *ending))
    writer.close()


def test_a_run_whose_stream_is_replaced_stops_with_an_error_and_resumes_from_the_copy(ws):
    def script(request):
        if request.number == 3:  # the last call, so that the run would be over a moment later
            replace_by_a_copy(ws.folder() / "traces.jsonl")
        return "ok"

    ws.model.script = script
    assert "replaced" in ws.eval(ws.taskset(QUIZ), "-c1", status=1).err
    assert (ws.summary()["status"], ws.source()["scored"], len(ws.episodes())) == ("incomplete", 3, 3)
    ws.eval("own.py", "--resume")
    assert len(ws.episodes()) == 4

import base64
import hashlib
import json
import random

import pytest
from msgspec import Raw

from evalstream import open_run
from evalstream.results.episode_result import is_damaged
from evalstream.store import records
from evalstream.store.stream import read_at
from evalstream.system.json_values import dumps
from orchestrator.recording.writer import StreamWriter
from orchestrator.replay.cache import ReplayCache

IMAGE = b"\x89PNG" + random.Random(0).randbytes(3001)
NAME = f"{hashlib.sha256(IMAGE).hexdigest()}.png"
URL = f"data:image/png;base64,{base64.b64encode(IMAGE).decode()}"

LOOKS = """
import evalstream, pathlib

class Looks(evalstream.Taskset):
    version = 1

    def tasks(self):
        yield {"image": pathlib.Path("url").read_text()}

    async def run(self, task, episode):
        again = await episode.once(lambda: f"![a]({task['image']})")
        image = {"type": "image_url", "image_url": {"url": task["image"]}}
        await episode.chat().say([image, {"type": "text", "text": again}])
        return 1
"""


def written(folder, value):
    """A result record, and what is read back after it is written."""
    record = records.Result(0, "s", None, "t", 0, "once:x", Raw(dumps(value)))
    writer = StreamWriter(path := folder / "traces.jsonl", lambda: True)
    offset = writer.append(record)
    writer.close()
    return record, lambda: next(read_at(path, [offset]))


@pytest.mark.parametrize(
    ("value", "files"),
    [
        ([URL, f'see {URL}, or "{URL}"', json.dumps({"url": URL})], [NAME]),
        (URL.replace("png", "svg+xml", 1), [NAME.replace("png", "svg")]),
        (URL.rstrip("="), []),
        (URL[:-3] + "B==", []),  # its last bits are not zero, so no image encodes to it
        (["x" * 2000, "data:image/png;base64,AAAA", f"data:image/png;file,images/{NAME}"], []),
    ],
)
def test_a_record_reads_back_byte_for_byte(tmp_path, value, files):
    record, read = written(tmp_path, value)
    assert read() == record
    assert {path.name: path.read_bytes() for path in tmp_path.glob("images/*")} == dict.fromkeys(files, IMAGE)
    assert ((tmp_path / "traces.jsonl").stat().st_size < 1000) == bool(files)


def test_an_image_that_cannot_be_saved_stays_in_its_record(tmp_path):
    (tmp_path / "images").touch()
    record, read = written(tmp_path, URL)
    assert read() == record


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(IMAGE[:-1])])
def test_a_lost_image_is_named_and_not_replayed_and_is_saved_again(tmp_path, caplog, harm):
    record, read = written(tmp_path, URL)
    harm(tmp_path / "images" / NAME)
    (cache := ReplayCache("d", None)).feed(lost := read())
    assert (lost.images, cache.results) == ((NAME,), {}) and NAME in caplog.text
    written(tmp_path, URL)
    assert read() == record


def test_a_run_stores_an_image_once_and_its_readers_and_its_rescore_get_it_back(ws):
    ws.write("url", URL)
    ws.taskset(LOOKS)
    ws.eval("own.py", "-r", 2, name="first")
    ws.command("rescore", ws.folder("first"), "--run.name", "second")
    assert len(ws.model.requests) == 2
    for folder in (ws.folder("first"), ws.folder("second")):
        assert b"base64" not in (folder / "traces.jsonl").read_bytes()
        assert [path.name for path in folder.glob("images/*")] == [NAME]
        for episode in (first := next(iter(open_run(folder).episodes())), *open_run(folder).episodes()):
            image, text = episode.messages[0]["content"]
            assert (image["image_url"]["url"], text["text"], episode.data) == (URL, f"![a]({URL})", {"image": URL})
    (folder / "images" / NAME).unlink()
    episode = open_run(folder).episode(first.id)
    assert is_damaged(episode) and episode.reward == 1 and episode.messages[1] == first.messages[1]

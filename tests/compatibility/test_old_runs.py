"""Run folders of every format version still open, and resume without repeating a call.

A failure here means that users' runs would break. Mend the code, or add a migration; never the folder.
"""

import base64
import shutil
from pathlib import Path

import evalstream
from evalstream.store.records import FORMAT_VERSION

HERE = Path(__file__).parent


def test_the_present_format_has_its_folder():
    assert (HERE / f"v{FORMAT_VERSION}" / "run" / "traces.jsonl").is_file()


def test_version_1_opens():
    run = evalstream.open_run(HERE / "v1" / "run")
    found = {
        name: (source["scored"], source["errors"], source["owed"]) for name, source in run.summary["sources"].items()
    }
    assert found == {"errands": (1, 1, 2), "dataset": (2, 0, 0), "arithmetic": (2, 0, 0), "lifelong": (2, 0, 1)}
    [done] = [episode for episode in run.episodes("errands") if episode.status == "scored"]
    assert [message["role"] for message in done.messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]


def test_version_1_resumes_from_the_middle_of_its_episodes(ws):
    shutil.copytree(HERE / "v1", ws.path, dirs_exist_ok=True)
    shutil.move(ws.path / "run", ws.folder())
    ws.model.script = lambda request: "yes"
    ws.eval("@", "eval.toml", "--resume", "outputs/run")
    asked = sorted(request.last[:12] for request in ws.model.requests)
    assert asked[:4] == ["Grade stamps", "Is it done?", "Thank you.", "Thank you."]
    assert [prompt[:7] for prompt in asked[4:]] == ["What is"]
    sources = ws.summary()["sources"]
    assert {name: (source["scored"], source["diverged"]) for name, source in sources.items()} == {
        "errands": (3, 0),
        "dataset": (2, 0),
        "arithmetic": (2, 0),
        "lifelong": (3, 0),
    }
    assert [sources[name]["reward"]["mean"] for name in ("errands", "dataset", "arithmetic")] == [1, 0.5, 1]


def test_version_2_opens_with_its_images_and_its_early_stop():
    run = evalstream.open_run(HERE / "v2" / "run")
    found = {name: (source["scored"], source["owed"]) for name, source in run.summary["sources"].items()}
    assert found == {"charts": (1, 1), "arithmetic": (8, 0)}
    [done] = [episode for episode in run.episodes("charts") if episode.status == "scored"]
    chart = "data:image/png;base64," + base64.b64encode(bytes(900)).decode()
    assert done.messages[0]["content"][1]["image_url"]["url"] == done.data["chart"] == chart


def test_version_2_resumes_from_the_middle_of_its_episodes(ws):
    shutil.copytree(HERE / "v2", ws.path, dirs_exist_ok=True)
    shutil.move(ws.path / "run", ws.folder())
    ws.model.script = lambda request: "yes"
    ws.eval("@", "eval.toml", "--resume", "outputs/run")
    [request] = ws.model.requests
    snapshot = base64.b64decode(request.last[1]["image_url"]["url"].partition(",")[2])
    assert request.turn == 1 and snapshot in [file.read_bytes() for file in (HERE / "v2/run/images").iterdir()]
    sources = ws.summary()["sources"]
    assert (sources["charts"]["scored"], sources["charts"]["diverged"], sources["arithmetic"]["scored"]) == (2, 0, 8)

import hashlib
import json
from importlib.util import find_spec

import pytest
from aiohttp import web

from evalstream import ConfigError
from evalstream.data import download
from evalstream.tasksets.benchmarks.gsm8k import GSM8K
from rig.workspace import ROOT

PROBLEMS = b"".join(
    json.dumps({"question": f"{n} thousand?", "answer": f"It is {n}*1000 = <<{n}*1000>>.\n#### {n},000"}).encode()
    + b"\n"
    for n in (1, 2)
)
CHECKSUM = hashlib.sha256(PROBLEMS).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda: [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_file_is_fetched_once_and_again_only_if_its_copy_is_damaged(model, cache):
    statuses = [503, 200, 200]
    model.routes["/v1/old"] = lambda raw: web.Response(status=302, headers={"Location": "/v1/new"})
    model.routes["/v1/new"] = lambda raw: web.Response(status=statuses.pop(0), body=PROBLEMS)
    path = download(f"{model.url}/old", CHECKSUM)
    assert download(f"{model.url}/old", CHECKSUM) == path and statuses == [200]
    path.write_bytes(PROBLEMS[:-9])
    assert download(f"{model.url}/old", CHECKSUM).read_bytes() == PROBLEMS
    assert cache() == [path]


def test_gsm8k_keeps_nothing_that_is_not_the_published_file(model, cache):
    model.routes["/v1/test.jsonl"] = lambda raw: web.Response(body=PROBLEMS)
    with pytest.raises(ConfigError, match=f"(?s)checksum {CHECKSUM}, not 3730d312.*env.taskset.path"):
        list(GSM8K(url=model.url).tasks())
    with pytest.raises(ConfigError, match=r"train\.jsonl: the server answered 404"):
        list(GSM8K(url=model.url, split="train").tasks())
    assert cache() == []


@pytest.mark.slow
def test_gsm8k_plays_a_downloaded_split_and_resumes_from_a_local_copy(ws):
    ws.model.routes["/v1/train.jsonl"] = lambda raw: web.Response(body=PROBLEMS)
    ws.model.script = lambda request: "Answer: $1,000"
    name = ws.taskset(f"""
        from evalstream.tasksets.benchmarks import gsm8k

        class Small(gsm8k.GSM8K):
            checksums = {{"train": "{CHECKSUM}"}}
    """)
    env = {"XDG_CACHE_HOME": str(ws.path / "cache")}
    ws.eval(name, "--env.taskset.split", "train", "--env.taskset.url", ws.model.url, "-n", 1, env=env)
    ws.eval(name, "--env.taskset.path", ws.write("copy.jsonl", PROBLEMS.decode()), "-n", 2, "--resume", env=env)
    assert [episode["reward"] for episode in ws.episodes()] == [1, 0]
    assert [request.last.partition("\n")[0] for request in ws.model.requests] == ["1 thousand?", "2 thousand?"]


class Hub(dict):
    """Routes for a scripted server: as much of the Hugging Face hub's API as the `datasets` package uses."""

    commit = "a" * 40

    def __init__(self, files):
        self.files = {name: "\n".join(map(json.dumps, rows)).encode() for name, rows in files.items()}

    def __contains__(self, path):
        return not path.startswith("/v1/")

    def __missing__(self, path):
        return self.respond

    def respond(self, raw):
        owner, name, action, _, *inner = [*raw.path.removeprefix("/api").split("/")[2:], "", "", "", ""]
        files = {
            path.split("/", 2)[2]: data for path, data in self.files.items() if path.startswith(f"{owner}/{name}/")
        }
        file, headers = "/".join(filter(None, inner)), {"X-Repo-Commit": self.commit}
        if not files:
            return web.Response(status=404, headers={"X-Error-Code": "RepoNotFound"})
        if action == "resolve" and file in files:
            return web.Response(body=files[file], headers=headers | {"ETag": hashlib.sha1(files[file]).hexdigest()})
        if file:
            return web.Response(status=404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if action in ("tree", "paths-info"):
            listing = [
                {"type": "file", "path": path, "size": len(data), "oid": "b" * 40} for path, data in files.items()
            ]
            return web.json_response(listing)
        siblings = [{"rfilename": path} for path in files]
        return web.json_response({"id": f"{owner}/{name}", "sha": self.commit, "siblings": siblings})


def hub_environment(ws):
    """The server is the proxy too, since `datasets` also asks a host whose name it derives from the endpoint's."""
    origin = ws.model.url.removesuffix("/v1")
    proxies = {"http_proxy": origin, "https_proxy": origin, "all_proxy": origin, "no_proxy": ""}
    return {
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        **{name: str(ws.path / "hf" / name) for name in ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE")},
        "HF_ENDPOINT": origin,
        "HF_TOKEN": "",
        "HF_HUB_OFFLINE": "0",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
    }


@pytest.mark.skipif(not (find_spec("datasets") and find_spec("math_verify")), reason="needs the extras hub and math")
@pytest.mark.slow
def test_the_aime_config_and_a_data_set_of_ones_own_come_from_the_hub(ws):
    ws.model.routes = Hub(
        {
            "MathArena/aime_2026/train.jsonl": [{"problem": "P1", "answer": 73}, {"problem": "P2", "answer": 5}],
            "me/quiz/train.jsonl": [{"question": "Example", "answer": 1}],
            "me/quiz/test.jsonl": [{"question": "Real", "answer": 73}],
        }
    )
    ws.model.script = lambda request: r"\boxed{073}"
    env = hub_environment(ws)
    aime = ws.start("@", ROOT / "configs/eval/aime2026.toml", name="aime", env=env)
    own = ws.start(
        "dataset",
        "--env.taskset.hub=me/quiz",
        "--env.taskset.few_shot=1",
        "--env.taskset.few_shot_split=train",
        env=env,
    )
    absent = ws.start("math500", name="absent", env=env)

    aime.wait(0)
    assert (ws.source("aime")["scored"], ws.source("aime")["reward"]["mean"]) == (2 * 16, 0.5)
    own.wait(0)
    assert ws.source()["reward"]["mean"] == 1
    assert [request.last for request in ws.model.requests if request.first == "Example"] == ["Real"]
    assert "cannot load HuggingFaceH4/MATH-500 from the Hugging Face hub" in absent.wait(2).err


@pytest.mark.skipif(not find_spec("math_verify"), reason="needs the `math` extra")
def test_math500_is_scored_by_subject_and_level(ws):
    row = {"problem": "Half?", "answer": r"\frac{1}{2}", "subject": "Algebra", "level": 2}
    ws.model.script = lambda request: r"\boxed{0.5}"
    ws.eval("math500", "--env.taskset.path", ws.write("rows.jsonl", json.dumps(row)))
    by_tag = {tag: scores["reward"]["mean"] for tag, scores in ws.source()["tags"].items()}
    assert by_tag == {"subject=Algebra": 1, "level=2": 1}

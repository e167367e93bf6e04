import pytest

from rig.model import failure
from rig.tasksets import playing


@pytest.mark.slow
def test_an_episode_resumes_whose_results_together_are_larger_than_any_message(ws):
    body = """
        def fetch(number):
            with open("fetched", "a") as log:
                log.write(".")
            return "x" * (7 << 20)
        size = sum([len(await episode.once(fetch, number)) for number in range(40 * task["i"])])
        return await episode.chat().say("hi") == "ok" and size == task["i"] * 280 << 20
    """
    ws.model.script = lambda request: failure(400, "not now")
    ws.eval(ws.taskset(playing(body, size=2)), status=1)
    ws.model.script = lambda request: "ok"
    ws.eval("own.py", "--resume")
    assert (ws.source()["scored"], ws.source()["reward"]["mean"]) == (2, 1)
    assert (ws.path / "fetched").read_text() == "." * 40
    (ws.folder() / "traces.jsonl").unlink()  # pytest keeps its last few folders

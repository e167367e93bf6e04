import json

import pytest

from rig.checkpoints import parrot
from rig.tasksets import playing


@pytest.mark.slow
def test_the_embedded_servers_own_metrics_raise_the_cap_and_every_episode_is_scored(ws):
    parrot(ws.path / "parrot", "ok")
    # The episodes take their time, so that the run outlasts a few polls on any machine.
    taskset = ws.taskset(playing("await asyncio.sleep(0.15)\nreturn await episode.chat().say('>') == 'ok'", size=120))
    ws.command(
        *("eval", taskset, "-m", "local/parrot", "--run.name", "run"),
        *("--concurrency.min_inflight", 2, "--concurrency.max_inflight", 8),
        env={"XDG_CACHE_HOME": str(ws.path / "cache")},
    )
    rows = map(json.loads, (ws.folder() / "metrics.jsonl").read_bytes().splitlines())
    changes = [(row["cap"], row["reason"]) for row in rows if row["kind"] == "concurrency"]
    # Without a page that it can read, the controller would have said "probe".
    assert changes == [(2, "start"), (4, "headroom"), (8, "headroom")]
    assert (ws.source()["scored"], ws.source()["reward"]["mean"]) == (120, 1)

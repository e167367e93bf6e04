"""The CPU time that the dashboard's server needs for a large run: python perf/dashboard.py [TASKS ROLLOUTS]."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from msgspec import Raw

from evalstream.messages import Usage
from evalstream.store import records
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan, PlannedSeat, PlannedTask, SourcePlan
from evalstream.system.json_values import digest, dumps
from evalstream.system.processes import python_command

LATE = 100  # episodes that land between two polls
WORDS = "the of a number each total so we have then is per day first next answer add divide left".split()  # noqa: SIM905


def episode(task: PlannedTask, rollout: int, rng: random.Random) -> bytes:
    """One turn, with a prompt of 50 words and a reply of 150 on average."""
    key, at, id = ("math", None, task.key, rollout), round(time.time(), 3), f"{task.key}.{rollout}"
    length, seconds, passed = rng.randrange(20, 280), round(rng.lognormvariate(1, 0.5), 4), rng.random() < 0.6
    prompt = Raw(dumps({"role": "user", "content": " ".join(rng.choices(WORDS, k=50))}))
    reply = Raw(dumps({"message": {"role": "assistant", "content": " ".join(rng.choices(WORDS, k=length))}}))
    usage, timing = Usage(60, length), records.EpisodeTiming(seconds, seconds)
    lines = [
        records.Start(at, *key, task.digest),
        records.Turn(at, *key, id, 0, "agent", None, 0, [prompt], digest(id), 0, reply, usage, seconds),
        records.Outcome(at, *key, "scored", float(passed), passed, "done", {}, usage, timing, None, task.digest, [id]),
    ]
    return b"".join(dumps(line) + b"\n" for line in lines)


def generate(folder: RunFolder, count: int, rollouts: int) -> bytes:
    """Write all but the last few episodes, and return those."""
    rng = random.Random(0)
    tasks = [PlannedTask(digest(number), digest(number)) for number in range(count)]
    seats = {"agent": PlannedSeat("policy", "generated")}
    Plan({"math": SourcePlan("math", rollouts, (0, 1), seats, tasks)}).save(folder.plan)
    played = [episode(task, rollout, rng) for task in tasks for rollout in range(rollouts)]
    folder.traces.write_bytes(b"".join([dumps(records.Attempt(time.time(), 1, 1, {})), b"\n", *played[:-LATE]]))
    return b"".join(played[-LATE:])


def measure(folder: RunFolder, late: bytes) -> None:
    command = [*python_command("launcher"), "dashboard", str(folder.path.parent), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        server, client = psutil.Process(child.pid), httpx.Client(trust_env=False, timeout=120)
        url = child.stdout.readline().split()[-1]

        def ask(label: str, path: str) -> None:
            before = sum(server.cpu_times()[:2])
            while "progress" in client.get(f"{url}api/{path}").raise_for_status().json():
                pass
            print(f"{label:<28}{sum(server.cpu_times()[:2]) - before:6.2f} CPU-seconds")

        try:
            ask("list the runs", "runs")
            ask("open the run", "overview?run=large")
            ask("poll, with nothing new", "overview?run=large")
            ask("first page of episodes", "episodes?run=large")
            ask("sort by tokens", "episodes?run=large&sort=-tokens")
            ask("search every transcript", "episodes?run=large&q=divide+left+total")
            with folder.traces.open("ab") as stream:
                stream.write(late)
            time.sleep(5)
            ask(f"poll, with {LATE} new episodes", "overview?run=large")
            print(f"{'memory':<28}{server.memory_info().rss / 1e6:6.0f} MB")
        finally:
            child.terminate()


if __name__ == "__main__":
    count, rollouts = map(int, sys.argv[1:] or (25_000, 4))
    with tempfile.TemporaryDirectory() as scratch:
        run = RunFolder(Path(scratch, "large"))
        rest = generate(run, count, rollouts)
        print(f"{count * rollouts:,} episodes, {run.traces.stat().st_size / 1e6:.0f} MB")
        measure(run, rest)

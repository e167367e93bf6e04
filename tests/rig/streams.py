"""Run folders written record by record, for what a real run would take too long to bring about."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec import Raw

from evalstream.messages import Usage
from evalstream.results.index import RunIndex
from evalstream.results.summary import summarize
from evalstream.store import records
from evalstream.store.folder import RunFolder
from evalstream.store.lock import RunLock
from evalstream.store.plan import Plan, PlannedSeat, PlannedTask, SourcePlan
from evalstream.system.files import write_json
from evalstream.system.json_values import dumps


class Stream:
    """Its tasks are t0, t1 and so on, tagged "even" or "odd"."""

    def __init__(self, path, tasks=4, rollouts=1, sources=("quiz",), online=False, model="scripted"):
        self.folder = RunFolder(path)
        self.step = None
        self._sources = list(sources)
        self._ids = (f"1.{number}" for number in itertools.count())
        planned = [PlannedTask(f"t{i}", "digest", tags=("odd" if i % 2 else "even",)) for i in range(tasks)]
        source = SourcePlan("quiz", rollouts, (0, 1), {"agent": PlannedSeat("policy", model)}, planned)
        Plan(dict.fromkeys(sources, source), online).save(self.folder.plan)
        self.add(records.Attempt(time.time(), 1, 1, {name: {"env.agent.model": model} for name in sources}))

    def add(self, *lines):
        with self.folder.traces.open("ab") as file:
            file.writelines(line if isinstance(line, bytes) else dumps(line) + b"\n" for line in lines)

    def of(self, task, rollout=0, source=None):
        """The fields that a record of this episode starts with."""
        return time.time(), source or self._sources[0], self.step, f"t{task}", rollout

    @property
    def weights(self):
        return None if self.step is None else f"weights-{self.step}"

    def start(self, task, rollout=0, source=None, digest="digest"):
        self.add(records.Start(*self.of(task, rollout, source), digest, self.weights))

    def turn(self, task, rollout=0, source=None, prompt="q", reply="ok", tokens=5, parent=None, keep=0, id=None):
        id, messages = id or next(self._ids), [Raw(dumps({"role": "user", "content": prompt}))]
        message = {"role": "assistant", "content": reply} if isinstance(reply, str) else reply
        answer = Raw(dumps({"message": message}))
        head = self.of(task, rollout, source)
        self.add(records.Turn(*head, id, 0, "agent", parent, keep, messages, id, 0, answer, Usage(10, tokens), 0.5))
        return id

    def pending(self, task, id, prompt="q", parent=None, keep=0):
        message = Raw(dumps({"role": "user", "content": prompt}))
        self.add(records.Pending(*self.of(task), id, 0, "agent", parent, keep, [message]))

    def land(self, task, rollout=0, source=None, reward=1.0, turns=(), tokens=5, seconds=1.0, **fields):
        """A reward of None makes it an error."""
        error = records.Error("ProviderError", "the server is on fire") if reward is None else None
        given = {"stop": "done", "metrics": {}, "digest": "digest", "error": error, "weights": self.weights} | fields
        self.add(
            records.Outcome(
                *self.of(task, rollout, source),
                status="error" if error else "scored",
                reward=reward,
                passed=None if error else reward >= 1,
                usage=Usage(10, tokens),
                timing=records.EpisodeTiming(seconds, seconds),
                turns=list(turns),
                **given,
            )
        )

    def play(self, task, rollout=0, source=None, prompt=None, reply="ok", tokens=5, **outcome):
        self.start(task, rollout, source)
        turn = self.turn(task, rollout, source, prompt or f"question {task}", reply, tokens)
        self.land(task, rollout, source, turns=[turn], tokens=tokens, **outcome)

    def epoch(self, step, status, reason=None):
        self.step = step
        sources = [] if status == "skipped" else self._sources
        self.add(records.Epoch(time.time(), step, self.weights, sources, status, reason))

    def metric(self, kind, **figures):
        with self.folder.metrics.open("ab") as file:
            file.write(dumps({"kind": kind, "at": time.time(), **figures}) + b"\n")

    def finish(self, reason=None):
        self.add(records.End(time.time(), reason))
        write_json(self.folder.summary(), summarize(RunIndex(self.folder).tally, self.step))

    @contextlib.contextmanager
    def running(self):
        lock = RunLock(self.folder.lock)
        with ThreadPoolExecutor(1) as pool:  # Playwright may have a loop running on this thread
            pool.submit(asyncio.run, lock.acquire()).result()
        try:
            yield
        finally:
            lock.release()

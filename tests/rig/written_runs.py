"""Run folders written record by record, for the tests that only read runs."""

import msgspec

from evalstream.messages import Usage
from evalstream.results.tally import SourceTally
from evalstream.store import records
from evalstream.store.plan import Plan, PlannedSeat, PlannedTask, SourcePlan

SEATS = {"agent": PlannedSeat("policy", "m"), "judge": PlannedSeat("judge", "j")}


def _plan(rewards, digests=None, chain=None):
    size = len(next(iter(rewards.values())))
    keys = list(rewards)
    tasks = [
        PlannedTask(key, (digests or {}).get(key, "d"), keys[at - at % chain] if chain else None)
        for at, key in enumerate(keys)
    ]
    return SourcePlan("quiz", size, (0.0, 1.0), SEATS, tasks)


def _outcomes(source, step, plan, rewards):
    for task in plan.tasks:
        for rollout, reward in enumerate(rewards[task.key]):
            if reward is not None:
                timing = records.EpisodeTiming(1, 1)
                ending = "scored", reward, reward >= 1, "done", {}, Usage(), timing, None, task.digest, []
                yield records.Outcome(1.0, source, step, task.key, rollout, *ending)


def keyed(rewards):
    """From a reward, or a list of them, for each task. None is an episode that is owed."""
    if isinstance(rewards, dict):
        return rewards
    return {f"t{at}": row if isinstance(row, list) else [row] for at, row in enumerate(rewards)}


def source_tally(rewards, **options):
    rewards = keyed(rewards)
    made = SourceTally(_plan(rewards, **options))
    for outcome in _outcomes("quiz", None, made.plan, rewards):
        made.feed(0, outcome)
    return made


def write_run(path, sources=None, steps=None, identity=None, plans=None):
    """`sources` maps names to rewards; for an online run, `steps` maps each step to such a table.

    `plans` maps a source's name to the fields of its plan that differ, such as its group.
    """
    tables = steps or {None: sources}
    plans = {
        name: msgspec.structs.replace(_plan(keyed(rewards)), **(plans or {}).get(name, {}))
        for name, rewards in next(iter(tables.values())).items()
    }
    known = {"env.agent.model": "m", "env.judge.model": "j"} | (identity or {})
    lines = [records.Attempt(1.0, 1, 1, dict.fromkeys(plans, known))]
    for step, table in tables.items():
        if steps:
            lines.append(records.Epoch(1.0, step, f"w{step}", list(table), "complete"))
        for name, rewards in table.items():
            for outcome in _outcomes(name, step, plans[name], keyed(rewards)):
                lines.append(msgspec.structs.replace(outcome, weights=f"w{step}" if steps else None))
    Plan(plans, online=bool(steps)).save(path / "plan.json")
    lines.append(records.End(2.0))
    (path / "traces.jsonl").write_bytes(b"".join(msgspec.json.encode(line) + b"\n" for line in lines))
    return str(path)

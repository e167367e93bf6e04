"""What a source's results depend on, and so may not change between attempts. No I/O.

Whatever is not collected here is operational, and free to change. The keys are part of the run format.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from evalstream.config.agent import AGENT_VERSIONS
from evalstream.results.tally import Tally
from evalstream.system.json_values import plain
from orchestrator.models.seats import Seat
from orchestrator.source import Source

Identity = dict[str, Any]
Roots = Mapping[Seat, str]
"""The weights that a seat's server says lie behind the model's name, where it says."""

_OPTION = "env.taskset."
_ROOT = ".model (the root that its server reports)"
_UNRECORDED_PRECISION = "int8"  # the only one that the embedded server had before attempts recorded it


def identify(source: Source, seed: int, roots: Roots, before: Identity | None = None) -> Identity:
    """Collect the source's identity. A root that is not known now is taken from `before`."""
    described = source.description
    identity: Identity = {"seed": seed, "env.taskset (its code)": f"{described.name} {described.code}"}
    for name, value in described.options.items():
        if name not in described.operational:
            identity[_OPTION + name] = value
    for name, seat in source.seats.items():
        values = {
            "model": seat.model,
            "client.api": None if seat.client.api == "chat" else seat.client.api,
            **{f"sampling.{key}": value for key, value in seat.sampling.model_dump().items() if value != {}},
            **{f"harness.{key}": value for key, value in seat.config.harness.identity().items()},
            **{f"runtime.{key}": value for key, value in seat.config.runtime.identity().items()},
            "system_prompt": seat.system_prompt,
            "max_turns": seat.config.max_turns,
            "max_total_tokens": seat.config.max_total_tokens,
            "on_filter": "score" if seat.config.on_filter == "score" else None,
            # The other deadlines end in errors, never in scores, so raising them mends a run.
            "timeout.rollout": seat.config.timeout.rollout if seat.role == "policy" else None,
        }
        identity |= {f"env.{name}.{key}": plain(value) for key, value in values.items() if value is not None}
        harness, version = f"env.{name}.harness.id", f"env.{name}.harness.version"
        # A run that has this harness and no version is from before the presets, so the harness is the user's own.
        is_own = before and before.get(harness) == identity[harness] and version not in before
        if (pinned := AGENT_VERSIONS.get(identity[harness])) and not is_own:
            identity.setdefault(version, pinned)
        if root := roots.get(seat) or recorded_root(before or {}, seat):
            identity[f"env.{name}{_ROOT}"] = root
    return identity


def recorded_root(identity: Identity, seat: Seat) -> str | None:
    return identity.get(f"env.{seat.name}{_ROOT}")


def changes(sources: Sequence[Source], seed: int, roots: Roots, tally: Tally) -> list[str]:
    """One line for each key that differs from what the run has recorded."""
    found = []
    for source in sources:
        if (old := tally.identity.get(source.name)) is None:
            continue
        new = identify(source, seed, roots, old)
        for key in {**old, **new}:
            if not _has_had_effect(key, source, tally):
                continue
            # Until on_filter is "score", a filtered episode is an error, so no score depends on it.
            if old.get(key) == new.get(key) or (key.endswith((_ROOT, ".on_filter")) and key not in old):
                continue
            # An option that a later release added, and that nobody has set, changes nothing.
            added_or_gone = key.startswith(_OPTION) and (key not in old or key not in new)
            if added_or_gone and (key not in new or key.removeprefix(_OPTION) not in source.description.given):
                continue
            found.append(f"{source.name}: {key} was {_show(old.get(key))}, and is now {_show(new.get(key))}")
    return found


def precision_changes(sources: Sequence[Source], precisions: Mapping[str, str], tally: Tally) -> list[str]:
    """One line for each embedded model that has answered in another precision. This is a note, never a refusal."""
    recorded = {model: precision for attempt in tally.attempts for model, precision in attempt.precisions.items()}
    answered = {
        tally.identity.get(source.name, {}).get(f"env.{seat}.model")
        for source in sources
        for seat in source.seats
        if (source.name, seat) in tally.answered
    }
    return [
        f"{model} computed in {before} earlier in this run, and now in {now}, so the run mixes replies from both"
        for model, now in precisions.items()
        if model in answered and (before := recorded.get(model, _UNRECORDED_PRECISION)) != now
    ]


def _has_had_effect(key: str, source: Source, tally: Tally) -> bool:
    """Whether any result depends on this key yet. A judge that has never answered, for one, can be replaced."""
    if source.name in tally.graded:
        return True
    seats = [seat for seat in source.seats if key.startswith(f"env.{seat}.")] or source.seats
    return any((source.name, seat) in tally.answered for seat in seats)


def _show(value: Any) -> str:
    return "unset" if value is None else f"{json.dumps(value, ensure_ascii=False):.300}"

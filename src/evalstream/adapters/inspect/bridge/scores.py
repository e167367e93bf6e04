"""From Inspect's scores of a sample to our `Score`, and from the recorded ones to the task's own metrics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import inspect_ai.scorer as theirs

from evalstream import EpisodeResult, Score
from evalstream.adapters.inspect.bridge import internals
from evalstream.adapters.inspect.bridge.context import InspectError
from evalstream.adapters.inspect.bridge.loaded import LoadedTask, Row, as_data
from evalstream.adapters.inspect.bridge.sample import Played
from evalstream.errors import nearest
from evalstream.system.nested import map_leaves

_to_float = theirs.value_to_float()
_LONGEST_REASON = 300


def episode_score(loaded: LoadedTask, row: Row, played: Played, reward: str) -> Score:
    """`reward` names a scorer, or a key of its value. Raises InspectError if that gave no number."""
    state = played.state
    scores = {name: state.scores[name] for name in (*loaded.scorers, *state.scores) if name in state.scores}
    values = {
        f"{name}/{key}" if key else name: (name, value)
        for name, score in scores.items()
        for key, value in _parts(score.value)
    }
    numbers = {name: math.nan if value is None else _to_float(value) for name, (_, value) in values.items()}
    wanted = reward or _headline(loaded.task.headline_metric, numbers)
    chosen = next((name for name in numbers if not wanted or f"{name}/".startswith(f"{wanted}/")), None)
    if chosen is None:
        raise InspectError(f"the task gave no score {wanted!r}; {nearest(wanted, numbers)}")
    scorer, value = values[chosen]
    score = scores[scorer]
    # A grader's explanation ends on its verdict.
    explanation = " ".join((score.explanation or "").split())[-_LONGEST_REASON:]
    reason = "; ".join(filter(None, [f"{chosen} gave {value}", score.reason, played.limit, explanation]))
    if not math.isfinite(numbers[chosen]):
        raise InspectError(f"the sample was left unscored: {reason}")
    before = as_data(played.metadata)
    info = {
        "id": row.id,
        "scores": {name: as_data(one) for name, one in scores.items()},
        "metadata": {key: item for key, item in as_data(state.metadata).items() if (key, item) not in before.items()},
        "limit": played.limit,
    }
    return Score(
        numbers[chosen],
        metrics={name: number for name, number in numbers.items() if len(numbers) > 1 and math.isfinite(number)},
        answer=score.answer or None,
        gold=", ".join(state.target.target) or None,
        reason=reason,
        info=info,
    )


def task_metrics(loaded: LoadedTask, episodes: Sequence[EpisodeResult]) -> dict[str, float]:
    """The figures in Inspect's log, as `scorer/metric`, with the reducer between where the task names one."""
    task = loaded.task
    in_order = sorted((one for one in episodes if "scores" in one.info), key=lambda one: (one.rollout, one.task))
    scores = [_sample_scores(loaded, episode) for episode in in_order]
    if len(scores) < len(episodes):  # leaving out those that failed outright would flatter the model
        return {}
    results, _ = internals.eval_results(
        len(scores), scores, task.epochs_reducer, task.scorer, task.metrics, list(loaded.scorers)
    )
    return {
        "/".join(filter(None, [*dict.fromkeys([score.scorer, score.name]), score.reducer, name])): metric.value
        for score in results.scores
        for name, metric in score.metrics.items()
        if math.isfinite(metric.value)
    }


def _sample_scores(loaded: LoadedTask, episode: EpisodeResult) -> dict[str, Any]:
    info = episode.info
    return {
        name: theirs.SampleScore(
            score=theirs.Score(**{**fields, "value": _with_nan(fields["value"])}),
            sample_id=info["id"],
            sample_metadata=episode.data.get("metadata", {}) | info["metadata"],
            scorer=internals.registry_unqualified_name(loaded.scorers[name]) if name in loaded.scorers else None,
        )
        for name, fields in info["scores"].items()
    }


def _with_nan(value: Any) -> Any:
    """Inspect marks what is unscored with NaN, which JSON holds as null."""
    return map_leaves(value, lambda leaf: math.nan if leaf is None else leaf)


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return [(str(number), item) for number, item in enumerate(value, 1)]
    return [("", value)]


def _headline(declared: Any, numbers: Mapping[str, float]) -> str:
    """The first score whose scorer and key are those of the task's headline metric."""
    parts = {declared.scorer, declared.score} - {None} if declared else set()
    return next((name for name in numbers if parts <= set(name.split("/"))), "")

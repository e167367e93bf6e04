"""Calls a taskset's `corpus_metrics` methods on the scored episodes that the orchestrator sends."""

import functools
from typing import Any, NoReturn

import msgspec

from env_server.episode.outcome import ScoreError, check_score, raised
from env_server.worker.task_index import TaskIndex
from evalstream.results.episode_result import build_result
from evalstream.score import Score
from evalstream.store.records import Outcome
from evalstream.system.json_values import dumps
from evalstream.taskset import Taskset, corpus_metrics, marked_methods
from evalstream.wire import messages as wire

_read_outcome = msgspec.json.Decoder(Outcome).decode


def compute(taskset: Taskset, index: TaskIndex, corpus: wire.Corpus, scored: list[wire.Scored]) -> wire.Done:
    try:
        episodes = []
        for one in scored:
            outcome = _read_outcome(one.outcome)
            read_data = functools.partial(_contents, index, outcome)
            episodes.append(build_result(outcome.key, outcome, corpus.plan, one.task, _no_transcript, read_data))
        figures: dict[str, Any] = {}
        for method in marked_methods(taskset, corpus_metrics):
            figures |= {name: value for name, value in method(list(episodes)).items() if value is not None}
        return wire.Done(corpus.id, check_score(Score(0.0, metrics=figures), ()))
    except BaseException as error:
        return raised(corpus.id, error)


def _contents(index: TaskIndex, outcome: Outcome) -> bytes:
    return dumps(index.find(outcome.task, outcome.digest))


def _no_transcript() -> NoReturn:
    raise ScoreError("corpus metrics get no transcripts; keep what they need in Score.info")

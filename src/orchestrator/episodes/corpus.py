"""Has an env-server compute a source's corpus metrics from its scored episodes, and records them."""

import asyncio
import logging

import msgspec

from evalstream.results.tally import SourceTally
from evalstream.store.records import CorpusMetrics, now
from evalstream.store.stream import read_at
from evalstream.wire import messages as wire
from orchestrator.recording.recorder import Recorder
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.stop import StopController
from orchestrator.source import Source

log = logging.getLogger("evalstream")


async def record_corpus_metrics(source: Source, step: int | None, recorder: Recorder, stop: StopController) -> None:
    """A failure only warns: the scores stand, and a resume tries again."""
    tally = recorder.tally.source_tallies[source.name, step]
    if not tally.scored or tally.corpus_metrics is not None:
        return
    match await _ask(source, tally, recorder, stop):
        case wire.Done(verdict=wire.Verdict(metrics=figures)):
            try:
                recorder.append(CorpusMetrics(now(), source.name, step, tally.scored_digest(), figures))
                return
            except StreamError as error:
                cause = str(error)
        case wire.Done(error=failure) if failure:
            log.info("%s", failure.traceback)
            cause = failure.message
        case wire.Lost(cause=ending):
            cause = f"their process {ending}"
        case _:
            cause = "the run was stopped"
    log.warning("%s has no corpus metrics, and a resume will try again: %s", source.name, cause)


async def _ask(source: Source, tally: SourceTally, recorder: Recorder, stop: StopController) -> wire.ToClient | None:
    answers: list[wire.ToClient] = []
    answered = asyncio.Event()

    def receive(message: wire.ToClient) -> None:
        answers.append(message)
        answered.set()

    servers, scored = source.servers, list(tally.scored_episodes())
    number = servers.open(receive)
    try:
        servers.send(wire.Corpus(number, len(scored), msgspec.structs.replace(tally.plan, tasks=[])))
        outcomes = read_at(recorder.path, (episode.offset for _, _, episode in scored))
        for (task, _, _), outcome in zip(scored, outcomes, strict=True):
            servers.send(wire.Scored(number, task, msgspec.json.encode(outcome)))
        await stop.wait_for(answered)
    finally:
        servers.cancel(number)
    return answers[0] if answers else None

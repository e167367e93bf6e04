"""The records of `traces.jsonl`, one a line. docs/run-folder.md describes the format.

Run folders outlive releases: add fields with defaults and add kinds, but never change what one means.
"""

import time
from typing import Any, Literal

from msgspec import Raw, Struct

from evalstream.errors import Limit
from evalstream.messages import Usage

FORMAT_VERSION = 2
"""The run's, which each attempt records. A release refuses a run with a later one."""
FILE_VERSION = 1
"""That of every other JSON file and report, whose fields have only been added to."""

ABSENT = Raw()
"""The value of a raw field that is left out of the line."""

Stop = Literal["done", "length", "max_turns", "max_tokens", "context", "timeout", "filtered"]
SequentialVerdict = Literal["better", "worse", "within the margin", "no clear difference"]
EpisodeKey = tuple[str, int | None, str, int]
"""Source, step, task and rollout."""


def now() -> float:
    """Unix time, to the millisecond."""
    return time.time_ns() // 1_000_000 / 1000


class Record(Struct, tag_field="kind", omit_defaults=True):
    at: float
    """Unix time at which the record was written."""


class Attempt(Record, tag="attempt"):
    """A launch of the run, and what each source's results depend on."""

    version: int
    attempt: int
    identity: dict[str, dict[str, Any]]
    changes: list[str] = []
    """What `--allow-changes` let through."""
    precisions: dict[str, str] = {}
    """By model name, what the embedded server computed in. Not part of the identity: it can differ by machine."""


class End(Record, tag="end"):
    """An attempt ended in good order."""

    reason: str | None = None
    """Why it stopped early, if it did."""

    @property
    def came_from_outside(self) -> bool:
        """Whether a signal or a caller stopped it, and not a fault or a budget."""
        return (self.reason or "").startswith(("interrupted", "cancelled"))


class Epoch(Record, tag="epoch"):
    """What became of the online eval of one checkpoint. A later record for the step replaces it."""

    step: int
    weights: str
    sources: list[str]
    status: Literal["started", "complete", "incomplete", "cancelled", "skipped", "failed"]
    reason: str | None = None


class Outage(Record, tag="outage"):
    """Calls to an endpoint are waiting for it to work again. It lasts until one with `ended`, or the attempt's end."""

    endpoint: str
    since: float
    reason: str
    until: float | None = None
    """When the run will stop waiting. None if each call's `client.max_retries` decides."""
    ended: bool = False

    def describe(self) -> str:
        def clock(at: float) -> str:
            return time.strftime("%H:%M:%S", time.localtime(at))

        limit = f", and until {clock(self.until)} at most (client.outage_timeout)" if self.until else ""
        return f"Waiting for {self.endpoint} since {clock(self.since)}{limit}: {self.reason}"


class TaskData(Record, tag="task"):
    """The contents of the task with this digest, written when it is first played."""

    digest: str
    data: Raw
    images: tuple[str, ...] = ()
    """The files in `images/` that stand for data URLs in this record. So too in the other kinds."""


class CorpusMetrics(Record, tag="corpus_metrics"):
    """Figures over all scored episodes of a source. They stand until another is scored, or the plan changes."""

    source: str
    step: int | None
    episodes: str
    """A hash of which episodes those were."""
    metrics: dict[str, float]


class SequentialTest(Struct):
    """How a source compares with its `until.baseline`."""

    baseline: str
    scores: str
    """A hash of the baseline's scores on the tasks that were tested."""
    margin: float | None
    verdict: SequentialVerdict
    ci95: tuple[float, float]
    """Of the source's mean minus the baseline's."""
    p_value: float

    def describe(self) -> str:
        is_within = self.verdict == "within the margin"
        return f"within {self.margin:g} of {self.baseline}" if is_within else f"{self.verdict} than {self.baseline}"


class Decision(Record, tag="until"):
    """`[until]` has ended a source. It stands while the plan has this `rule`, and a later one replaces it."""

    source: str
    step: int | None
    rule: str
    met: bool
    """False if there were no more tasks to decide by."""
    reason: str
    tasks: list[str] | None = None
    """The keys of the only tasks that count, in the order of play. None for all."""
    test: SequentialTest | None = None


class OfEpisode(Record):
    source: str
    step: int | None
    task: str
    rollout: int
    """From 0. Warm-up episodes count down from -1, and are in no plan."""

    @property
    def key(self) -> EpisodeKey:
        return self.source, self.step, self.task, self.rollout


class Start(OfEpisode, tag="start"):
    """The episode was dispatched. Its records that follow belong to this version of the task and weights."""

    digest: str
    weights: str | None = None


class Phase(OfEpisode, tag="phase"):
    name: str


class Pending(OfEpisode, tag="pending"):
    """A call that has been waiting for a while, so that the dashboard and `show` can display it.

    Its turn will have the same id.
    """

    id: str
    trace: int
    seat: str
    parent: str | None
    keep: int
    messages: list[Raw]
    images: tuple[str, ...] = ()


class Turn(OfEpisode, tag="turn"):
    """One model call. Its prompt is the first `keep` of the parent's messages and reply, then `messages`."""

    id: str
    trace: int
    seat: str
    parent: str | None
    keep: int
    messages: list[Raw]
    request: str
    occurrence: int
    reply: Raw
    usage: Usage
    seconds: float
    tools: Raw = ABSENT
    """Absent where they are the parent's."""
    seed: int | None = None
    lowered_cap: int | None = None
    prompt_tokens_kept: int = 0
    prompt_token_ids: Raw = ABSENT
    """Those after the first `prompt_tokens_kept` of the parent's."""
    options: Raw = ABSENT
    """The `sampling`, `tool_choice` and `response_format` that applied to this call alone."""
    images: tuple[str, ...] = ()


class Failure(OfEpisode, tag="failure"):
    """A try at a model call that brought no reply."""

    seat: str
    cause: str
    message: str
    usage: Usage | None = None
    """What the try consumed all the same, where the server said."""


class Rejection(OfEpisode, tag="reject"):
    turn: str
    redo: bool = False
    """It was `--redo error` that discarded the reply, and not the taskset."""


class LimitHit(OfEpisode, tag="limit"):
    request: str
    occurrence: int
    stop: Limit


class Result(OfEpisode, tag="result"):
    """What a tool call or `episode.once` returned."""

    name: str
    value: Raw
    images: tuple[str, ...] = ()


class Error(Struct, omit_defaults=True):
    type: str
    message: str
    seat: str | None = None
    traceback: str | None = None


class EpisodeTiming(Struct, gc=False):
    seconds: float
    model_seconds: float


class Outcome(OfEpisode, tag="episode"):
    """How an episode ended. A later record for the same source, step, task and rollout replaces it."""

    status: Literal["scored", "error"]
    reward: float | None
    passed: bool | None
    stop: Stop
    metrics: dict[str, float]
    usage: Usage
    """Of the policy seats, over the turns that the episode used."""
    timing: EpisodeTiming
    error: Error | None
    digest: str
    turns: list[str]
    """The turns that it used, replayed or new, in order."""
    seats: dict[str, float] = {}
    answer: str | None = None
    unparsed: bool = False
    diverged: bool = False
    info: Raw = ABSENT
    weights: str | None = None
    gold: str | None = None
    reason: str | None = None


AnyRecord = (
    Attempt
    | End
    | TaskData
    | CorpusMetrics
    | Decision
    | Epoch
    | Outage
    | Start
    | Phase
    | Pending
    | Turn
    | Failure
    | Rejection
    | LimitHit
    | Result
    | Outcome
)

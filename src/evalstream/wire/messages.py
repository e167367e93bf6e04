"""What crosses the wire: batches of these structs, in msgpack.

Every message starts with an `id`, of a dispatch or a survey, and the env-server routes on that alone. Content
travels as JSON bytes, encoded once and passed on as it is to the provider and the stream.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evalstream.errors import Limit
from evalstream.messages import Usage
from evalstream.store.plan import PlannedTask, SourcePlan
from evalstream.store.records import Error
from evalstream.wire.selection import Selection

PROTOCOL = 2


class TasksetSpec(Struct):
    id: str
    options: dict[str, Any] = {}
    typed: list[str] = []
    """The options that are a flag's text, and not yet a value."""
    bases: dict[str, str] = {}
    """For an option that was set in a file, the folder that its paths are relative to."""


class ServerSpec(Struct):
    """How to start an env-server."""

    taskset: TasksetSpec
    secret: str
    address: str = "tcp://127.0.0.1:0"
    unconfined: bool = False
    """A client may ask for the `subprocess` runtime."""
    workers: tuple[int, int] = (1, 1)
    """The least and the greatest size of the pool."""


class Description(Struct):
    """A configured taskset, as far as an orchestrator needs to know it."""

    name: str
    code: str
    options: dict[str, Any]
    given: list[str]
    operational: list[str]
    seats: dict[str, str]
    reward_range: tuple[float, float]
    has_corpus_metrics: bool = False


class SeatRules(Struct):
    """The part of a seat's config that the env-server acts on. Clients and keys are never in it."""

    role: str
    harness: dict[str, Any]
    runtime: dict[str, Any]
    timeouts: dict[str, float]
    system_prompt: str | None = None


class Envelope(Struct, tag=True, array_like=True):
    """A message. Its tag and the order of its fields are the protocol, so a renamed class keeps its old tag."""

    id: int


# Hello and Refusal keep their shape in every version, so that any two can tell each other that they differ.
class Hello(Envelope):
    protocol: int


class Refusal(Envelope):
    """The answer to a Hello or Survey that cannot be served. With id 0, the server can serve nothing more."""

    message: str
    key: str = ""
    traceback: str = ""


class Welcome(Envelope):
    description: Description


class Ping(Envelope):
    pass


class Survey(Envelope):
    """Choose tasks, and check that the seats can be served."""

    count: int
    shuffle_seed: int | None
    rules: bytes
    """JSON of a SeatRules for each seat."""
    selection: Selection | None = None


class SomeTasks(Envelope):
    """The next of a survey's tasks. Many are sent in parts, so that no process holds them all as objects."""

    packed: bytes
    """Encoded apart, so that the front process passes them on unread."""

    @classmethod
    def of(cls, survey: int, tasks: list[PlannedTask]) -> "SomeTasks":
        return cls(survey, _encode(tasks))


class Tasks(Envelope):
    """The end of a survey, with the last of its tasks."""

    tasks: list[PlannedTask]
    warnings: list[str] = []
    earlier: list[PlannedTask] = []
    """Those that would have been chosen before a correction to the taskset, if they differ."""


class Verdict(Struct, array_like=True):
    """A checked Score."""

    reward: float
    passed: bool
    seats: dict[str, float] = {}
    metrics: dict[str, float] = {}
    answer: str | None = None
    unparsed: bool = False
    info: bytes = b""
    gold: str | None = None
    reason: str | None = None


class Earlier(Struct, array_like=True):
    """An earlier link of the episode's chain, with its score."""

    task: str
    digest: str
    verdict: Verdict


class Dispatch(Envelope):
    """One sending of an episode to a worker. A retry, or a lost worker, makes a new one with a new id."""

    task: str
    digest: str
    rollout: int
    seed: str
    rules: bytes
    earlier: list[Earlier]
    results: dict[str, bytes]
    """What its tools and `once` calls returned before."""
    isolated: bool
    """The episode is suspected of crashing a worker, so it gets one to itself."""
    wants_data: bool = False
    """The run has not recorded this task's contents yet."""


class TaskData(Envelope):
    data: bytes


class Corpus(Envelope):
    """Compute corpus metrics from the `count` Scored messages that follow. The answer is a Done."""

    count: int
    plan: SourcePlan
    """Without its tasks."""


class Scored(Envelope):
    task: PlannedTask
    outcome: bytes
    """The episode's record."""


class Cancel(Envelope):
    pass


class Ask(Envelope):
    """A model request: the first `keep` messages of the request `parent` and its reply, then `messages`."""

    request: int
    seat: str
    trace: int
    parent: int | None
    keep: int
    messages: list[bytes]
    tools: bytes | None
    """None where they are the parent's."""
    seconds_left: float
    by_policy: bool = False
    """The policy's own code wrote this conversation's opening, so one that is too long is no fault of the config."""
    options: bytes = b""
    """JSON of the `sampling`, `tool_choice` and `response_format` that were given for this call alone."""


class Answer(Envelope):
    """The turn that answers a model request, whether live or replayed."""

    request: int
    turn: str
    reply: bytes
    usage: Usage
    seconds: float


class Denial(Envelope):
    """A model request gets no reply, because the policy has hit a limit."""

    request: int
    stop: Limit


class RecordResult(Envelope, tag="Keep"):
    """Record what a tool or `once` returned. Unless `request` is 0, `ResultRecorded` confirms it."""

    request: int
    name: str
    value: bytes


class ResultRecorded(Envelope, tag="Kept"):
    request: int


class Reject(Envelope, tag="Void"):
    """The reply to this request must never be replayed."""

    request: int


class Entered(Envelope):
    phase: str


class Done(Envelope):
    verdict: Verdict | None
    error: Error | None = None
    limit: Limit | None = None
    diverged: bool = False


class Lost(Envelope):
    """The worker that had this dispatch is gone. `blame` says which episode ended it."""

    cause: str
    blame: Literal["this", "other", "unknown"]


Opening = Dispatch | Survey | Corpus
"""The messages that bring a new id."""
ToServer = Hello | Corpus | Scored | Survey | Dispatch | Cancel | Answer | Denial | ResultRecorded
ToClient = Welcome | Refusal | Ping | TaskData | SomeTasks | Tasks | Ask | RecordResult | Reject | Entered | Done | Lost

read_to_server = msgspec.msgpack.Decoder(list[ToServer]).decode
read_to_client = msgspec.msgpack.Decoder(list[ToClient]).decode
_encode = msgspec.msgpack.Encoder().encode

_FRAME_BYTES = 4 << 20


def frames(batch: Sequence[Envelope]) -> Iterator[bytes]:
    """Encode a batch, in several frames if it is large, so that only a single message can meet the limit."""
    frame = _encode(batch)
    if len(frame) <= _FRAME_BYTES or len(batch) == 1:
        yield frame
    else:
        yield from frames(batch[: len(batch) // 2])
        yield from frames(batch[len(batch) // 2 :])

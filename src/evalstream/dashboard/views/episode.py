"""One episode, as the transcript viewer shows it."""

from collections.abc import Callable
from typing import Any

import msgspec

from evalstream.dashboard.state.open_runs import OpenRun
from evalstream.dashboard.state.run_directory import NotFound
from evalstream.dashboard.views.episode_row import outcome_state, read_likelihoods
from evalstream.dashboard.views.overview import heading
from evalstream.dashboard.views.readable import list_fields, render_markdown
from evalstream.messages import Message
from evalstream.results.tally import EpisodeSummary
from evalstream.results.transcript import Call, build_transcript
from evalstream.store.records import EpisodeKey, OfEpisode, Outcome
from evalstream.system.json_values import loads

_SIBLINGS = 32  # rollouts on either side of this one
_FAILURES = 100


def episode(run: OpenRun, key: EpisodeKey, markdown: bool) -> dict[str, Any]:
    source, step, task, rollout = key
    tally = run.source_tally(source, step)
    rollouts = tally.episodes.get(task, [])
    if not 0 <= rollout < len(rollouts):
        raise NotFound(f"The plan of {source} has no rollout {rollout} of task {task!r}.")
    records: list[OfEpisode] = run.episodes.get(key, None, list)
    records += run.index.records(key, len(records))
    playing, tasks = run.index.playing(), tally.plan.tasks
    position = next(number for number, planned in enumerate(tasks) if planned.key == task)

    def state(rollout: int, ended: EpisodeSummary | None) -> str:
        if (source, step, task, rollout) in playing:
            return "live"
        if ended is None:
            return "unfinished" if (source, step, task, rollout) in run.index.offsets else "queued"
        return outcome_state(ended, tally.plan)

    def contents() -> list[tuple[str, str]] | None:
        return list_fields(loads(data)) if (data := run.index.task_data(digest)) else None

    digest = tasks[position].digest
    near = range(max(0, rollout - _SIBLINGS), min(len(rollouts), rollout + _SIBLINGS + 1))
    return {
        "run": heading(run),
        "state": state(rollout, rollouts[rollout]),
        "phase": playing.get(key),
        "seats": tally.plan.seats,
        "tags": tasks[position].tags,
        "data": run.episodes.get(("data", digest), digest in run.index.tally.task_data, contents),
        "redrawn": (task, rollout) in tally.redrawn,
        "previous": tasks[position - 1].key if position else None,
        "next": tasks[position + 1].key if position + 1 < len(tasks) else None,
        "rollouts": [{"rollout": number, "state": state(number, rollouts[number])} for number in near],
        **run.episodes.get(("shown", key, markdown), len(records), lambda: _transcript(key, records, markdown)),
    }


def _transcript(key: EpisodeKey, records: list[OfEpisode], markdown: bool) -> dict[str, Any]:
    transcript = build_transcript(key, records)
    return {
        "outcome": transcript.outcome and _outcome(transcript.outcome),
        "calls": [
            _call(call, render_markdown if markdown else str) for call in (*transcript.calls, *transcript.unanswered)
        ],
        "damaged": transcript.damaged,
        "failed_calls": len(transcript.failures),
        "failures": transcript.failures[-_FAILURES:],
    }


def _outcome(outcome: Outcome) -> dict[str, Any]:
    info = list_fields(loads(bytes(outcome.info))) if len(outcome.info) else None
    return msgspec.structs.asdict(outcome) | {"info": info, "turns": len(outcome.turns)}


def _call(call: Call, render: Callable[[str], Any]) -> dict[str, Any]:
    parent, reply = call.parent, call.reply
    # A tool's result is shown beside its call, and not again as the message that carried it.
    results = [] if parent is None else [(use["id"], use["result"].get("content")) for use in _tool_uses(parent)]
    messages = [
        _message(message, render)
        for message in call.new
        if message.get("role") != "tool" or (message.get("tool_call_id"), message.get("content")) not in results
    ]
    follows = parent is None or call.kept == parent.kept + len(parent.new) + 1
    is_likelihood = any(message.get("role") == "likelihood" for message in call.new)
    return {
        "id": call.id,
        "seat": call.seat,
        "trace": call.trace,
        "at": call.at,
        "seconds": call.seconds,
        "usage": call.usage,
        "rejected": call.rejected,
        "kept": None if follows else call.kept,
        "messages": messages,
        "tools": _pretty(call.tools) if call.tools and (parent is None or parent.tools != call.tools) else None,
        "reply": reply
        and {
            "text": render(reply.text or str(reply.message.get("refusal") or "")),
            "reasoning": render(reply.reasoning),
            "likelihoods": read_likelihoods(reply) if is_likelihood else None,
            "finish": reply.finish_reason,
            "tool_uses": _tool_uses(call),
        },
    }


def _message(message: Message, render: Callable[[str], Any]) -> Message:
    """Only what a chat's participants wrote is Markdown. Tool output and text to be continued stay as they are."""
    if message.get("role") in ("system", "user", "assistant") and isinstance(content := message.get("content"), str):
        return {**message, "content": render(content)}
    return message


def _tool_uses(call: Call) -> list[dict[str, Any]]:
    return [
        {"id": use.id, "name": use.name, "arguments": use.arguments, "result": call.results.get(position, {})}
        for position, use in enumerate(call.reply.tool_calls if call.reply else ())
    ]


def _pretty(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()

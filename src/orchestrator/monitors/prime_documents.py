"""Episodes and summaries in the shapes that the Prime platform reads.

Prime Traces takes the episode record of verifiers v1. The older sample table takes flat rows.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from evalstream.messages import Reply, text_of
from evalstream.results.episode_result import Conversation, EpisodeResult
from evalstream.store.plan import Plan
from evalstream.system.json_values import digest

Document = dict[str, Any]


class EvaluationIds:
    """Gives episodes and tasks their ids and positions within one evaluation."""

    def __init__(self, plan: Plan, evaluation: str) -> None:
        self.plan = plan
        self._evaluation = evaluation
        tasks = ((name, task) for name, source in plan.sources.items() for task in source.tasks)
        self._tasks = {(name, task.key): (number, task.digest) for number, (name, task) in enumerate(tasks)}

    def id(self, episode: EpisodeResult, part: int | None = None) -> str:
        """An id for the episode, or for its conversation number `part`, that is the same in every attempt."""
        known_by = [self._evaluation, episode.id, self._tasks[episode.source, episode.task][1], part]
        return digest(known_by) + digest([known_by])

    def task(self, episode: EpisodeResult) -> Document:
        number, contents = self._tasks[episode.source, episode.task]
        data = {"idx": number, "id": episode.task}
        return {"type": episode.source, "data": data, "key": episode.task, "hash": contents}


def as_episode(episode: EpisodeResult, ids: EvaluationIds) -> Document:
    plan = ids.plan.sources[episode.source]
    return {
        "id": ids.id(episode),
        "env": {"id": plan.taskset.rpartition("/")[2], "name": episode.source},
        "task": ids.task(episode),
        "group": {"id": f"{episode.source}/{episode.task}"},
        "ok": True,
        "traces": [_trace(episode, chat, part, ids) for part, chat in enumerate(_conversations(episode, ids))],
    }


def as_sample(episode: EpisodeResult, ids: EvaluationIds) -> Document:
    chats, task = _conversations(episode, ids), ids.task(episode)["data"]
    messages = chats[0]["messages"]
    first_reply = next((at for at, message in enumerate(messages) if message["role"] == "assistant"), len(messages))
    return {
        "sample_id": ids.id(episode),
        "example_id": task["idx"],
        "rollout_number": episode.rollout + 1,
        "task": task,
        "prompt": messages[:first_reply],
        "completion": messages[first_reply:],
        "reward": episode.reward,
        "metrics": episode.metrics,
        "is_completed": True,
        "is_truncated": episode.stop != "done",
        "stop_condition": episode.stop,
        "trajectory": [{"messages": chat["messages"]} for chat in chats],
        "info": {**episode.info, "episode": episode.id},
    }


def as_metrics(summary: Mapping[str, Any]) -> Document:
    """`avg_reward` is the mean over all scored episodes, as the platform has it; `sources` holds our own."""
    sources = summary["sources"]
    scored = [source for source in sources.values() if source["reward"]["mean"] is not None]
    total = sum(source["scored"] for source in scored)
    prefix = "{}/" if len(sources) > 1 else ""
    kept = ("planned", "scored", "errors", "owed", "truncated", "unparsed", "reward", "pass@k", "pass^k", "until")
    metrics = {
        "avg_metrics": {
            prefix.format(name) + metric: mean
            for name, source in sources.items()
            for metric, mean in source["metrics"].items()
        },
        "avg_error": sum(one["errors"] for one in sources.values()) / sum(one["planned"] for one in sources.values()),
        "sources": {name: {key: source[key] for key in kept if key in source} for name, source in sources.items()},
    }
    if total:
        metrics["avg_reward"] = sum(source["reward"]["mean"] * source["scored"] for source in scored) / total
    return metrics


def _conversations(episode: EpisodeResult, ids: EvaluationIds) -> list[Conversation]:
    """The episode's conversations, the policy's first. If the policy made no call, it gets an empty one."""
    chats = sorted(episode.conversations, key=lambda chat: chat["role"] != "policy")
    if chats and chats[0]["role"] == "policy":
        return chats
    seat = next(iter(ids.plan.sources[episode.source].policy_seats))
    return [{"seat": seat, "role": "policy", "messages": [], "tools": []}, *chats]


def _trace(episode: EpisodeResult, chat: Conversation, part: int, ids: EvaluationIds) -> Document:
    seat = ids.plan.sources[episode.source].seats.get(chat["seat"])
    # The platform averages over the trainable traces, so each episode has exactly one.
    is_first = part == 0
    nodes = [
        {"parent": at - 1 if at else None, "message": _message(message), "sampled": message["role"] == "assistant"}
        for at, message in enumerate(chat["messages"])
    ]
    return {
        "version": 1,
        "id": ids.id(episode, part),
        "task": ids.task(episode),
        "agent": {"name": chat["seat"], "trainable": is_first, "config": {"model": seat.model if seat else None}},
        "tools": [tool["function"] for tool in chat["tools"] if "function" in tool],
        "nodes": nodes,
        "rewards": {"reward": {"score": episode.reward, "weight": 1.0}} if is_first else {},
        "metrics": episode.metrics if is_first else {},
        "info": {**episode.info, "episode": episode.id, "usage": episode.usage} if is_first else {},
        "is_completed": True,
        "ok": True,
        "stop_condition": episode.stop,
    }


def _message(message: Document) -> Document:
    role, content = message["role"], message.get("content") or ""
    if role == "assistant":
        calls = [msgspec.structs.asdict(call) for call in Reply(message).tool_calls]
        extras = {"reasoning_content": message.get("reasoning_content"), "tool_calls": calls}
        return {"role": role, "content": text_of(content)} | {key: value for key, value in extras.items() if value}
    if isinstance(content, list):
        content = [part for part in content if isinstance(part, dict) and part.get("type") in ("text", "image_url")]
    if role == "tool":
        return {"role": role, "tool_call_id": message.get("tool_call_id", ""), "content": content}
    return {"role": "system" if role in ("system", "developer") else "user", "content": content}

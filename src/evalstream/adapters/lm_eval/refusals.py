"""What the bridge cannot run as lm-eval would, judged from a task's definition alone."""

from collections.abc import Callable, Mapping
from typing import Any

Definition = Mapping[str, Any]
"""A task's YAML with its includes merged. A `!function` is its folder's path, then `/module.name`."""

SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty")
"""The `generation_kwargs` that have the same name in our `sampling`."""
_TRANSLATED = ("until", "do_sample", "max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_WITHOUT_EFFECT = {"num_beams": 1, "repetition_penalty": 1}

_REFUSALS: dict[str, Callable[[Definition], Any]] = {
    "scores whole documents in windows of the model's own tokens, which an API does not reveal": (
        lambda task: task.get("output_type") == "loglikelihood_rolling"
    ),
    "runs the model's code outside any sandbox (unsafe_code)": lambda task: task.get("unsafe_code"),
    "shows the model images or audio": lambda task: task.get("doc_to_image") or task.get("doc_to_audio"),
    "is graded by an outside service, whose calls would not be recorded": (
        lambda task: "/realtoxicityprompts/" in str(task.get("process_results"))
    ),
}
_REFUSALS_AS_CHAT: dict[str, Callable[[Definition], Any]] = {
    "needs likelihoods, to which no API applies a chat template; leave apply_chat_template off": (
        lambda task: task.get("output_type", "generate_until") != "generate_until"
    ),
    "begins the model's reply (gen_prefix), which chat APIs treat differently; leave apply_chat_template off": (
        lambda task: task.get("gen_prefix")
    ),
}


def refusal(task: Definition, as_chat: bool = False) -> str | None:
    """Why a task is refused, worded to follow its name, or None if it is not."""
    for reason, applies in (_REFUSALS | (_REFUSALS_AS_CHAT if as_chat else {})).items():
        if applies(task):
            return reason
    for key, value in (task.get("generation_kwargs") or {}).items():
        if key not in (*SAMPLING_KEYS, *_TRANSLATED) and _WITHOUT_EFFECT.get(key) != value:
            return f"sets generation_kwargs.{key}, which model APIs do not share"
    return None

"""What the bridge cannot do as Inspect does, and why. Each check returns its reasons, with the name at fault first."""

from collections.abc import Iterable, Mapping
from typing import Any

from evalstream.adapters.inspect.definition import Definition, is_grader

_OWN_CLIENT = "its model calls would not be recorded"
_INJECTED = "it needs Inspect's own tool server in the sandbox"
_HOSTED = "it is run by a provider or a search service"
_NAMES = {
    "inspect_ai.agent.human_cli": "it needs a person at the terminal",
    "inspect_ai.util.input_screen": "it needs a person at the terminal",
    "inspect_ai.agent.sandbox_agent_bridge": _INJECTED,
    "inspect_ai.tool.bash_session": _INJECTED,
    "inspect_ai.tool.computer": _INJECTED,
    "inspect_ai.tool.mcp_server_sandbox": _INJECTED,
    "inspect_ai.tool.text_editor": _INJECTED,
    "inspect_ai.tool.web_browser": _INJECTED,
    "inspect_swe": _INJECTED,
    "inspect_ai.tool.code_execution": _HOSTED,
    "inspect_ai.tool.web_search": _HOSTED,
    "anthropic.Anthropic": _OWN_CLIENT,
    "anthropic.AsyncAnthropic": _OWN_CLIENT,
    "openai.AsyncOpenAI": _OWN_CLIENT,
    "openai.OpenAI": _OWN_CLIENT,
}
_OVERSIGHT = "tool calls are not put to an approver or a monitor"
TASK_FIELDS = {
    "approval": _OVERSIGHT,
    "review": _OVERSIGHT,
    "sentinel": _OVERSIGHT,
    "cost_limit": "it counts in Inspect's own prices",
    "early_stopping": "which samples run is the run's choice",
    "sample_source": "the samples must be known before the run",
}
_CONFIG_FIELDS = (
    "best_of", "effort", "fallback_models", "modalities", "num_choices", "prompt_logprobs", "reasoning_mode",
    "reasoning_tokens",
)  # fmt: skip


def of_definition(definition: Definition) -> list[str]:
    used = {*definition.names, *(name.partition(".")[0] for name in definition.names)}
    return [f"{name}: {why}" for name, why in _NAMES.items() if name in used] + of_roles(definition.roles)


def of_roles(roles: Iterable[str]) -> list[str]:
    return [
        f"model role {role}: only the policy and a grader have seats" for role in sorted(roles) if not is_grader(role)
    ]


def of_task(fields: Mapping[str, Any]) -> list[str]:
    return [f"Task.{name}: {why}" for name, why in TASK_FIELDS.items() if fields.get(name) is not None]


def of_config(fields: Mapping[str, Any]) -> list[str]:
    given = (name for name in _CONFIG_FIELDS if fields.get(name) not in (None, 1))
    return [f"GenerateConfig.{name}: a model call has no such setting" for name in given]

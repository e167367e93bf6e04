"""The providers that `client.provider` can name: where each is, and how it departs from the API that it speaks."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Quirks:
    """How a provider's Chat Completions route differs from what the `chat` dialect writes."""

    refused: tuple[str, ...] = ()
    """Sampling keys with which every call fails."""
    ignored: tuple[str, ...] = ()
    """Sampling keys that it accepts, to no effect."""
    seed_field: str = "seed"
    unset_cap: int | None = None
    """Where it may cut a reply off if the request sets no cap."""
    needs_reasoning: bool = False
    """In a request with tools, every assistant turn must carry its `reasoning_content`."""
    empty_turn: str = ""
    """What to send for an assistant turn that has neither text nor tool calls."""


@dataclass(frozen=True)
class Provider:
    url: str
    """The base URL. With `url_var`, a template for that variable's value."""
    key_var: str | None = None
    """None for a server that users run themselves."""
    api: str = "chat"
    url_var: str | None = None
    domains: tuple[str, ...] = ()
    """Endings of the host and port by which it is known too. No key is sent on their account."""
    lists_all: bool = True
    """Whether a model that `/models` leaves out is a mistake."""
    price_list: str | None = None
    """Its id in genai-prices."""
    names_a_model: bool = False
    """Its name is also a model's, as in Ollama's `mistral:7b`."""
    quirks: Quirks = field(default_factory=Quirks)


_NOT_OPENAI = ("top_k", "min_p")
_PENALTIES = ("presence_penalty", "frequency_penalty")

PROVIDERS: Mapping[str, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", "responses", price_list="openai",
        quirks=Quirks(refused=_NOT_OPENAI),
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic", price_list="anthropic",
        lists_all=False,  # aliases are left out
        quirks=Quirks(ignored=("seed", "logprobs", "reasoning_effort", *_PENALTIES)),
    ),
    "google": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", price_list="google",
        quirks=Quirks(refused=("seed", "frequency_penalty", *_NOT_OPENAI)),
    ),
    "azure": Provider(
        "{}/openai/v1", "AZURE_OPENAI_API_KEY", url_var="AZURE_OPENAI_ENDPOINT", price_list="azure",
        domains=(".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"),
        lists_all=False,  # requests name a deployment, and the list holds models
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", price_list="openrouter"),
    "deepseek": Provider(
        "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", price_list="deepseek",
        quirks=Quirks(needs_reasoning=True),
    ),
    "groq": Provider(
        "https://api.groq.com/openai/v1", "GROQ_API_KEY", price_list="groq",
        quirks=Quirks(refused=_NOT_OPENAI, ignored=_PENALTIES),
    ),
    "mistral": Provider(
        "https://api.mistral.ai/v1", "MISTRAL_API_KEY", price_list="mistral", names_a_model=True,
        quirks=Quirks(refused=("min_p",), seed_field="random_seed", empty_turn=" "),
    ),
    "together": Provider(
        "https://api.together.ai/v1", "TOGETHER_API_KEY", price_list="together", domains=("api.together.xyz",),
        quirks=Quirks(unset_cap=2048),
    ),
    "prime": Provider("https://api.pinference.ai/api/v1", "PRIME_API_KEY"),
    "vllm": Provider("http://localhost:8000/v1"),
    "sglang": Provider("http://localhost:30000/v1"),
    "llamacpp": Provider("http://localhost:8080/v1"),
    "ollama": Provider("http://localhost:11434/v1", domains=(":11434",), quirks=Quirks(ignored=_NOT_OPENAI)),
}  # fmt: skip

UNKNOWN = Provider("")

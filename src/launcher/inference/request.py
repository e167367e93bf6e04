"""Checks a request to the embedded model. An unsupported field that would change the reply is refused."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from evalstream.dialects.base import IncomingRequest
from launcher.inference.batching import GenerationRequest, Sampler
from launcher.inference.model import Model

DEFAULT_MAX_TOKENS = 512  # a small model often loops, and would fill its window for minutes
DEFAULT_TEMPERATURE = 0.6  # rollouts differ, yet a small model stays coherent
_MIN_TEMPERATURE = 1e-4  # dividing by less overflows
_MIN_TOP_P = 1e-6  # far less is 0 in single precision, which CTranslate2 refuses

_IGNORED = {"user", "metadata", "store", "service_tier", "parallel_tool_calls", "prompt_cache_key", "safety_identifier"}
# Unsupported fields, with the values at which they change nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "best_of": [1],
    "tool_choice": ["none", "auto"],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "min_p": [0],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "response_format": [{"type": "text"}],
}

Count = Annotated[int, Meta(ge=1)]


class Refusal(Exception):
    def __init__(self, message: str, code: str = "invalid_request_error", status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class Part(msgspec.Struct):
    type: str
    text: str = ""


class Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[Any] | None = None

    def plain(self) -> dict[str, str]:
        parts = self.content if isinstance(self.content, list) else [Part("text", self.content or "")]
        if self.tool_calls or self.role == "tool":
            raise Refusal("the embedded server does not support tool calls")
        for part in parts:
            if part.type != "text":
                raise Refusal(f"the embedded server reads only text, not content of type {part.type!r}")
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": "\n".join(part.text for part in parts)}


class _Settings(msgspec.Struct, kw_only=True):
    """The fields that both routes take."""

    stop: tuple[str, ...]
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    seed: int | None = None
    chat_template_kwargs: dict[str, Any] = {}

    def sampler(self, model: Model) -> Sampler:
        given = {key: value for key in ("temperature", "top_p", "top_k") if (value := getattr(self, key)) is not None}
        chosen = {"temperature": DEFAULT_TEMPERATURE, "top_p": 1, "top_k": 0} | model.info.sampling | given
        if chosen["temperature"] < _MIN_TEMPERATURE or chosen["top_k"] == 1:
            return Sampler(0, seed=self.seed)
        top_k = int(chosen["top_k"]) if 0 < chosen["top_k"] < model.vocabulary_size else 0
        return Sampler(chosen["temperature"], max(chosen["top_p"], _MIN_TOP_P), top_k, self.seed)


class ChatRequest(_Settings):
    messages: list[Message]
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None

    def prepare(self, model: Model) -> GenerationRequest:
        """Render and tokenise the prompt, and choose the cap and the sampler. Raises Refusal."""
        if model.template is None:
            raise Refusal('this model has no chat template; for a base model, set client.api to "completions"')
        messages = [message.plain() for message in self.messages]
        try:
            prompt = model.encode(model.template.render(messages, self.chat_template_kwargs))
        except Exception as error:  # a template is code, and may raise anything
            raise Refusal(f"the model's chat template refused the messages: {error}") from None
        cap = _choose_cap(model, prompt, self.max_completion_tokens or self.max_tokens)
        return GenerationRequest(prompt, cap, self.sampler(model), self.stop)


class Prompt(msgspec.Struct):
    content: str | list[int]


class TextRequest(_Settings):
    messages: list[Prompt]
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    echo: bool = False
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None

    def __post_init__(self) -> None:
        scores_prompt = self.echo and self.logprobs is not None and self.max_tokens in (0, 1) and not self.temperature
        if not scores_prompt and (self.echo or self.logprobs is not None or self.max_tokens == 0):
            raise Refusal(
                "the embedded server takes 'echo', 'logprobs' and a 'max_tokens' of 0 only to score a prompt: "
                "set echo and logprobs, with max_tokens 0 or 1 and no temperature above 0",
                "unsupported_parameter",
            )

    def prepare(self, given: str | list[int], model: Model) -> GenerationRequest:
        """Tokenise one of the prompts, and choose the cap and the sampler. Raises Refusal."""
        prompt = model.encode(given, add_special_tokens=True) if isinstance(given, str) else given
        if not all(0 <= token < model.vocabulary_size for token in prompt):
            raise Refusal(f"a token id in the prompt is not between 0 and {model.vocabulary_size - 1}")
        cap = _choose_cap(model, prompt, self.max_tokens)
        return GenerationRequest(prompt, cap, self.sampler(model), self.stop, True, self.logprobs)


def _choose_cap(model: Model, prompt: list[int], asked: int | None) -> int:
    """The cap that was asked for, or the default. Raises Refusal if the prompt is empty or leaves no room."""
    if not prompt:
        raise Refusal("the request makes an empty prompt")
    window, least = model.info.window, 1 if asked is None else asked
    if len(prompt) + least > window:
        raise Refusal(
            f"This model's maximum context length is {window} tokens, and the request needs "
            f"{len(prompt) + least} ({len(prompt)} in the messages, {least} in the completion).",
            "context_length_exceeded",
        )
    return min(DEFAULT_MAX_TOKENS, window - len(prompt)) if asked is None else asked


Checked = TypeVar("Checked", bound=_Settings)


def check_request(request: IncomingRequest, kind: type[Checked]) -> Checked:
    given = {key: value for key, value in request.options.items() if key not in _IGNORED}
    given |= {"messages": request.messages, "stop": request.stop} | ({"tools": request.tools} if request.tools else {})
    for key, value in given.items():
        if key not in kind.__struct_fields__ and value not in _NEUTRAL.get(key, ()):
            raise Refusal(f"the embedded server does not support {key!r}", "unsupported_parameter")
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise Refusal(str(error)) from None

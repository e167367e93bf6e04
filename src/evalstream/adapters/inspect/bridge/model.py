"""Inspect's model provider for our seats: each `generate` is one recorded call of the episode."""

import json
from typing import Any

from inspect_ai.model import (
    ChatCompletionChoice,
    ChatMessageAssistant,
    ContentReasoning,
    ContentText,
    Logprobs,
    ModelAPI,
    ModelOutput,
    ModelUsage,
    modelapi,
)
from inspect_ai.util import LimitExceededError

from evalstream import LimitReached, Reply
from evalstream.adapters.inspect import refusals
from evalstream.adapters.inspect.bridge import internals
from evalstream.adapters.inspect.bridge.context import InspectError, SampleContext, current, grading
from evalstream.system.json_values import digest

_SAMPLING = {
    "frequency_penalty": "frequency_penalty",
    "logprobs": "logprobs",
    "max_tokens": "max_completion_tokens",
    "presence_penalty": "presence_penalty",
    "reasoning_effort": "reasoning_effort",
    "seed": "seed",
    "stop_seqs": "stop",
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
}
"""Our sampling key for each field of `GenerateConfig`."""
_BODY = ("logit_bias", "top_logprobs", "verbosity")


class _SeatAPI(ModelAPI):  # type: ignore[misc]
    def __init__(self, model_name: str, under_test: bool = False, **ignored: Any) -> None:
        super().__init__(model_name)
        self._under_test = under_test

    async def generate(self, input: list[Any], tools: list[Any], tool_choice: Any, config: Any) -> Any:
        context = current.get()
        seat = "agent" if self._under_test and not grading.get() else "judge"
        try:
            if seat == "judge" and not context.has_judge:
                raise InspectError("the task calls a grader; set --env.taskset.judge true and --env.judge.model")
            if reasons := refusals.of_config(vars(config)):
                raise InspectError(reasons[0])
            reply = await context.episode.complete(
                await _prompt(context, input), seat=seat, **_call_options(config, tools, tool_choice)
            )
            return _output(context, self.model_name, reply, tools)
        except LimitReached as limit:
            if seat == "judge":
                raise context.fail(InspectError(f"the grader reached its limit: {limit.stop}")) from None
            if limit.stop == "context":  # agents look for this, and may go on with fewer messages
                return ModelOutput.from_content(self.model_name, "", stop_reason="model_length")
            raise LimitExceededError("custom", value=0, limit=0, message=str(limit)) from None
        except Exception as error:
            context.fail(error)
            raise


seat_api: Any = modelapi(name="evalstream")(_SeatAPI)


def _call_options(config: Any, tools: list[Any], tool_choice: Any) -> dict[str, Any]:
    given = {name: value for name, value in vars(config).items() if value is not None}
    sampling = {ours: given[theirs] for theirs, ours in _SAMPLING.items() if theirs in given}
    in_body = (*_BODY, "parallel_tool_calls") if tools else _BODY
    if body := {name: given[name] for name in in_body if name in given} | given.get("extra_body", {}):
        sampling["extra_body"] = body
    options: dict[str, Any] = {"sampling": sampling}
    if tools:
        options["tools"] = [
            _function(
                name=tool.name, description=tool.description, parameters=internals.json_schema_dump(tool.parameters)
            )
            for tool in tools
        ]
        named = not isinstance(tool_choice, str)
        options["tool_choice"] = _function(name=tool_choice.name) if named else tool_choice.replace("any", "required")
    if wanted := config.response_schema:
        schema = wanted.model_dump(include={"name", "description", "strict"}, exclude_none=True)
        schema["schema"] = internals.json_schema_dump(wanted.json_schema)
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    return options


def _function(**fields: Any) -> dict[str, Any]:
    return {"type": "function", "function": fields}


async def _prompt(context: SampleContext, messages: list[Any]) -> list[Any]:
    prompt: list[Any] = []
    for message in messages:
        written = _chat_message(message)
        parsed, reply = context.replies.get(message.id, (None, None))
        if message.role == "tool":
            written["content"] = await _recorded_result(context, message.id, written["content"], prompt)
        # A reply that the solver left alone goes back as it came, with whatever its provider must see again.
        prompt.append(reply if written == parsed else written)
    return prompt


async def _recorded_result(context: SampleContext, message_id: str, text: str, before: list[Any]) -> str:
    """What the tool said the first time. A replay runs it again, and may get another date or process id."""

    async def tool_result(prompt_digest: str) -> str:
        return text

    if (message_id, text) not in context.tool_results:
        context.tool_results[message_id, text] = await context.episode.once(tool_result, digest(before))
    return context.tool_results[message_id, text]


def _chat_message(message: Any) -> dict[str, Any]:
    written = {"role": message.role, "content": message.text}
    if message.role == "user" and not isinstance(message.content, str):
        written["content"] = [_content_part(part) for part in message.content]
    elif message.role == "tool":
        written["tool_call_id"] = str(message.tool_call_id)
        if message.error:
            written["content"] = f"Error: {message.error.message}"
    elif message.role == "assistant" and message.tool_calls:
        written["tool_calls"] = [
            {"id": call.id, **_function(name=call.function, arguments=json.dumps(call.arguments))}
            for call in message.tool_calls
        ]
    return written


def _content_part(part: Any) -> dict[str, Any]:
    match part.type:
        case "text":
            return {"type": "text", "text": part.text}
        case "image":
            return {"type": "image_url", "image_url": {"url": part.image, "detail": part.detail}}
    raise InspectError(f"a message holds {part.type} content, and only text and images can be sent")


def _output(context: SampleContext, model: str, reply: Reply, tools: list[Any]) -> Any:
    calls = [internals.parse_tool_call(call.id, call.name, call.arguments, tools) for call in reply.tool_calls]
    text = reply.text or str(reply.message.get("refusal") or "")
    content = [ContentReasoning(reasoning=reply.reasoning), ContentText(text=text)] if reply.reasoning else text
    message = ChatMessageAssistant(content=content, tool_calls=calls or None, model=model, source="generate")
    context.replies[message.id] = _chat_message(message), reply.as_message()
    has_logprobs = isinstance(reply.logprobs, dict) and reply.logprobs.get("content")
    choice = ChatCompletionChoice(
        message=message,
        stop_reason=internals.as_stop_reason(reply.finish_reason),
        logprobs=Logprobs(content=reply.logprobs["content"]) if has_logprobs else None,
    )
    read, wrote = (reply.usage.prompt_tokens or 0, reply.usage.completion_tokens or 0) if reply.usage else (0, 0)
    usage = ModelUsage(input_tokens=read, output_tokens=wrote, total_tokens=read + wrote)
    return ModelOutput(model=model, choices=[choice], usage=usage)

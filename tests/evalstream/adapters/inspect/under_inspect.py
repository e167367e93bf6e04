"""Runs tasks under Inspect itself, and prints each one's metrics. Arguments: the model's URL, and the tasks as JSON.

Inspect's OpenAI provider needs a newer `openai` than verifiers allows, so this one posts what that one's own
functions write, and parses the reply with them too.
"""

import json
import sys

import httpx
import inspect_ai
from inspect_ai.model import ModelAPI, _openai, modelapi
from openai.types.chat import ChatCompletion


@modelapi(name="scripted")
class Scripted(ModelAPI):
    def __init__(self, model_name, **ignored):
        super().__init__(model_name)

    async def generate(self, input, tools, tool_choice, config):
        body = _openai.openai_completion_params(self.model_name, config, bool(tools))
        body["messages"] = await _openai.messages_to_openai(input)
        if tools:
            body["tools"] = _openai.openai_chat_tools(tools)
            body["tool_choice"] = _openai.openai_chat_tool_choice(tool_choice)
        async with httpx.AsyncClient(trust_env=False, timeout=None) as client:
            answer = (await client.post(f"{sys.argv[1]}/chat/completions", json=body)).json()
        reply = ChatCompletion.model_validate(
            {"id": "", "created": 0, "model": "", "object": "chat.completion"} | answer | {"usage": None}
        )
        return _openai.model_output_from_openai(reply, _openai.chat_choices_from_openai(reply, tools))


found = {}
for name, args in json.loads(sys.argv[2]).items():
    roles = {"grader": "scripted/judge"}
    [log] = inspect_ai.eval(
        f"inspect_evals/{name}", "scripted/policy", task_args=args, model_roles=roles, display="none"
    )
    assert log.status == "success", log.error
    found[name] = {
        "/".join([*dict.fromkeys([score.scorer, score.name]), key]): metric.value
        for score in log.results.scores
        for key, metric in score.metrics.items()
    }
print(json.dumps(found))

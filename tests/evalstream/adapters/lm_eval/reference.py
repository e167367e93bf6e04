"""Runs lm-eval itself on the scripted model, in the current folder: python reference.py URL OUTPUT TASK..."""

import json
import sys
from pathlib import Path

import httpx
import lm_eval
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks import TaskManager

from rig.echo_servers import ToyModel

FOLDERS = ["arc", "glue/cola", "gsm8k", "lambada", "mmlu/default", "translation", "winogrande"]


class Scripted(TemplateLM):
    """lm-eval splits the tokens between context and continuation. Its own API client needs a real tokenizer."""

    eot_token_id = b"<|endoftext|>"
    loglikelihood_rolling = None

    def __init__(self, url):
        super().__init__()
        self.http, self.toy = httpx.Client(base_url=url, trust_env=False), ToyModel("vllm")

    def ask(self, **body):
        return self.http.post("completions", json=body).json()["choices"][0]

    def tok_encode(self, string, **_):
        return self.toy.tokens(string)

    def _loglikelihood_tokens(self, requests, **_):
        found = []
        for texts, context, _continuation in requests:
            listed = self.ask(prompt=["".join(texts)], echo=True)["logprobs"]
            own, top = (listed[field][len(context) : -1] for field in ("token_logprobs", "top_logprobs"))
            found.append((sum(own), all(mine == max(best.values()) for mine, best in zip(own, top, strict=True))))
        return found

    def generate_until(self, requests, **_):
        replies = []
        for request in requests:
            given = normalize_gen_kwargs(request.args[1])
            fields = {"stop": given["until"], "max_tokens": given["max_gen_toks"], "temperature": given["temperature"]}
            replies.append(self.ask(prompt=request.args[0], **fields)["text"])
        return replies


if __name__ == "__main__":
    url, output, *tasks = sys.argv[1:]
    own = [Path(lm_eval.__path__[0], "tasks", folder) for folder in FOLDERS]  # indexing them all is slow
    manager = TaskManager(include_path=[*own, "mine"], include_defaults=False)
    ran = lm_eval.simple_evaluate(Scripted(url), tasks=tasks, task_manager=manager, bootstrap_iters=0)
    Path(output).write_text(json.dumps(ran["results"], default=float))

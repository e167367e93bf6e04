"""A toy language model behind /v1/completions, listed as each real server lists it.

The behaviour is that of vLLM 0.35 (`completion/serving.py`, `engine/logprobs.py`) and SGLang 1.0 (`openai/utils.py`).
"""

import codecs
import re
import zlib
from itertools import accumulate

from evalstream import likelihood
from evalstream.system.json_values import canonical
from orchestrator.client import plain_text
from rig.client import a_call, with_client
from rig.model import failure

_WORDS = [" Paris", "Paris", " Par", "Par", " Rome", " is", ":\n", " café"]


class ToyModel:
    """Its tokens are a few words, and single bytes. It always finds " Paris" the likeliest."""

    def __init__(self, server, bos=None, special="<|endoftext|>", sentencepiece=False):
        self.server, self.bos, self.sentencepiece = server, bos, sentencepiece
        self._token = re.compile(b"|".join([*(re.escape(word.encode()) for word in [special, *_WORDS]), b"."]), re.S)
        self.bodies = []

    def tokens(self, text):
        return [*([self.bos.encode()] if self.bos else []), *self._token.findall(text.encode())]

    def logprobs(self, tokens):
        """Each depends on all that comes before, so that no wrong boundary gives the right sum."""
        noise = [zlib.crc32(b"|".join(tokens[: at + 1])) % 1000 / 1000 for at in range(len(tokens))]
        return [None, *(-0.5 if tokens[at] == b" Paris" else -1 - noise[at] for at in range(1, len(tokens)))]

    def serve(self, model):
        model.routes["/v1/completions"] = self._answer
        return self

    async def _answer(self, request):
        self.bodies.append(body := await request.json())
        if self.server == "sglang" and (body["max_tokens"] < 1 or not any(body["prompt"])):
            return failure(400, "max_tokens must be positive, and the prompt cannot be empty")
        prompts = [self.tokens(prompt) for prompt in body["prompt"]]
        choices = [
            {"index": index, "text": " Paris", "finish_reason": "length", "logprobs": self._list([*tokens, b" Paris"])}
            for index, tokens in enumerate(prompts)
        ]
        return {
            "choices": choices,
            "usage": {"prompt_tokens": sum(map(len, prompts)), "completion_tokens": len(prompts)},
        }

    def _list(self, tokens):
        if self.server == "llama.cpp":
            return {"content": [{"token": " Paris", "logprob": -0.5, "top_logprobs": []}]}
        if self.server == "ollama":
            return None
        texts, own = self._spell(tokens), self.logprobs(tokens)
        top = [None, *({" Paris": -0.5} for _ in tokens[1:])]
        offsets = [-1] * len(tokens) if self.server == "sglang" else [0, *accumulate(map(len, texts[:-1]))]
        listed = {"tokens": texts, "token_logprobs": own, "top_logprobs": top, "text_offset": offsets}
        return {key: values[-1:] for key, values in listed.items()} if self.server == "generated only" else listed

    def _spell(self, tokens):
        if self.server != "sglang":  # the token that completes a character gets all of it
            return list(map(codecs.getincrementaldecoder("utf-8")().decode, tokens))
        texts = [token.decode("latin-1" if len(token) == 1 else "utf-8") for token in tokens]
        return [text.removeprefix(" ") for text in texts] if self.sentencepiece else texts


def likelihoods(url, *asked, model="scripted", **config):
    """For each (context, continuations), in turn and on one client: the likelihoods, and the call's usage."""

    async def work(client):
        client.model = model
        found = []
        for context, continuations in asked:
            call = a_call()
            call.messages = [canonical(likelihood.write_request(context, continuations))]
            completion = await plain_text.complete(client, call)
            found.append((likelihood.read_reply(completion.reply), completion.usage))
        return found

    return with_client([url], work, **config)

"""Answers a likelihood request from a server's completions route, in one HTTP call wherever that is enough."""

from collections.abc import Sequence
from typing import cast

from evalstream import likelihood
from evalstream.dialects import echo
from evalstream.dialects.base import Completion, Dialect
from evalstream.dialects.echo import ScoredPrompt
from evalstream.likelihood import Likelihood
from evalstream.messages import text_of
from evalstream.results.tally import Spend
from evalstream.system.json_values import dumps, loads
from orchestrator.client.call import CompletionRequest
from orchestrator.client.faults import Fault
from orchestrator.client.model import ModelClient

_END_OF_TEXT = "<|endoftext|>"  # what precedes a document in GPT-2, NeoX, Qwen, OLMo and SmolLM, which add no BOS
_WHERE_IT_WORKS = "Likelihoods need /v1/completions with `echo`, as on vLLM, SGLang or a local/ model"


class LikelihoodScorer:
    def __init__(self, client: ModelClient) -> None:
        self._client = client.on_route(cast(Dialect, echo))
        self._opening: str | None = None

    async def complete(self, call: CompletionRequest) -> Completion:
        """Get the reply to a message with the role `likelihood`. Raises Fault or OutOfTime."""
        *system, message = map(loads, call.messages)
        context, continuations = message.get("content"), message.get("continuations", ())
        try:
            likelihood.write_request(context, continuations)
        except (TypeError, ValueError) as error:
            raise Fault("request", str(error)) from None
        context = "\n\n".join([*(text_of(earlier.get("content")) for earlier in system), context])
        calls = _Calls(self._client, call)
        # Tokenizers join a space to the word after it, so a context's last white space counts as the continuation's.
        kept = context.rstrip()
        found = await self._score(calls, kept, [context[len(kept) :] + text for text in continuations])
        return Completion(likelihood.write_reply(continuations, found), calls.spend.total, seconds=calls.seconds)

    async def _score(self, calls: "_Calls", context: str, continuations: Sequence[str]) -> list[Likelihood]:
        context = context or await self._opening_text(calls)
        texts = list(dict.fromkeys(continuations))
        wholes = dict(zip(texts, await calls.score([context + text for text in texts]), strict=True))
        starts = {text: whole.start_of(text) if context else 1 for text, whole in wholes.items()}
        if unclear := [text for text in texts if starts[text] is None]:
            [alone] = await calls.score([context])
            starts |= {text: wholes[text].start_after(alone) for text in unclear}
        if 0 in starts.values():  # a continuation begins inside the very first token, which has no probability
            if context.startswith(opening := await self._opening_text(calls)):
                raise Fault("request", f"the tokens of {context!r:.80} cannot be told from its continuation's")
            return await self._score(calls, opening + context, continuations)
        return [wholes[text].likelihood_from(starts[text] or 0) for text in continuations]

    async def _opening_text(self, calls: "_Calls") -> str:
        """What to put before a text so that its first token is scored. Empty if the server puts a BOS token there."""
        if self._opening is None:
            [probe] = await calls.score([_END_OF_TEXT])
            if probe.tokens == [_END_OF_TEXT]:
                self._opening = _END_OF_TEXT
            elif len(probe.tokens) > 1 and not _END_OF_TEXT[:-1].startswith(probe.tokens[0].strip()):
                self._opening = ""
            else:
                raise Fault(
                    "request",
                    f"{self._client.model} cannot score a text's first token, as it adds no BOS token and has no "
                    f"{_END_OF_TEXT}; begin the context with the token that it was trained to see there",
                )
        return self._opening


class _Calls:
    """The HTTP calls for one likelihood request, which are recorded as one turn."""

    def __init__(self, client: ModelClient, call: CompletionRequest) -> None:
        self.spend = Spend()
        self.seconds = 0.0
        self._client = client
        self._call = call
        self._admit, call.admit = call.admit, self._admit_unless_paid_for
        self._is_paid_for = False

    async def score(self, prompts: Sequence[str]) -> list[ScoredPrompt]:
        self._call.messages = [dumps({"content": prompt, "role": "likelihood"}) for prompt in prompts]
        try:
            completion = await self._client.complete(self._call)
        except Fault as fault:
            if fault.status in (404, 405):
                fault.message += f". {_WHERE_IT_WORKS}."
            raise
        scored: list[ScoredPrompt] = completion.reply.logprobs or []
        if len(scored) != len(prompts):
            complaint = f"{self._client.endpoint.name} ignores `echo`: it gave no log-probabilities for the prompt"
            self._call.on_fault(
                ignored := Fault("fatal", f"{complaint}. {_WHERE_IT_WORKS}; llama.cpp and Ollama lack it.")
            )
            raise ignored
        self._is_paid_for = True
        self._call.seconds_left -= completion.seconds
        self.seconds += completion.seconds
        self.spend.add(completion.usage)
        return scored

    def _admit_unless_paid_for(self) -> None:
        """A run that is stopping still makes one try at the next call, or the replies so far would be lost."""
        if not self._is_paid_for:
            self._admit()
        self._is_paid_for = False

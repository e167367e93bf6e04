"""Calls one model at one endpoint, and retries each call until there is a reply or a final fault."""

import asyncio
import copy
import functools
import logging
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evalstream.config.client import ClientConfig, Sampling
from evalstream.dialects import DEFAULT_DIALECT
from evalstream.dialects.base import Completion, Dialect, NoReply, OutgoingRequest, UnsupportedRequest
from evalstream.system import running_time
from orchestrator.client.call import CompletionRequest, OutOfTime
from orchestrator.client.call_clock import CallClock, Liveness
from orchestrator.client.dropped_start import PromptCounts
from orchestrator.client.failed_generation import reply_for
from orchestrator.client.faults import (
    KEY_ADVICE,
    MODELS_DOING,
    RETRYABLE,
    Cause,
    Fault,
    from_no_reply,
    from_response,
    refused_field,
    room_left,
)
from orchestrator.client.finish_reasons import FinishReasons
from orchestrator.client.health import EndpointHealth
from orchestrator.client.http import Host, Streaming
from orchestrator.client.pacing import SharedCheck
from orchestrator.client.prices import Pricing, cost_at
from orchestrator.client.refusals import Refusals, harmless_prompt
from orchestrator.client.replicas import Replicas
from orchestrator.client.reply_warnings import ReplyWarnings
from orchestrator.client.retries import CallRetries
from orchestrator.client.secrets import Redactor
from orchestrator.client.uncarried import warn_of_uncarried

log = logging.getLogger("evalstream")

_CHECK_SECONDS = 60.0  # for the reply to a harmless prompt
_LEAST_RESPONSES_CAP = 16  # OpenAI's Responses API, and gateways to it, refuse less without asking the model
_MAX_CAP_LOWERINGS = 16
_QUOTED_CHARACTERS = 1000  # of a server's error message


@dataclass(slots=True)
class _Learnt:
    """What a client has found out about its endpoint. Clients derived from it share this."""

    replicas: Replicas
    optional: list[str]
    """The dialect's optional fields that the server has not refused."""
    liveness: list[Liveness]
    """One for each replica."""
    default_cap: int | None
    has_replied: bool = False
    finish_reasons: FinishReasons = field(default_factory=FinishReasons)
    prompt_counts: PromptCounts = field(default_factory=PromptCounts)
    refusals: Refusals = field(default_factory=Refusals)
    outage_check: SharedCheck = field(default_factory=SharedCheck)
    warned_of_keys: set[str] = field(default_factory=set)
    reply_warnings: ReplyWarnings = field(default_factory=ReplyWarnings)


class ModelClient:
    def __init__(
        self,
        model: str,
        config: ClientConfig,
        sampling: Sampling,
        hosts: Sequence[Host],
        endpoint: EndpointHealth,
        redact: Redactor,
        *,
        dialect: Dialect = DEFAULT_DIALECT,
        verify_weights: Callable[[], Awaitable[None]] | None = None,
        listed_cap: int | None = None,
        list_pricing: Pricing | None = None,
        learnt: _Learnt | None = None,
    ) -> None:
        """`listed_cap` is the longest reply that the server lists for the model."""
        self.model = model
        """The name that requests carry."""
        self.config = config
        self.hosts = hosts
        self.endpoint = endpoint
        self.verify_weights = verify_weights
        """Awaited after each reply. It raises if the reply may have come from the wrong weights."""
        self._sampling = sampling
        self._redact = redact
        self._list_pricing = list_pricing
        self._dialect = dialect
        self._fields = dialect.sampling_fields(sampling)
        optional = dialect.optional_fields(capped=True, stream=config.stream)  # any call may bring a cap
        liveness = [Liveness(functools.partial(self._answers_probe, replica)) for replica in range(len(hosts))]
        cap = dialect.DEFAULT_CAP
        self._learnt = learnt or _Learnt(Replicas(len(hosts)), optional, liveness, cap and (listed_cap or cap))
        warn_of_uncarried(config.api, sampling, self._learnt.warned_of_keys)

    def derive(
        self,
        *,
        model: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        verify_weights: Callable[[], Awaitable[None]] | None = None,
    ) -> "ModelClient":
        """A client for the same endpoint that shares what this one learns. What is not given stays as it is here."""
        sampling = self._sampling.model_copy(update={"extra_body": {**self._sampling.extra_body, **(extra_body or {})}})
        return ModelClient(
            model or self.model,
            self.config,
            sampling,
            self.hosts,
            self.endpoint,
            self._redact,
            dialect=self._dialect,
            verify_weights=verify_weights or self.verify_weights,
            list_pricing=self._list_pricing,
            learnt=self._learnt,
        )

    def on_route(self, dialect: Dialect) -> "ModelClient":
        """A client for another route of the same server, which streams nothing and sends no sampling but its own."""
        other = copy.copy(self)
        other.config = self.config.model_copy(update={"stream": False})
        other._dialect, other._fields = dialect, dialect.sampling_fields(self._sampling)
        other._sampling = self._sampling.model_copy(update={"max_completion_tokens": None})
        other._learnt = replace(self._learnt, optional=[], default_cap=None, has_replied=False)
        return other

    async def complete(self, call: CompletionRequest) -> Completion:
        """Get one reply, retrying as the config allows. Raises Fault or OutOfTime."""
        cap, retries, failovers, lowerings = self._sampling.max_completion_tokens, None, 0, 0
        if cap is None and call.options:
            cap = call.options.sampling.max_completion_tokens
        cap = cap or self._learnt.default_cap
        endpoint, successes, replicas = self.endpoint, self.endpoint.successes, self._learnt.replicas
        while True:
            await endpoint.pacer.wait()
            call.admit()
            optional = self._optional_fields(cap)
            replica = call.replicas[endpoint.name] = replicas.choose(call.replicas.get(endpoint.name))
            try:
                completion = await self._draw(call, cap, optional, replica)
                if completion.reply.finish_reason is None:
                    again = functools.partial(self._draw_again, call, cap, optional, replica)
                    completion = await self._learnt.finish_reasons.confirm(completion, endpoint.name, again)
            except Fault as fault:
                if self._drop_refused_field(fault, optional):
                    continue
                may_lower = fault.cause == "context" and lowerings < _MAX_CAP_LOWERINGS
                if may_lower and cap and (lower := room_left(fault.message, cap)):
                    cap, lowerings = lower, lowerings + 1
                    continue
                self._report(call, fault, self.hosts[replica])
                if fault.cause == "request" and fault.status:
                    await self._learnt.refusals.add(fault, functools.partial(self._refuses_any_prompt, call, cap))
                if fault.cause not in RETRYABLE:
                    raise
                if fault.cause != "rate_limit" and replicas.failed(replica) and failovers < len(self.hosts) - 1:
                    failovers += 1
                    continue
                retries = retries or CallRetries(endpoint, self.config, successes, self._is_up)
                await retries.wait(fault)
                continue
            if self.verify_weights is not None:
                call.sending = True
                await self.verify_weights()
                call.sending = False
            replicas.succeeded(replica)
            self._learnt.has_replied = True
            self._learnt.refusals.count = 0
            endpoint.succeeded()
            completion.lowered_cap = cap if lowerings else None
            self._learnt.reply_warnings.check(endpoint.name, completion, cap)
            return completion

    def _optional_fields(self, cap: int | None) -> list[str]:
        return [name for name in self._learnt.optional if cap or name not in self._dialect.CAP_FIELDS]

    async def _draw(self, call: CompletionRequest, cap: int | None, optional: list[str], replica: int) -> Completion:
        """One try at the model's reply to the whole prompt, also where the server reports that reply as an error."""
        started, liveness = running_time.now(), self._learnt.liveness[replica]
        try:
            completion = await self._try(call, cap, optional, replica)
        except Fault as fault:
            if fault.cause not in MODELS_DOING:
                raise
            completion = reply_for(fault, cap, len(call.messages), has_tools=call.tools != b"[]")
            completion.seconds = liveness.replied(started)
            return completion
        completion.seconds = liveness.replied(started)
        self._learnt.finish_reasons.note(completion)
        self._learnt.prompt_counts.check(call.messages, completion.usage, call.earlier)
        return completion

    async def _draw_again(
        self, call: CompletionRequest, cap: int | None, optional: list[str], replica: int, fault: Fault
    ) -> Completion:
        self._report(call, fault, self.hosts[replica])
        await self.endpoint.pacer.wait()
        call.admit()
        return await self._draw(call, cap, optional, replica)

    async def _is_up(self) -> bool:
        return await self._learnt.outage_check.run(self._answers_probe)

    async def _answers_probe(self, replica: int | None = None) -> bool:
        """Whether this replica, or any, answers a request for the fewest tokens that it takes, if only to refuse it."""
        hello = [b'{"role":"user","content":"Hello"}']
        call = CompletionRequest(hello, b"[]", None, math.inf, None, lambda fault: None, lambda: None, {})
        own_cap = self._sampling.max_completion_tokens or self._learnt.default_cap
        # A server may refuse a small cap without asking the model, as Anthropic does one within `budget_tokens`.
        for cap in filter(None, (1, _LEAST_RESPONSES_CAP, own_cap)):
            if (cause := await self._fault_for(call, cap, replica)) != "request":
                break
        return cause not in RETRYABLE

    async def _refuses_any_prompt(self, call: CompletionRequest, cap: int | None) -> bool:
        """Whether the endpoint refuses this same request with a harmless prompt."""
        messages = harmless_prompt(call.messages, keep_media=not self._learnt.has_replied)
        return await self._fault_for(replace(call, messages=messages, seconds_left=math.inf), cap) == "request"

    async def _fault_for(self, call: CompletionRequest, cap: int | None, replica: int | None = None) -> Cause | None:
        """Try a request of our own, which is not recorded, and return why it failed if it did."""
        replica = self._learnt.replicas.choose(None) if replica is None else replica
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                await self._try(call, cap, self._optional_fields(cap), replica)
        except TimeoutError:
            return "timeout"
        except Fault as fault:
            return fault.cause
        return None

    async def _try(self, call: CompletionRequest, cap: int | None, optional: list[str], replica: int) -> Completion:
        host, dialect, stream = self.hosts[replica], self._dialect, self.config.stream
        request = OutgoingRequest(self.model, call.messages, call.tools, self._fields, cap, optional, call.seed, stream)
        request.continues = call.earlier is not None
        if options := call.options:
            warn_of_uncarried(self.config.api, options.sampling, self._learnt.warned_of_keys)
            request.sampling = dialect.sampling_fields(self._sampling.under(options.sampling))
            request.tool_choice, request.response_format = options.tool_choice, options.response_format
        clock = CallClock(self._learnt.liveness[replica], call.seconds_left, self.config.timeout)
        # For a stream, client.timeout limits silence and not length.
        streaming = Streaming(dialect.stream_reader, clock.note_progress if stream else None)
        call.sending = True
        self._learnt.replicas.in_flight[replica] += 1
        try:
            with clock:
                response = await host.request(dialect.PATH, dialect.write_request(request), streaming)
        except UnsupportedRequest as error:
            raise Fault("request", str(error)) from None
        except TimeoutError:
            call.sending = False  # a stop need not wait for the probes
            raise await self._error_for_overrun(call, clock, host) from None
        finally:
            call.sending = False
            self._learnt.replicas.in_flight[replica] -= 1
        completion = dialect.read_reply(response.json()) if response.status == 200 else None
        if completion is None:
            raise from_response(response.status, response.body, response.retry_after, proven=self._learnt.has_replied)
        if self.config.prices and (cost := cost_at(self.config.prices, completion.usage)) is not None:
            completion.usage.cost = cost  # in place of any that the server gave
        if self._list_pricing:
            completion.usage.estimated_cost = self._list_pricing(completion.usage)
        if isinstance(completion, NoReply):
            raise from_no_reply(completion)
        if dialect.amend_reply:
            dialect.amend_reply(completion, request)
        return completion

    async def _error_for_overrun(self, call: CompletionRequest, clock: CallClock, host: Host) -> Exception:
        """The error for a call that took too long: OutOfTime, which is scored, only if its host worked meanwhile."""
        cause = await clock.explain(call.met_stall)
        if cause == "timeout":
            return Fault("timeout", f"no reply within client.timeout ({self.config.timeout:g} s)")
        if cause == "deadline":
            call.on_fault(Fault("deadline", f"{host.name}: the episode's time ran out during the call"))
            return OutOfTime()
        call.met_stall = True
        if cause == "silent" and not self.endpoint.successes and len(self.hosts) == 1:
            return Fault("fatal", "it takes calls but answers none, so episodes would only run out of time")
        return Fault("timeout", "it answered nobody for a while, so the episode is not charged for this call")

    def _drop_refused_field(self, fault: Fault, sent: list[str]) -> bool:
        """If the server refused an optional field, leave it out from now on. Returns whether to try again at once."""
        if (name := refused_field(fault, sent)) is None:
            return False
        if not set(sent) <= set(self._learnt.optional):  # another call has dropped a field since this one was sent
            return True
        if [other for other in sent if other in self._dialect.CAP_FIELDS] == [name]:
            return False  # the cap is never dropped altogether
        log.info("%s does not take %s for %s; leaving it out", self.endpoint.name, name, self.model)
        self._learnt.optional = [other for other in self._learnt.optional if other != name]
        return True

    def _report(self, call: CompletionRequest, fault: Fault, host: Host) -> None:
        """Record a failed try. An overflow is no failure of the endpoint's, and is recorded as a limit or an error."""
        fault.message = f"{host.name}: {self._redact(fault.message)[:_QUOTED_CHARACTERS]}"
        if fault.cause == "context":
            return
        self.endpoint.failed(fault)
        call.on_fault(fault)
        if fault.status in (401, 403) and fault.cause == "fatal":
            fault.message += f". {self._key_hint()}"

    def _key_hint(self) -> str:
        if variable := self.config.api_key_var:
            return f"Check ${variable}." if os.environ.get(variable) else f"${variable} is not set."
        return KEY_ADVICE

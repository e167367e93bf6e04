"""One model at one endpoint: builds each request, and tries it until there is a reply or a final fault."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalstream.config.client import ClientConfig, Sampling
from evalstream.system.json_values import dumps
from orchestrator.client.faults import KEY_ADVICE, PASSING, Fault, from_response, room_left, unwanted_field
from orchestrator.client.health import EndpointHealth
from orchestrator.client.http import Host, Silence
from orchestrator.client.pacing import backoff
from orchestrator.client.replicas import Replicas
from orchestrator.client.replies import Completion, read_completion
from orchestrator.client.secrets import Redactor

log = logging.getLogger("evalstream")

_CAPS = ["max_tokens", "max_completion_tokens"]
_LONGEST_RETRY_AFTER = 900.0  # beyond this it is better to stop, and be resumed
_LOWERINGS = 16
_QUOTED = 1000
_SILENT_SECONDS = 60.0


class OutOfTime(Exception):
    """The episode's own deadline passed during the call."""


@dataclass(slots=True)
class CompletionRequest:
    messages: list[bytes]
    tools: bytes
    seed: int | None
    seconds_left: float
    may_lower_cap: bool
    """If prompt and cap do not fit together, that is the config's doing and not the policy's."""
    on_fault: Callable[[Fault], None]
    admit: Callable[[], None]
    """Called just before each try. It raises if no more calls may be made."""
    replicas: dict[str, int]
    """The replica of each endpoint that the episode last used."""
    sending: bool = False
    """A request is at the server, and may already be paid for."""


@dataclass(slots=True)
class _Learnt:
    """What a client has found out about its endpoint. Clients derived from it share this."""

    replicas: Replicas
    optional: list[str]
    last_heard: dict[Host, float]
    probes: dict[Host, asyncio.Task[bool]] = field(default_factory=dict)
    proven: bool = False
    warned_of_cap: bool = False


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
        verify_weights: Callable[[], Awaitable[None]] | None = None,
        learnt: _Learnt | None = None,
    ) -> None:
        self.model = model
        """The name that requests carry."""
        self.config = config
        self.hosts = hosts
        self.endpoint = endpoint
        self.verify_weights = verify_weights
        """Awaited after each reply. It raises if the reply may have come from the wrong weights."""
        self._sampling = sampling
        self._redact = redact
        self._cap = sampling.max_completion_tokens
        self._fields = sampling.model_dump(exclude_none=True, exclude={"max_completion_tokens", "seed", "extra_body"})
        self._fields |= sampling.extra_body
        # Some servers ignore the name that they do not know, so both are sent until one is objected to.
        optional = (_CAPS if self._cap else []) + (["stream_options"] if config.stream else [])
        self._learnt = learnt or _Learnt(Replicas(len(hosts)), optional, dict.fromkeys(hosts, time.monotonic()))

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
            verify_weights=verify_weights or self.verify_weights,
            learnt=self._learnt,
        )

    async def complete(self, call: CompletionRequest) -> Completion:
        """Raises Fault or OutOfTime."""
        cap, failures, moves, lowerings = self._cap, 0, 0, 0
        endpoint, successes = self.endpoint, self.endpoint.successes
        while True:
            await endpoint.pacer.wait()
            call.admit()
            optional = self._learnt.optional
            replica = call.replicas[endpoint.name] = self._learnt.replicas.choose(call.replicas.get(endpoint.name))
            try:
                completion = await self._try(call, cap, replica)
            except Fault as fault:
                if self._drop_unwanted(fault, optional):
                    continue
                lower = (
                    room_left(fault.message, cap) if fault.cause == "context" and call.may_lower_cap and cap else None
                )
                if lower and lowerings < _LOWERINGS:
                    cap, lowerings = lower, lowerings + 1
                    continue
                self._report(call, fault, self.hosts[replica])
                if (
                    fault.cause != "rate_limit"
                    and self._learnt.replicas.failed(replica)
                    and moves < len(self.hosts) - 1
                ):
                    moves += 1
                    continue
                # A 429 while others get through is only queueing.
                failures += fault.cause != "rate_limit" or successes == endpoint.successes
                successes = endpoint.successes
                await self._back_off(fault, failures)
                continue
            if self.verify_weights is not None:
                call.sending = True  # it is paid for, so a stop waits for it
                await self.verify_weights()
                call.sending = False
            self._learnt.replicas.succeeded(replica)
            self._learnt.proven, self._learnt.last_heard[self.hosts[replica]] = True, time.monotonic()
            endpoint.succeeded()
            completion.lowered_cap = cap if lowerings else None
            self._check_cap(completion, cap)
            return completion

    async def _try(self, call: CompletionRequest, cap: int | None, replica: int) -> Completion:
        host = self.hosts[replica]
        now, started = asyncio.get_running_loop().time(), time.monotonic()  # uvloop's clock moves once a turn
        latest = now + call.seconds_left
        call.sending = True
        self._learnt.replicas.calls[replica] += 1
        try:
            async with asyncio.timeout_at(min(latest, now + self.config.timeout)) as timeout:
                silence = Silence(timeout, self.config.timeout, latest) if self.config.stream else None
                response = await host.request("chat/completions", self._body(call, cap), silence)
        except TimeoutError:
            if timeout.when() == latest:
                raise await self._cut_off(call, host) from None
            raise Fault("timeout", f"no reply within client.timeout ({self.config.timeout:g} s)") from None
        finally:
            call.sending = False
            self._learnt.replicas.calls[replica] -= 1
        completion = read_completion(response.json(), self.config.prices) if response.status == 200 else None
        if completion is None:
            raise from_response(response.status, response.body, response.retry_after, proven=self._learnt.proven)
        completion.seconds = time.monotonic() - started
        return completion

    async def _cut_off(self, call: CompletionRequest, host: Host) -> Exception:
        """The policy answers for a slow reply, but not for a server that has stopped replying to anyone."""
        if time.monotonic() - self._learnt.last_heard[host] > _SILENT_SECONDS:
            if host not in self._learnt.probes or self._learnt.probes[host].done():
                self._learnt.probes[host] = asyncio.create_task(self._probe(host))
            if not await asyncio.shield(self._learnt.probes[host]):
                others = (
                    max(self._learnt.last_heard.values()) > self._learnt.last_heard[host]
                )  # then the call can go there
                complaint = "it takes calls but answers none, so episodes would only run out of time"
                return Fault("timeout" if others else "fatal", complaint)
        call.on_fault(Fault("deadline", f"{host.name}: the episode's time ran out during the call"))
        return OutOfTime()

    async def _probe(self, host: Host) -> bool:
        """Whether the server can still produce one token."""
        caps = {name: 1 for name in self._learnt.optional if name in _CAPS} or {"max_tokens": 1}
        body = dumps({"model": self.model, "messages": [{"role": "user", "content": "Hello"}], **caps})
        try:
            async with asyncio.timeout(_SILENT_SECONDS):
                alive = (await host.request("chat/completions", body)).status < 500
        except (TimeoutError, Fault):
            alive = False
        if alive:
            self._learnt.last_heard[host] = time.monotonic()
        return alive

    def _body(self, call: CompletionRequest, cap: int | None) -> bytes:
        fields: dict[str, Any] = {"model": self.model, **self._fields}
        for name in self._learnt.optional:
            fields[name] = cap if name in _CAPS else {"include_usage": True}
        if call.seed is not None:
            fields["seed"] = call.seed
        if self.config.stream:
            fields["stream"] = True
        tools = b"" if call.tools == b"[]" else b',"tools":' + call.tools
        return b"".join((dumps(fields)[:-1], tools, b',"messages":[', b",".join(call.messages), b"]}"))

    def _drop_unwanted(self, fault: Fault, sent: list[str]) -> bool:
        if (name := unwanted_field(fault, sent)) is None:
            return False
        if sent is not self._learnt.optional:  # another call has just learnt it
            return True
        if name in _CAPS and not all(cap in sent for cap in _CAPS):
            return False  # the cap is never dropped altogether
        log.info("%s does not take %s for %s; leaving it out", self.endpoint.name, name, self.model)
        self._learnt.optional = [other for other in sent if other != name]
        return True

    def _report(self, call: CompletionRequest, fault: Fault, host: Host) -> None:
        """Put a failed try on record, and raise unless another may do better."""
        fault.message = f"{host.name}: {self._redact(fault.message)[:_QUOTED]}"
        if fault.cause == "context":
            raise fault
        self.endpoint.failed(fault)
        call.on_fault(fault)
        if fault.status in (401, 403) and fault.cause == "fatal":
            fault.message += f". {self._key_hint()}"
        if fault.cause not in PASSING:
            raise fault

    async def _back_off(self, fault: Fault, failures: int) -> None:
        """Wait for the next try, or raise if there is to be none."""
        if fault.retry_after and fault.retry_after > _LONGEST_RETRY_AFTER:
            raise Fault("fatal", f"{fault.message}. It asks for a wait of {fault.retry_after:.0f} s.")
        delay = backoff(max(1, failures))
        if fault.retry_after or fault.cause == "rate_limit":
            self.endpoint.pacer.hold(fault.retry_after or delay)
            delay = 0
        if failures > self.config.max_retries:
            if self.endpoint.gave_up():
                raise Fault("fatal", f"calls keep failing at {fault.message}")
            raise fault
        await asyncio.sleep(delay)

    def _key_hint(self) -> str:
        if variable := self.config.api_key_var:
            return f"Check ${variable}." if os.environ.get(variable) else f"${variable} is not set."
        return KEY_ADVICE

    def _check_cap(self, completion: Completion, cap: int | None) -> None:
        used = completion.usage.completion_tokens
        if cap and used and used > cap + 1 and not self._learnt.warned_of_cap:
            self._learnt.warned_of_cap = True
            log.warning("%s ignores the token cap: it wrote %d tokens for a cap of %d", self.endpoint.name, used, cap)

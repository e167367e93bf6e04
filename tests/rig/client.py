"""The orchestrator's model client, driven without a run."""

import asyncio
import contextlib
import json
import math

import pytest

from evalstream.config.client import ClientConfig, Sampling
from orchestrator.client import http
from orchestrator.client.call import CompletionRequest
from orchestrator.client.faults import Fault
from orchestrator.client.health import EndpointHealth
from orchestrator.client.model import ModelClient
from orchestrator.client.secrets import Redactor


def with_client(urls, work, sampling=None, **config):
    async def main():
        async with contextlib.aclosing(http.Session()) as session:
            hosts = [http.Host(session, url, {"Authorization": "Bearer sk-secret"}) for url in urls]
            settings = ClientConfig(**config), Sampling(**sampling or {})
            return await work(
                ModelClient("scripted", *settings, hosts, EndpointHealth("endpoint"), Redactor(["sk-secret"]))
            )

    return asyncio.run(main())


def a_call(text="hi", earlier=None, seconds_left=math.inf, seen=None, replicas=None):
    message = json.dumps({"role": "user", "content": text}).encode()
    on_fault = (lambda fault: None) if seen is None else seen.append
    return CompletionRequest(
        [message], b"[]", None, seconds_left, earlier, on_fault, lambda: None, {} if replicas is None else replicas
    )


def ask(model, call=None, **options):
    return with_client([model.url], lambda client: client.complete(call or a_call()), **options)


def fault_of(model, call=None, **options):
    with pytest.raises(Fault) as caught:
        ask(model, call, **options)
    return caught.value

"""Settles the options that an episode gave for one model call against its seat's config. No I/O."""

import functools
from typing import Any

from pydantic import ValidationError

from evalstream.config.client import Sampling
from evalstream.dialects.base import UnsupportedRequest
from evalstream.errors import nearest
from evalstream.system.json_values import dumps, loads
from orchestrator.client.call import CallOptions
from orchestrator.models.seats import Seat


@functools.lru_cache(maxsize=256)
def settle_options(encoded: bytes, seat: Seat) -> CallOptions | None:
    """Keep the options that the seat's config leaves open, or return None if it leaves none.

    Raises UnsupportedRequest. The bytes of `CallOptions.encoded` go into the request's hash, so they are format.
    """
    given: dict[str, Any] = loads(encoded)
    body = seat.sampling.extra_body
    configured = {*seat.sampling.model_dump(exclude_defaults=True, exclude={"extra_body"}), *body}
    sampling = _read_sampling(given.pop("sampling", {})).model_dump(exclude_defaults=True, exclude=configured)
    if extra := {key: value for key, value in sampling.pop("extra_body", {}).items() if key not in configured}:
        sampling["extra_body"] = extra
    kept = {key: value for key, value in {"sampling": sampling, **given}.items() if value and key not in body}
    if not kept:
        return None
    # Not `canonical`: the order of a schema's properties is the order in which a model writes them.
    return CallOptions(dumps(kept), Sampling(**sampling), kept.get("tool_choice"), kept.get("response_format"))


def _read_sampling(keys: dict[str, Any]) -> Sampling:
    if "max_tokens" in keys:  # the name that most code uses
        keys = {"max_completion_tokens": keys.pop("max_tokens"), **keys}
    for key in keys.keys() - Sampling.model_fields:
        raise UnsupportedRequest(f"a call's sampling has no key {key!r}; {nearest(key, Sampling.model_fields)}")
    try:
        return Sampling.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        raise UnsupportedRequest(f"a call's sampling.{first['loc'][0]} is wrong: {first['msg']}") from None

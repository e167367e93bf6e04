"""Sampling keys that a dialect has no field for. They are refused or warned of, and never dropped silently."""

import logging

from evalstream.config.client import Sampling
from evalstream.dialects import load_dialect
from evalstream.errors import ConfigError

log = logging.getLogger("evalstream")

_HARMLESS = ("seed", "logprobs")  # without these, replies are still drawn from the distribution that was asked for


def _uncarried(api: str, sampling: Sampling) -> list[str]:
    values = {key: getattr(sampling, key, None) for key in load_dialect(api).NOT_CARRIED}
    return [key for key, value in values.items() if value or (key == "seed" and value is not None)]  # 0 means off


def refuse_uncarried(api: str, sampling: Sampling, seat: str) -> None:
    """Raise ConfigError if a seat's config sets a key without which it would measure something else."""
    for key in _uncarried(api, sampling):
        if key not in _HARMLESS:
            raise ConfigError(
                f'the seat {seat} has client.api = "{api}", which cannot carry sampling.{key}. Remove that key, or '
                "move it to sampling.extra_body if this server takes it all the same."
            )


def warn_of_uncarried(api: str, sampling: Sampling, warned: set[str]) -> None:
    """Warn of each key that is left out, unless it is in `warned`, to which it is added."""
    for key in _uncarried(api, sampling):
        if key not in warned:
            warned.add(key)
            log.warning('client.api = "%s" cannot carry sampling.%s, so it is left out', api, key)

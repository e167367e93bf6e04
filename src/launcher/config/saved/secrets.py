"""Keeps keys out of a saved config, and takes them again from its files and variables on a resume."""

import contextlib
import functools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalstream.config.client import ClientConfig
from evalstream.errors import ConfigError
from evalstream.system.files import safe_name
from evalstream.system.json_values import scrub
from evalstream.system.nested import merge
from launcher.config.env_vars import read_variables
from launcher.config.keys import KeyPath, dotted, lookup
from launcher.config.layers import Layers, read_toml
from launcher.config.syntax import EVAL, SFT
from orchestrator.client.secrets import REDACTED, Redactor, is_secret, public_url


def hide_secrets(config: dict[str, Any]) -> None:
    for _, client in _clients(config):
        if url := client.get("base_url"):
            client["base_url"] = public_url(url) if isinstance(url, str) else [public_url(one) for one in url]
        for name in filter(is_secret, client.get("headers", {})):
            client["headers"][name] = REDACTED


def restore_secrets(config: dict[str, Any], files: Sequence[Path], run: str, *, online: bool = False) -> None:
    """Take a saved config's secrets from its files and variables, and first from the [[variant]] that made the run."""
    for original in secret_sources(files, online) if any(_redacted_keys(config)) else ():
        blocks = original.get("variant")
        for block in blocks if isinstance(blocks, list) else ():
            if f"{run}--".startswith(f"{safe_name(str(lookup(block, ['name'])))}--"):
                _restore_secrets(config, block)
        _restore_secrets(config, original.get("eval", {}) if online else original)


def secret_sources(files: Sequence[Path], online: bool) -> Iterator[dict[str, Any]]:
    """The tables that may have given a saved config its secrets, highest precedence first."""
    for file in reversed(files):
        with contextlib.suppress(ConfigError):
            yield read_toml(file)
    yield functools.reduce(merge, (layer.table for layer in read_variables(SFT if online else EVAL)), {})


def check_restored(layers: Layers[Any]) -> None:
    """Refuse a config in which a secret is still a placeholder."""
    for path in _redacted_keys(layers.data):
        flag = ".".join(map(str, path))
        raise ConfigError(
            f"{dotted(path)} may hold a key, so it was written as {REDACTED}; give it again with --{flag}"
        )


def public_command(command: Sequence[str], redact: Redactor) -> str:
    return shlex.join(redact(scrub(word)) for word in command)


def _clients(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        if key == "client" and isinstance(inner, dict):
            yield (*path, key), inner
        elif key != "taskset":
            yield from _clients(inner, (*path, key))


def _redacted_keys(config: dict[str, Any]) -> Iterator[KeyPath]:
    for path, client in _clients(config):
        if REDACTED in str(client.get("base_url")):
            yield (*path, "base_url")
        if isinstance(headers := client.get("headers"), dict):
            yield from ((*path, "headers", name) for name, value in headers.items() if value == REDACTED)


def _restore_secrets(config: dict[str, Any], original: dict[str, Any]) -> None:
    originals = {("source", 0, *path) if path[0] == "env" else path: client for path, client in _clients(original)}
    for path, client in _clients(config):
        first = originals.get(path, {})
        try:
            public = {"client": ClientConfig(base_url=first.get("base_url")).given()}
        except ValueError:
            continue
        hide_secrets(public)
        if public["client"]["base_url"] not in (None, client.get("base_url")):
            continue  # these secrets are for another endpoint
        if REDACTED in str(client.get("base_url")) and first.get("base_url"):
            client["base_url"] = first["base_url"]
        for name, value in client.get("headers", {}).items():
            if value == REDACTED:
                client["headers"][name] = first.get("headers", {}).get(name, REDACTED)

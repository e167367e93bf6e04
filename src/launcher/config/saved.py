"""The copy of its config that each attempt leaves in the run folder, with no secret in it."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from evalstream.store.records import FORMAT_VERSION
from evalstream.system.files import write_atomic, write_json
from evalstream.system.json_values import loads, plain, scrub
from launcher.config.keys import KeyPath, dotted
from launcher.config.launch import Launch
from launcher.config.layers import Layers, Origin, read_toml
from launcher.console.text import command_line
from orchestrator.client.secrets import REDACTED, Redactor, is_secret, public_url
from orchestrator.source import Source

_IDENTITY = "resolved/identity.json"
_GIVEN = "resolved/given.json"


def save_config(launch: Launch, sources: Sequence[Source], folder: RunFolder, attempt: int, redact: Redactor) -> None:
    given = plain(launch.config.model_dump(exclude_unset=True, exclude=LAUNCH_KEYS))
    full = plain(launch.config.model_dump(exclude=LAUNCH_KEYS))
    for index, source in enumerate(sources):
        options = source.description.options
        own = given["source"][index]["env"]["taskset"]
        own.update({name: options[name] for name in own if name in options})
        full["source"][index]["env"]["taskset"].update(options)
        for name, seat in source.seats.items():
            resolved = seat.config.model_dump() | {"client": seat.client, "sampling": seat.sampling}
            full["source"][index]["env"][name] = plain(resolved | {"model": seat.model})
    for table in (given, full):
        table |= {"output_dir": str(folder.path.parent), "run": {"name": folder.path.name}}
        hide_secrets(table)
    directory = folder.configs(attempt)
    write_atomic(directory / "command.txt", f"{public_command(launch.command, redact)}\n".encode())
    write_atomic(directory / "eval.toml", tomli_w.dumps(without_nulls(given)).encode())
    write_json(directory / "resolved" / "eval.json", {"version": FORMAT_VERSION, **full})
    # TOML has no null, and the full config would hide which keys a seat or a source sets for itself.
    write_json(directory / _GIVEN, {"version": FORMAT_VERSION, "files": launch.files, "config": given})


def save_identities(folder: RunFolder, attempt: int, identities: dict[str, Any]) -> None:
    write_json(folder.configs(attempt) / _IDENTITY, {"version": FORMAT_VERSION, "sources": identities})


def load_identities(folder: RunFolder) -> dict[str, Any]:
    """A second copy of what the stream's `attempt` records hold."""
    identities: dict[str, Any] = {}
    for attempt in folder.attempts():
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            identities |= loads((folder.configs(attempt) / _IDENTITY).read_bytes())["sources"]
    return identities


def public_command(command: Sequence[str], redact: Redactor) -> str:
    return shlex.join(redact(scrub(word)) for word in command)


def check_kind(folder: RunFolder, online: bool) -> None:
    """`eval` and `sft` cannot continue each other's runs."""
    try:
        was_online = Plan.load(folder.plan).online
    except ConfigError:  # a lost plan is written again
        was_online = folder.latest("sft.toml") is not None if folder.attempts() else online
    if was_online != online:
        script = "sft" if was_online else "eval"
        again = command_line(script, "--resume", str(folder.path))
        raise ConfigError(f"{folder.path} is a run of `{script}`. Continue it with: {again}")


def load_saved(folder: RunFolder, *, online: bool = False) -> tuple[dict[str, Any], Origin, list[Path]]:
    """The newest attempt's config, with its secrets taken again from the files that first gave them."""
    path = folder.latest(_GIVEN)
    if path is None:
        raise ConfigError(f"--resume: {folder.path} is not a run folder")
    check_kind(folder, online)
    try:
        saved = loads(path.read_bytes())
        config, files = saved["config"], [Path(file) for file in saved["files"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"cannot read {path} ({error}); resume with the first command and --run.name") from None
    for file in reversed(files) if any(_hidden(config)) else ():
        with contextlib.suppress(ConfigError):
            original = read_toml(file)
            _restore(config, original.get("eval", {}) if online else original)
    return config, Origin(str(path), path.parent), files


def check_restored(layers: Layers[Any]) -> None:
    for path in _hidden(layers.data):
        flag = ".".join(map(str, path))
        raise ConfigError(
            f"{dotted(path)} may hold a key, so it was written as {REDACTED}; give it again with --{flag}"
        )


def hide_secrets(config: dict[str, Any]) -> None:
    for _, client in _clients(config):
        if url := client.get("base_url"):
            client["base_url"] = public_url(url) if isinstance(url, str) else [public_url(one) for one in url]
        for name in filter(is_secret, client.get("headers", {})):
            client["headers"][name] = REDACTED


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _clients(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        if key == "client" and isinstance(inner, dict):
            yield (*path, key), inner
        elif key != "taskset":
            yield from _clients(inner, (*path, key))


def _hidden(config: dict[str, Any]) -> Iterator[KeyPath]:
    for path, client in _clients(config):
        if REDACTED in str(client.get("base_url")):
            yield (*path, "base_url")
        if isinstance(headers := client.get("headers"), dict):
            yield from ((*path, "headers", name) for name, value in headers.items() if value == REDACTED)


def _restore(config: dict[str, Any], original: dict[str, Any]) -> None:
    originals = {("source", 0, *path) if path[0] == "env" else path: client for path, client in _clients(original)}
    for path, client in _clients(config):
        first = originals.get(path, {})
        public = {"client": {"base_url": first.get("base_url")}}
        hide_secrets(public)
        if public["client"]["base_url"] not in (None, client.get("base_url")):
            continue  # the file's secrets are for another endpoint
        if REDACTED in str(client.get("base_url")) and first.get("base_url"):
            client["base_url"] = first["base_url"]
        for name, value in client.get("headers", {}).items():
            if value == REDACTED:
                client["headers"][name] = first.get("headers", {}).get(name, REDACTED)

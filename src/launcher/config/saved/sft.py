"""What an attempt of `sft` saves beside its eval's config, with no secret in it, and what a resume reads back."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tomli_w

from evalstream.config.sft import PORT, SftConfig, words
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.records import FILE_VERSION
from evalstream.system.files import write_atomic, write_json
from evalstream.system.json_values import loads, plain
from evalstream.system.nested import map_strings
from launcher.config.layers import read_toml
from launcher.config.saved.eval import SavedConfig, load_saved, without_nulls
from launcher.config.saved.secrets import secret_sources
from orchestrator.client.secrets import REDACTED, Redactor, url_secrets

_RESOLVED = "resolved/sft.json"
# `eos_token` and its like are no secrets, so a token counts only where it stands alone or is a service's.
_SECRET_NAME = re.compile(
    r"-*([\w.-]*[_.-])?((api|access|secret)[_-]?key|secret|password|(hf|hub|auth|access|api)[_-]token)|-*(token|key)",
    re.I,
)
_TABLES = ("trainer", "inference")


def find_own_secrets(config: SftConfig) -> list[str]:
    """The values that the two commands, and TRL's arguments, give under a name such as --api-key."""
    found = [str(value) for name, value in config.trainer.args.items() if _SECRET_NAME.fullmatch(name)]
    return found + [secret for table in (config.trainer, config.inference) for secret in _secrets_in(table.command)]


def _secrets_in(command: Sequence[str] | None) -> Iterator[str]:
    pieces = [piece.strip("'\"") for word in command or () for piece in word.split()]  # also inside `sh -c "..."`
    for word, following in zip(pieces, [*pieces[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        value = value.strip("'\"") if equals else following if name.startswith("-") else ""
        if _SECRET_NAME.fullmatch(name) and not value.startswith(("-", "$")):
            yield value
        elif "://" in word and "@" in word:
            with contextlib.suppress(ValueError):
                yield from url_secrets(word if "://" in name else word.partition("=")[2])


def save_config(
    config: SftConfig, identity: dict[str, Any], changes: list[str], folder: RunFolder, attempt: int, redact: Redactor
) -> None:
    """Save `sft.toml` and its record. The eval's part is taken from the copy that the attempt has just saved."""
    own = map_strings(plain(config.model_dump(exclude_unset=True, exclude={"eval"})), redact)
    directory = folder.configs(attempt)
    evals = read_toml(directory / "eval.toml")
    _forget_port(own, evals)
    write_atomic(directory / "sft.toml", tomli_w.dumps(without_nulls(own) | {"eval": evals}).encode())
    record = {"version": FILE_VERSION, "config": own, "identity": identity, "changes": changes}
    write_json(directory / _RESOLVED, record)


def read_record(folder: RunFolder) -> dict[str, Any] | None:
    """Read the newest attempt's `config`, its trainer's `identity`, and the `changes` that were allowed."""
    if (path := folder.latest(_RESOLVED)) is None:
        return None
    try:
        record = loads(path.read_bytes())
        return {key: kind(record[key]) for key, kind in (("config", dict), ("identity", dict), ("changes", list))}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"cannot read {path} ({error}); delete it, and resume with the first command") from None


def load_config(folder: RunFolder) -> SavedConfig:
    """Read the newest attempt's config, and take its secrets again from the files and variables."""
    evals, origin, files = load_saved(folder, online=True)[:3]
    if (record := read_record(folder)) is None:
        raise ConfigError(f"{folder.path} has not saved its trainer; resume with the first command and --run.name")
    own = record["config"]
    for original in secret_sources(files, online=True):
        for table, key in list(_redacted(own)):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                own[table][key] = _restored(own[table][key], original[table][key])
    _forget_port(own, evals)
    return SavedConfig(own | {"eval": evals}, origin, files)


def check_revealed(data: dict[str, Any]) -> None:
    for table, key in _redacted(data):
        raise ConfigError(f"{table}.{key} holds a key, so the run did not save it; give it again with --{table}.{key}")


def trainer_changes(identity: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        f"{key} was {json.dumps(before.get(key))}, and is now {json.dumps(identity.get(key))}"
        for key in {**before, **identity}
        if before.get(key) != identity.get(key)
    ]


def _redacted(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for table in _TABLES:
        values = data[table].items() if isinstance(data.get(table), dict) else ()
        yield from ((table, key) for key, value in values if key in ("command", "args") and REDACTED in str(value))


def _restored(saved: Any, original: Any) -> Any:
    """The file's value, if it is the one that was saved and not one that a flag or an edit has replaced."""
    if isinstance(saved, dict):
        return {key: _restored(value, original[key]) if key in original else value for key, value in saved.items()}
    original = words(original) if isinstance(saved, list) else original
    pattern = ".+".join(map(re.escape, repr(saved).split(REDACTED)))
    return original if re.fullmatch(pattern, repr(original)) else saved


def _forget_port(own: dict[str, Any], evals: dict[str, Any]) -> None:
    """Drop the port that an earlier attempt chose for `inference.command`, since it may no longer be free."""
    if PORT in str(own.get("inference", {}).get("command")):
        evals.get("client", {}).pop("base_url", None)

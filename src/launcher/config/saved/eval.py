"""The copy of its config that each attempt leaves in the run folder, with no secret in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.config.select import SelectConfig
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from evalstream.store.records import FILE_VERSION
from evalstream.system.files import write_atomic, write_json
from evalstream.system.json_values import loads, plain
from launcher.config.checked_config import Launch
from launcher.config.keys import KeyPath
from launcher.config.layers import Origin
from launcher.config.saved.secrets import hide_secrets, public_command, restore_secrets
from launcher.console.text import command_line
from orchestrator.client.secrets import Redactor
from orchestrator.source import Source

_FULL = "resolved/eval.json"
_GIVEN = "resolved/given.json"


class SavedConfig(NamedTuple):
    table: dict[str, Any]
    origin: Origin
    files: list[Path]
    """The config files of the run's attempts so far."""
    origins: Mapping[KeyPath, Origin] = {}
    """For the keys whose relative paths start elsewhere."""
    shared_seats: Sequence[str] = ()


def save_config(
    launch: Launch, sources: Sequence[Source], plan: Plan, folder: RunFolder, attempt: int, redact: Redactor
) -> None:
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
    if len(plan.sources) > len(sources):
        _keep_other_sources(given, full, list(plan.sources), folder)
    for table in (given, full):
        table |= {"output_dir": str(folder.path.parent), "run": {"name": folder.path.name}}
        hide_secrets(table)
    directory = folder.configs(attempt)
    write_atomic(directory / "command.txt", f"{public_command(launch.command, redact)}\n".encode())
    # Were its null just left out, a source that opted out of `[until]` would get the run's.
    listed = [source | {"until": False} if source.get("until", {}) is None else source for source in given["source"]]
    write_atomic(directory / "eval.toml", tomli_w.dumps(without_nulls(given | {"source": listed})).encode())
    write_json(directory / _FULL, {"version": FILE_VERSION, **full})
    # TOML has no null, and the full config would hide which keys a seat or a source sets for itself.
    write_json(directory / _GIVEN, {"version": FILE_VERSION, "files": launch.files, "config": given})


def _keep_other_sources(given: dict[str, Any], full: dict[str, Any], names: list[str], folder: RunFolder) -> None:
    """Copy in, from the last attempt, the run's sources that this one does not work on."""
    try:
        old_given, old_full = (loads((folder.latest(name) or folder.path).read_bytes()) for name in (_GIVEN, _FULL))
        for source in old_given["config"]["source"]:
            # Otherwise a flag such as -n, given for the chosen sources, would change these at the next resume.
            changed = [key for key in ("num_examples", "group_size", "shuffle") if old_full[key] != full[key]]
            own, old_select = source.get("select", {}), old_full.get("select") or plain(SelectConfig().model_dump())
            if old_select != full["select"]:
                # A source's own count or shuffle, under either name, won over the run's.
                lost = {"limit": source.get("num_examples"), "shuffle": source.get("shuffle")}
                own = source["select"] = {key: old for key, old in old_select.items() if lost.get(key) is None} | own
                changed += ["num_examples", "shuffle"]
            changed = [key for key in changed if key != "num_examples" or not own.get("limit")]
            source |= {key: old_full[key] for key in changed if source.get(key) is None}
            if (until := old_full.get("until")) != full["until"] and (own := source.get("until", {})) is not None:
                source["until"] = (until or {}) | own or None
        for new, old in ((given, old_given["config"]), (full, old_full)):
            by_name = {source["name"]: source for source in [*old["source"], *new["source"]]}
            new["source"] = [by_name[name] for name in names]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"cannot read the saved config of {folder.path} ({error}); resume all its sources") from None


def check_kind(folder: RunFolder, online: bool) -> None:
    """Refuse to continue a run of `eval` with `sft`, or the reverse."""
    try:
        was_online = Plan.load(folder.plan).online
    except ConfigError:  # a lost plan is written again
        was_online = folder.latest("sft.toml") is not None if folder.attempts() else online
    if was_online != online:
        script = "sft" if was_online else "eval"
        again = command_line(script, "--resume", str(folder.path))
        raise ConfigError(f"{folder.path} is a run of `{script}`. Continue it with: {again}")


def load_saved(folder: RunFolder, *, online: bool = False) -> SavedConfig:
    """Read the newest attempt's config, and take its secrets again from the files and variables."""
    path = folder.latest(_GIVEN)
    if path is None:
        raise ConfigError(f"--resume: {folder.path} is not a run folder")
    check_kind(folder, online)
    try:
        saved = loads(path.read_bytes())
        config, files = saved["config"], [Path(file) for file in saved["files"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"cannot read {path} ({error}); resume with the first command and --run.name") from None
    restore_secrets(config, files, folder.path.name, online=online)
    return SavedConfig(config, Origin(str(path), path.parent), files)


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value

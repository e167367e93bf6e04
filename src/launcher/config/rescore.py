"""The config of a rescore: the old run's saved config, under a new name, with the command's flags over it."""

import os
from typing import Any

from evalstream.errors import ConfigError
from evalstream.results.index import RunIndex
from launcher.attempt.run_folder import named_folder
from launcher.config.arguments import Arguments, Flag
from launcher.config.checked_config import Launch
from launcher.config.loader import Loader
from launcher.config.saved.eval import load_saved
from launcher.config.syntax import EVAL


def load_rescore(old: RunIndex, arguments: Arguments, command: list[str]) -> Launch:
    if old.tally.plan.online:
        raise ConfigError(f"{old.folder.path} holds the online evals of `sft`, which cannot be rescored")
    if not old.folder.attempts():
        raise ConfigError(f"{old.folder.path} has lost its configs/, without which it cannot be played again")
    if any(flag.key == "resume" and isinstance(flag.value, str) for flag in arguments.flags):
        raise ConfigError("here --resume takes no path; it goes on with the rescore that --run.name names")
    saved = load_saved(old.folder)
    path = old.folder.path.resolve()
    unnamed = f"{path.name[:160]}--rescored-{os.urandom(4).hex()}"
    saved.table.update(output_dir=str(path.parent), run={"name": unnamed})
    for key in ("budget", "warmup"):  # they were for the model's calls
        saved.table.pop(key, None)
    for source in (sources := saved.table["source"]):
        _name_models(source, old)
    known = {word for source in sources for word in (source.get("name"), source["env"]["taskset"]["id"])}
    if len(arguments.words) == 1 and arguments.words[0] not in known:
        arguments.flags.insert(0, Flag("TASKSET", "env.taskset.id", arguments.words.pop()))
    launch = Loader(EVAL, arguments).load_rescore(saved, command)
    if launch.config.resume and launch.config.run.name == unnamed:
        raise ConfigError("which rescore should --resume go on with? Give its --run.name")
    new = named_folder(launch.config)
    if new is None or new.path.resolve() == path or (new.path.exists() and new.path.samefile(path)):
        raise ConfigError("a rescore leaves the old run as it is; give the new one another --run.name")
    if launch.config.dry_run:
        raise ConfigError("--dry-run belongs to `eval`; a rescore calls no model under test as it is")
    return launch


def _name_models(source: dict[str, Any], old: RunIndex) -> None:
    """Fill in the model of each seat that took it from its endpoint's list, as that endpoint may be down now."""
    planned = old.tally.plan.sources.get(source.get("name", ""))
    for name, seat in planned.seats.items() if planned else ():
        own = source["env"].get(name, {})
        if seat.role != "judge" and any(map(own.get("client", {}).get, ("base_url", "provider"))):
            own["model"] = seat.model

"""The names of lm-eval's own tasks, groups and tags, cached because they take half a minute to read."""

import fcntl
from pathlib import Path
from typing import Literal

import msgspec

from evalstream.errors import ConfigError, import_extra
from evalstream.system.files import cache_dir, write_atomic
from evalstream.system.json_values import digest, dumps


class Listing(msgspec.Struct, array_like=True):
    kind: Literal["task", "py_task", "group", "tag"]
    path: str | None
    """Its YAML file. A tag has none."""
    tags: list[str]
    """A task's tags, or a tag's tasks."""
    output_type: str | None


def read_catalogue() -> dict[str, Listing]:
    root = Path(import_extra("lm_eval", "lm-eval").__path__[0]) / "tasks"
    files = sorted((str(path), path.stat().st_mtime_ns) for path in root.rglob("*yaml"))
    cache = cache_dir() / "lm-eval" / f"{digest(files)}.json"
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        with (cache.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a run's env-servers start together, and only one need read the files
            if not cache.exists():
                from evalstream.adapters.lm_eval.library import index_own_tasks

                write_atomic(cache, dumps(index_own_tasks()))
        return msgspec.json.decode(cache.read_bytes(), type=dict[str, Listing])
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(f"cannot keep lm-eval's index at {cache}: {error}. $XDG_CACHE_HOME moves it.") from None


def list_tasks() -> dict[str, str]:
    """Every value that `env.taskset.task` can take, with a word on what it is."""
    return {
        name: listing.output_type or listing.kind.removeprefix("py_")
        for name, listing in sorted(read_catalogue().items())
    }

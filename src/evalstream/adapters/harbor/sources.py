"""Finding task folders, on disk or in a git repository."""

import fcntl
import fnmatch
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from evalstream import ConfigError
from evalstream.errors import nearest
from evalstream.system.files import cache_dir
from evalstream.system.json_values import digest

_URL = "env.taskset.url"
_PATH = "env.taskset.path"


def find_tasks(root: Path, patterns: Sequence[str]) -> dict[str, Path]:
    """The chosen folders, by name and in the order of their names."""
    if not root.is_dir():
        hint = "; a git URL goes in env.taskset.url" if re.search(r"/(https?:|ssh:|git@)", str(root)) else ""
        raise ConfigError(f"there is no folder {root}{hint}", _PATH)
    found: dict[str, Path] = {}
    for folder in _task_folders(root.resolve()):
        if found.setdefault(folder.name, folder) != folder:
            raise ConfigError(f"two tasks are called {folder.name}: {found[folder.name]} and {folder}")
    if not found:
        raise ConfigError(f"{root} holds no Harbor task: no folder in it has a task.toml", _PATH)
    named: dict[bool, set[str]] = {True: set(), False: set()}
    for given in patterns:
        pattern = given.removeprefix("!")
        if not (names := [name for name in found if name == pattern or fnmatch.fnmatchcase(name, pattern)]):
            raise ConfigError(f"there is no task {pattern!r}; {nearest(pattern, found)}", "env.taskset.tasks")
        named[pattern == given].update(names)
    if not (chosen := (named[True] or set(found)) - named[False]):
        raise ConfigError("every task is left out", "env.taskset.tasks")
    return {name: found[name] for name in sorted(chosen)}


def _task_folders(folder: Path, depth: int = 4) -> Iterator[Path]:
    # A folder with tests but no task.toml counts as a task, so that it is reported and not silently skipped.
    if (folder / "task.toml").exists() or (folder / "tests" / "test.sh").exists():
        yield folder
    elif depth:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith((".", "__MACOSX")):
                yield from _task_folders(inner, depth - 1)


def check_out(url: str, ref: str, subdir: str) -> Path:
    """Fetch `subdir` at `ref` into the cache, and return its path. A cached full commit id needs no network."""
    if re.match(r"https?://[^/]*@", url):
        raise ConfigError("a URL is saved with the run, so it may hold no credentials; use git's own helper", _URL)
    if PurePosixPath(subdir).is_absolute() or ".." in PurePosixPath(subdir).parts:
        raise ConfigError("should be a folder inside the repository", "env.taskset.subdir")
    if not shutil.which("git"):
        raise ConfigError("fetching tasks takes git, which is not installed", _URL)
    commit = ref if re.fullmatch(r"[0-9a-f]{40}", ref) else _resolve(url, ref)
    target = cache_dir() / "harbor" / digest([url, commit, subdir])
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _fetch(url, commit, subdir, target)
    repository = target / _name_of(url)
    if not (repository / subdir).is_dir():
        raise ConfigError(f"{url} has no folder {subdir} at {ref}", "env.taskset.subdir")
    return repository / subdir


def _name_of(url: str) -> str:
    """The repository's name, which is also the task's name where the repository is a single task."""
    return re.split(r"[/:]", url.rstrip("/"))[-1].removesuffix(".git").strip(".") or "tasks"


def _resolve(url: str, ref: str) -> str:
    listed = {line.split()[1]: line.split()[0] for line in _git(url, "ls-remote", "--", url, ref).splitlines()}
    for name in (ref, f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in listed:
            return listed[name]
    raise ConfigError(f"{url} has no branch or tag {ref!r}; a commit needs all 40 digits", "env.taskset.ref")


def _fetch(url: str, commit: str, subdir: str, target: Path) -> None:
    print(f"Fetching {url} at {commit}", file=sys.stderr)
    partial = target.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    there = ("-C", str(partial / _name_of(url)))
    try:
        _git(url, "init", "--quiet", there[1])
        _git(url, *there, "remote", "add", "--", "origin", url)
        if subdir:
            _git(url, *there, "sparse-checkout", "set", "--cone", "--", subdir)
        _git(
            url, *there, "fetch", "--quiet", "--depth=1", *(["--filter=blob:none"] if subdir else []), "origin", commit
        )
        _git(url, *there, "-c", "core.autocrlf=false", "checkout", "--quiet", "FETCH_HEAD")
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _git(url: str, *arguments: str) -> str:
    # Inside a git hook these name the user's own repository.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    done = subprocess.run(
        ["git", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment | {"GIT_TERMINAL_PROMPT": "0"},
    )
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()[-500:]
        raise ConfigError(f"cannot fetch {url}: {stderr}\nWith a copy on disk, set env.taskset.path.")
    return done.stdout.decode(errors="replace")

"""Packs what a source needs on a Ray cluster: our own code, the taskset's, and the data that its options name.

Files keep their absolute paths under `files/`, and the env-server runs in the copy of our working directory.
So a path relative to the taskset's file, or to that directory, works on the nodes too.
"""

import contextlib
import io
import logging
import os
import sys
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

import env_server
import evalstream
from evalstream.config.serve import RayConfig
from evalstream.config.values import holds_path
from evalstream.errors import ConfigError
from evalstream.limits import MIB, too_large
from evalstream.loading.fingerprint import local_imports
from evalstream.loading.options import build_taskset
from evalstream.system.json_values import plain
from evalstream.system.nested import strings_in
from evalstream.taskset import Chain, Taskset, option_types
from evalstream.wire.messages import Description, TasksetSpec
from launcher.config.checked_config import file_of

log = logging.getLogger("evalstream")

_MAX_BYTES = 256 * MIB  # it is held in memory here, and copied for every replica


@dataclass
class Bundle:
    spec: TasksetSpec
    """With its id and paths pointing at the copies."""
    archive: bytes = b""
    folder: str = ""
    search: list[str] = field(default_factory=list)
    """The entries of PYTHONPATH. Like `folder`, the working directory, they are relative to the unpacked archive."""
    originals: dict[str, Any] = field(default_factory=dict)
    """The configured values of the options that now name a copy."""

    def as_configured(self, served: Description, spec: TasksetSpec) -> Description:
        """Put the original paths back in a node's description, as the copies are deleted when the run ends."""
        return msgspec.structs.replace(served, options=served.options | self.originals, given=sorted(spec.options))


def pack(spec: TasksetSpec, config: RayConfig, holds_key: Callable[[str], bool]) -> Bundle:
    if holds_key(str(config.runtime_env)):
        raise ConfigError("it holds one of this run's keys, and no key goes to the cluster", "serve.ray.runtime_env")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # the taskset may print, and stdout is for results
            return _pack(spec, config, holds_key)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename} to ship it: {error.strerror}", "serve.ray") from None


def _pack(spec: TasksetSpec, config: RayConfig, holds_key: Callable[[str], bool]) -> Bundle:
    spec = TasksetSpec(spec.id, dict(spec.options), list(spec.typed), dict(spec.bases))
    bundle = Bundle(spec, folder=_archive_name(Path.cwd()), search=["lib"])
    taskset = _load_here(spec)
    files = {_archive_name(path): path for path in _source_files(bundle, taskset)}
    for path in config.include:
        if not path.exists():
            raise ConfigError(f"there is no {path}", "serve.ray.include")
        files |= {_archive_name(found): found for found in _walk(_absolute(path))}
    if _size(files) > _MAX_BYTES:
        raise ConfigError(too_large("what goes to the cluster", _MAX_BYTES), "serve.ray.include")
    if taskset and config.ship_data:
        _add_data(bundle, taskset, files)
    if taskset and (config.include or bundle.originals):
        _check_portable(taskset, files)
    for package in (evalstream, env_server):  # so that the nodes need no copy, and never run another release
        root = Path(package.__path__[0])
        files |= {f"lib/{path.relative_to(root.parent)}": path for path in _walk(root)}
    bundle.archive = _archive(files, holds_key)
    return bundle


def _load_here(spec: TasksetSpec) -> Taskset | None:
    """Build the taskset here, if possible. Its imports may exist only on the nodes, which report any real fault."""
    try:
        return build_taskset(spec)
    except (Exception, SystemExit) as error:
        if isinstance(error, ImportError):
            log.warning("%s cannot be imported here (%s), so no data goes to the cluster with it", spec.id, error)
        elif isinstance(error, ConfigError) and file_of(spec.id) and not Path(file_of(spec.id)).is_file():
            raise
        return None


def _source_files(bundle: Bundle, taskset: Taskset | None) -> set[Path]:
    """The source files to pack: the taskset's, its local imports, and their packages. Installed code is left out."""
    spec = bundle.spec
    if file := file_of(spec.id):
        path = _absolute(Path(file))
        root = path.parent
        spec.id = os.path.relpath(path) + spec.id.removeprefix(file)
    else:
        module = sys.modules.get(type(taskset).__module__) if taskset else None
        if module is None or not module.__file__ or module.__name__.startswith("evalstream."):
            return set()
        path = _absolute(Path(module.__file__))
        root = path.parents[module.__name__.count(".") + (path.name == "__init__.py")]
        if root.name in ("site-packages", "dist-packages"):
            return set()
        spec.id = f"{module.__name__}:{type(taskset).__name__}"  # an entry point's name is unknown there
        if root != Path.cwd():
            bundle.search.append(_archive_name(root))
    found = local_imports(path, root)
    packages = {root / each.relative_to(root).parts[0] for each in found if each.is_relative_to(root)}
    return {path, *found, *(each for top in packages if (top / "__init__.py").is_file() for each in _walk(top))}


def _add_data(bundle: Bundle, taskset: Taskset, files: dict[str, Path]) -> None:
    spec = bundle.spec
    for name, hint in option_types(type(taskset)).items():
        value = getattr(taskset, name)
        paths = value if isinstance(value, list) else [value]
        # A path that is not here may be on the nodes.
        if not (holds_path(hint) and paths and all(isinstance(path, Path) and path.exists() for path in paths)):
            continue
        paths = [_absolute(path) for path in paths]
        if (more := _files_within(paths, _MAX_BYTES - _size(files))) is None:
            reason = too_large(f"env.taskset.{name}", _MAX_BYTES)
            log.warning("%s for shipping, so the cluster's nodes must have it at the same path", reason)
            continue
        files |= more
        copies = [os.path.relpath(path) for path in paths]
        bundle.originals[name] = plain(value)
        spec.options[name], spec.bases[name] = copies if isinstance(value, list) else copies[0], "."
        spec.typed = [other for other in spec.typed if other != name]


def _check_portable(taskset: Taskset, files: dict[str, Path]) -> None:
    """Refuse tasks that hold a packed file's absolute path: their digests would differ on each replica and resume."""
    try:
        first = next(iter(taskset.tasks()))
        texts = list(strings_in(plain(first.tasks if isinstance(first, Chain) else first)))
    except (Exception, SystemExit):  # the nodes report it, if it fails there too
        return
    for text in filter(os.path.exists, filter(os.path.isabs, texts)):
        if _archive_name(Path(text)) in files or _archive_name(_absolute(Path(text))) in files:
            raise ConfigError(
                f"its tasks hold a path, {text}, that would differ on each replica and each resume. Have tasks() yield "
                "it relative to its folder. On a shared file system, serve.ray.ship_data = false leaves data in place",
                "serve.ray",
            )


def _files_within(paths: list[Path], room: int) -> dict[str, Path] | None:
    """The files under these paths, or None if they take more than `room` bytes."""
    files = {}
    for found in (found for path in paths for found in _walk(path)):
        files[_archive_name(found)] = found
        if (room := room - found.stat().st_size) < 0:
            return None
    return files


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file and folder under a path. Symbolic links are followed, as their targets are not on the nodes."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.name != "__pycache__" and (real := path.resolve()) not in above:
        yield path
        for child in sorted(path.iterdir()):
            yield from _walk(child, (*above, real))


def _archive(files: dict[str, Path], holds_key: Callable[[str], bool]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, path in sorted(files.items()):
            entry, data = tarfile.TarInfo(name), b"" if path.is_dir() else path.read_bytes()
            if data and holds_key(data.decode("latin-1")):
                raise ConfigError(f"{path} would go to the cluster, but holds one of this run's keys", "serve.ray")
            entry.type = tarfile.DIRTYPE if path.is_dir() else tarfile.REGTYPE
            entry.size, entry.mode = len(data), path.stat().st_mode & 0o777 | 0o700 * path.is_dir()
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _size(files: dict[str, Path]) -> int:
    return sum(path.stat().st_size for path in files.values())


def _absolute(path: Path) -> Path:
    """Resolve a path but keep its last name, even a link's, since the suffix tells a reader the format."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _archive_name(path: Path) -> str:
    return f"files{path}"

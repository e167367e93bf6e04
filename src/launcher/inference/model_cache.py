"""Loads a model by name. A hub model is converted once and cached; a folder may change, so is converted each time."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from evalstream.errors import ConfigError
from evalstream.system.files import cache_dir, safe_name
from evalstream.system.json_values import loads
from launcher.inference import precision
from launcher.inference.checkpoint import digest, read_config
from launcher.inference.convert import convert
from launcher.inference.model import Model

_FORMAT = 2  # raise it whenever a conversion's result changes; 1 was always int8
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def open_model(name: str, progress: Callable[[str, int, int], None]) -> Model:
    """Load a hub id or a folder. Raises ConfigError with a clause about the model, such as "it has no config.json"."""
    if os.path.isdir(os.path.expanduser(name)) or not _HUB_ID.fullmatch(name):
        return open_folder(name)
    stem = cache_dir() / "models" / f"{safe_name(name)}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    with _as_config_error():
        # Machines may share a cache, so those where int8 is wrong keep a conversion of their own.
        cached = Path(f"{stem}.v{_FORMAT}{'' if precision.int8_is_correct() else '-float32'}")
        if not cached.exists():
            _convert_into_cache(cached, name, _find_source(stem, name, progress))
    try:
        return Model(cached, name)
    except Exception as error:
        raise ConfigError(f"its cached copy is damaged ({error}); delete {cached} to have it made again") from None


def open_folder(path: str) -> Model:
    """Convert a checkpoint into a temporary folder and load it. The original is then no longer needed."""
    folder = Path(os.path.expanduser(path)).absolute()
    with _as_config_error(), contextlib.ExitStack() as undo:
        if not folder.is_dir():
            raise ConfigError(f"there is no folder {folder}")
        read_config(folder)
        converted = Path(tempfile.mkdtemp())
        undo.callback(shutil.rmtree, converted)
        convert(folder, converted, f"{folder.resolve()}@{digest(folder)[:12]}")
        model = Model(converted, path)
        undo.pop_all()
    return model


def discard(model: Model) -> None:
    """Delete a model's files, unless they are in the cache."""
    if model.folder.parent == Path(tempfile.gettempdir()):
        shutil.rmtree(model.folder, ignore_errors=True)


def _find_source(stem: Path, repo: str, progress: Callable[[str, int, int], None]) -> Path:
    """Get the unconverted weights, preferring the commit of an earlier conversion so that its runs can resume."""
    from launcher.inference.hub import cached_snapshot, download

    for earlier in sorted(stem.parent.glob(f"{stem.name}.v*/card.json"), reverse=True):
        if snapshot := cached_snapshot(repo, loads(earlier.read_bytes())["root"].rpartition("@")[2]):
            return snapshot
    return download(repo, progress)


def _convert_into_cache(cached: Path, repo: str, source: Path) -> None:
    cached.parent.mkdir(parents=True, exist_ok=True)
    with cached.with_name(f".{cached.name}.lock").open("w") as lock:
        # The lock only avoids converting twice. Where flock is unsupported, the atomic rename keeps the cache valid.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in cached.parent.glob(f".{cached.name}.*.tmp"):
                shutil.rmtree(abandoned)
        if cached.exists():
            return
        scratch = cached.with_name(f".{cached.name}.{os.urandom(4).hex()}.tmp")
        scratch.mkdir()
        try:
            convert(source, scratch, f"{repo}@{source.name[:12]}")
            for path in scratch.iterdir():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            scratch.rename(cached)
        except OSError:
            if not cached.exists():
                raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def _as_config_error() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except KeyError as error:
        raise ConfigError(f"its configuration lacks {error}") from None
    except Exception as error:  # tokenizers raises nothing more specific
        raise ConfigError(f"it cannot be converted ({type(error).__name__}: {error})") from None

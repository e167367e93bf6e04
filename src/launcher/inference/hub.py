"""Downloads a model from the Hugging Face hub, into the hub's own cache."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RepositoryNotFoundError
from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

from evalstream.errors import ConfigError
from launcher.inference.checkpoint import SMALL_FILES, read_config, weight_files

_LISTING_SECONDS = 15


def download(repo: str, progress: Callable[[str, int, int], None]) -> Path:
    """Download the newest commit, and return its snapshot folder, which is named for it. Raises ConfigError."""
    try:
        listing = HfApi().model_info(repo, timeout=_LISTING_SECONDS)
    except RepositoryNotFoundError:
        raise ConfigError(
            "it is neither a folder nor a model on the Hugging Face hub (a private one needs $HF_TOKEN)"
        ) from None
    except Exception as error:  # the client's errors differ with its version and its HTTP library
        if folder := cached_snapshot(repo):
            return folder
        raise ConfigError(
            f"it is neither a folder nor cached, and the Hugging Face hub cannot be reached ({_one_line(error)})"
        ) from None
    listed = {file.rfilename for file in listing.siblings or ()}

    def fetch(name: str, report: Callable[[str, int, int], None] = lambda *ignored: None) -> Path:
        if name not in listed:
            raise ConfigError(f"it has no {name}")
        try:
            return Path(hf_hub_download(repo, name, revision=listing.sha, tqdm_class=_reporter(name, report)))
        except Exception as error:
            raise ConfigError(f"the download of {name} failed ({_one_line(error)})") from None

    # Check the config first, so that an unsupported model fails before its weights are fetched.
    folder = fetch("config.json").parent
    read_config(folder)
    for name in listed.intersection(SMALL_FILES):
        fetch(name)
    for name in weight_files(folder):
        fetch(name, progress)
    return folder


def cached_snapshot(repo: str, commit: str = "") -> Path | None:
    """Find a snapshot with all its weights in the hub's cache: of the commit with this prefix, or else of `main`."""
    if commit:
        snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
        configs = list(snapshots.glob(f"{commit}*/config.json"))
    else:
        configs = [Path(found)] if isinstance(found := try_to_load_from_cache(repo, "config.json"), str) else []
    folders = (config.parent for config in configs)
    return next((each for each in folders if all((each / name).exists() for name in weight_files(each))), None)


def _reporter(name: str, report: Callable[[str, int, int], None]) -> type:
    """Make a tqdm class that passes the hub client's progress to `report`, and prints nothing."""

    class Reporter(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            counts = {key: options[key] for key in ("total", "initial") if key in options}
            super().__init__(**counts, file=io.StringIO(), disable=False)

        def display(self, *ignored: Any, **options: Any) -> None:
            report(name, int(self.n), int(self.total or 0))

    return Reporter


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__

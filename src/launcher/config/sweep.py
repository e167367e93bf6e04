"""The configs of a sweep's runs, and the folder that holds them."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from evalstream.config.eval import EvalConfig, RunConfig
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.system.files import safe_name
from launcher.config.checked_config import Launch
from launcher.config.loader import Loader
from launcher.config.saved.eval import load_saved
from launcher.config.saved.sweep import SWEEP_FILE, SavedVariant, is_sweep, load_variants
from launcher.config.variants import Variant

_MEASURED = ("model", "sampling", "seed", "source")
"""The keys by which a bare --resume knows its sweep."""


@dataclass(frozen=True)
class Sweep:
    folder: Path
    launches: dict[str, Launch]
    """By variant, those to run now."""
    saved: dict[str, SavedVariant]
    """What `sweep.json` is to hold, with any variants that only an earlier command named."""

    @property
    def first(self) -> Launch:
        """It stands for all in the keys that cannot vary."""
        return next(iter(self.launches.values()))


def load_sweep(loader: Loader, command: list[str]) -> Sweep | None:
    """The sweep that the command starts or resumes, or None if it is for a single run."""
    if variants := loader.take_variants():
        return _new_sweep(loader, variants, command)
    folder = loader.resumed_folder()
    return _resume_sweep(loader, folder.path, command) if folder and is_sweep(folder.path) else None


def _new_sweep(loader: Loader, variants: list[Variant], command: list[str]) -> Sweep:
    """The sweep that files and flags describe. With --resume, it may continue runs that are there."""
    launches = {variant.name: loader.load_variant(variant, command) for variant in variants}
    saved = {name: SavedVariant.of(launch) for name, launch in launches.items()}
    config = launches[variants[0].name].config
    folder = _choose_folder(config, saved)
    if RunFolder(folder).is_run() or folder.is_file():
        raise ConfigError(f"{folder} is {'a file' if folder.is_file() else 'a single run'}; choose another --run.name")
    if is_sweep(folder) and not config.clean:
        saved = load_variants(folder) | saved
    return _placed(Sweep(folder, launches, saved))


def _resume_sweep(loader: Loader, folder: Path, command: list[str]) -> Sweep:
    """A variant that has begun goes on from its own saved config, as any run does."""
    saved, launches = load_variants(folder), {}
    for name, variant in saved.items():
        run = RunFolder(folder / safe_name(name))
        begun = run.latest("resolved/given.json") is not None
        config = load_saved(run) if begun else variant.restore(folder, name)
        launches[name] = loader.load_resumed(run, config, command)
        if not begun:
            saved[name] = SavedVariant.of(launches[name])
    return _placed(Sweep(folder, launches, saved))


def _placed(sweep: Sweep) -> Sweep:
    for name, launch in sweep.launches.items():
        config = launch.config
        config.output_dir, config.run, config.resume = sweep.folder, RunConfig(name=name), bool(config.resume)
    return sweep


def _choose_folder(config: EvalConfig, variants: Mapping[str, SavedVariant]) -> Path:
    if isinstance(config.resume, Path):
        if not config.resume.is_dir():
            raise ConfigError(f"--resume: there is no sweep at {config.resume}")
        return config.resume
    if config.run.name:
        return config.output_dir / safe_name(config.run.name)
    earlier = config.output_dir.glob(f"*/{SWEEP_FILE}") if config.resume else ()
    for file in sorted(earlier, key=os.path.getmtime, reverse=True):
        with contextlib.suppress(ConfigError):  # one that cannot be read is passed over
            alike = _measured(load_variants(file.parent)) == _measured(variants)
            if alike and not all(RunFolder(file.parent / name).is_complete() for name in variants):
                return file.parent
    sources = "+".join(source.name for source in config.source)
    return config.output_dir / safe_name(f"{sources[:80]}--sweep--{os.urandom(4).hex()}")


def _measured(variants: Mapping[str, SavedVariant]) -> dict[str, list[object]]:
    return {name: [variant.config.get(key) for key in _MEASURED] for name, variant in variants.items()}

"""`sweep.json`: the config of each variant of a sweep, so that a resume also starts those that never began."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.errors import ConfigError
from evalstream.store.records import FILE_VERSION
from evalstream.system.files import write_json
from evalstream.system.json_values import plain
from launcher.config.checked_config import Launch
from launcher.config.keys import KeyPath
from launcher.config.layers import FlagText, Origin
from launcher.config.saved.eval import SavedConfig
from launcher.config.saved.secrets import hide_secrets, restore_secrets

SWEEP_FILE = "sweep.json"


class SavedVariant(msgspec.Struct):
    """A config whose tasksets have not been loaded, so their options are still as they were given."""

    config: dict[str, Any]
    files: list[str]
    from_flags: list[list[str]]
    """For each source, the options that are a flag's text."""
    bases: list[dict[str, str]]
    """For each source, the folder that each option's relative paths start from."""
    shared_seats: list[str]

    @classmethod
    def of(cls, launch: Launch) -> "SavedVariant":
        config = plain(launch.config.model_dump(exclude_unset=True, exclude=LAUNCH_KEYS))
        hide_secrets(config)
        specs = [launch.spec(index) for index in range(len(launch.config.source))]
        typed, bases = [spec.typed for spec in specs], [spec.bases for spec in specs]
        return cls(config, list(map(str, launch.files)), typed, bases, list(launch.layers.shared_seats))

    def restore(self, folder: Path, name: str) -> SavedConfig:
        config, files, label = plain(self.config), list(map(Path, self.files)), str(folder / SWEEP_FILE)
        restore_secrets(config, files, name)
        origins: dict[KeyPath, Origin] = {}
        for index, (typed, bases) in enumerate(zip(self.from_flags, self.bases, strict=True)):
            options = config["source"][index]["env"]["taskset"]
            options |= {option: FlagText(options[option]) for option in typed}
            for option, base in bases.items():
                origins["source", index, "env", "taskset", option] = Origin(label, Path(base))
        return SavedConfig(config, Origin(label, folder), files, origins, self.shared_seats)


class _File(msgspec.Struct):
    variants: dict[str, SavedVariant]


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP_FILE).is_file()


def load_variants(folder: Path) -> dict[str, SavedVariant]:
    try:
        return msgspec.json.decode((folder / SWEEP_FILE).read_bytes(), type=_File).variants
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot read {folder / SWEEP_FILE} ({error}); delete it, and resume with the first command and --run.name"
        ) from None


def save_variants(folder: Path, variants: Mapping[str, SavedVariant]) -> None:
    write_json(folder / SWEEP_FILE, {"version": FILE_VERSION, "variants": msgspec.to_builtins(variants)})

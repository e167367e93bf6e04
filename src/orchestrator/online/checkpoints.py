"""The checkpoints that a trainer has published."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from evalstream.system.json_values import digest
from evalstream.training import STABLE, WEIGHTS_ID, numbered


@dataclass(frozen=True)
class Checkpoint:
    step: int
    weights: str
    path: Path | None
    """None for the weights that training starts from."""

    def is_intact(self) -> bool:
        return self.path is None or weights_id(self.path) == self.weights

    def is_adapter(self) -> bool:
        folder = self.path
        return (
            folder is not None and (folder / "adapter_config.json").exists() and not (folder / "config.json").exists()
        )


def scan(directory: Path) -> dict[int, Checkpoint]:
    found = ((step, weights_id(path), path) for step, path in numbered(directory, "step_").items())
    return {step: Checkpoint(step, weights, path) for step, weights, path in found if weights}


def weights_id(folder: Path) -> str | None:
    """None until the checkpoint is complete. Hashing the weights themselves would take minutes for a large model."""
    with contextlib.suppress(OSError):
        with (folder / STABLE).open("rb") as file:
            said = file.read(4096)
        if own := WEIGHTS_ID.fullmatch(said):
            return own[1].decode()
        files = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
        return digest([said.hex(), [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]])
    return None

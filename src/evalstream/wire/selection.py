"""What a survey says of the tasks to choose, besides their number."""

from msgspec import Struct


class Match(Struct, omit_defaults=True):
    idx: list[tuple[int, int, int]] = []
    """The start, stop and step of ranges of positions."""
    values: dict[str, list[str]] = {}
    """The `ids`, `keys`, `names` and `tags` that are named."""


class Selection(Struct, omit_defaults=True):
    include: Match | None = None
    exclude: Match | None = None
    among: list[str] | None = None
    """Keep only the tasks whose key or example is one of these."""
    permutation_seed: int | None = None
    """Shuffle with `random.Random`, as verifiers does."""
    skip: int = 0

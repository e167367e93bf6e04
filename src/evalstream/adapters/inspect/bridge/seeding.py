"""Seeds what a task leaves to chance, so that every worker builds the same samples and a replay asks the same."""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import inspect_ai.dataset
import numpy

from evalstream.adapters.inspect.bridge.context import draws

_DATASETS = Path(inspect_ai.dataset.__file__).parent
_seeded_files = {str(file) for file in _DATASETS.rglob("*.py")}
"""Only draws in these files are seeded. Other libraries draw for temporary names and back-off, at any time."""


@contextlib.contextmanager
def building(files: Iterable[Path]) -> Iterator[None]:
    """Seed the draws made in these files, inside the block and in later episodes."""
    _install()
    _seeded_files.update(str(path) for file in files for path in (file, file.resolve()))
    numpy.random.seed(0)  # the `datasets` package shuffles from this
    token = draws.set(random.Random(0))
    try:
        yield
    finally:
        draws.reset(token)


def _source() -> random.Random | None:
    """The seeded generator, if our caller was called from a seeded file."""
    return draws.get() if sys._getframe(2).f_code.co_filename in _seeded_files else None


def _redirected(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(*args: Any, **kwargs: Any) -> Any:
        source = _source()
        return (getattr(source, name) if source else original)(*args, **kwargs)

    return draw


@functools.cache
def _install() -> None:
    for name in random.__all__:
        if not isinstance(function := getattr(random, name), type):
            setattr(random, name, _redirected(name, function))
    construct = random.Random.__init__

    def seeded(self: random.Random, x: Any = None) -> None:
        source = _source() if x is None else None
        construct(self, source.getrandbits(64) if source else x)

    random.Random.__init__ = seeded  # type: ignore[method-assign]

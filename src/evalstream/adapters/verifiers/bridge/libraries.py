"""Packs installed Python libraries, so that a task's script can have them in a sandbox that has no network."""

import compileall
import functools
import io
import shutil
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path, PurePath
from py_compile import PycInvalidationMode

from packaging.requirements import Requirement

_NOT_PORTABLE = (".so", ".pyd", ".dylib", ".pth")
_LEFT_OUT = {"..", "__pycache__", "tests"}
_packing = threading.Lock()


class CannotPack(Exception):
    pass


def archive(requirements: tuple[str, ...]) -> bytes:
    """A tar of these libraries and all that they require, made once. This blocks. Raises CannotPack."""
    with _packing:
        return _archive(requirements)


@functools.cache
def _archive(requirements: tuple[str, ...]) -> bytes:
    files = {file for line in requirements for file in _files(Requirement(line), set())}
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, Path(folder, name))
        # Otherwise each episode would spend seconds on compiling a library such as sympy.
        compileall.compile_dir(folder, quiet=2, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(folder, ".")
        return packed.getvalue()


def _files(wanted: Requirement, seen: set[Requirement]) -> Iterator[tuple[PurePath, Path]]:
    if wanted in seen:
        return
    seen.add(wanted)
    try:
        library = metadata.distribution(wanted.name)
    except metadata.PackageNotFoundError:
        raise CannotPack(f"{wanted.name} is not installed here either; install it beside evalstream") from None
    files = [file for file in library.files or () if _LEFT_OUT.isdisjoint(file.parts)]
    if not files or any(file.suffix in _NOT_PORTABLE for file in files):
        raise CannotPack(f"{wanted.name} is not plain Python files, so give the sandbox an image that has it")
    yield from ((file, Path(file.locate())) for file in files)
    for inner in map(Requirement, library.requires or ()):
        if not inner.marker or any(inner.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
            yield from _files(inner, seen)

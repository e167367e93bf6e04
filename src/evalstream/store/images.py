"""`images/`: each distinct image of a run, once, as bytes. docs/run-folder.md describes the format."""

import base64
import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Raw, structs

from evalstream.store.records import Pending, Result, TaskData, Turn
from evalstream.system.files import sync_folder, write_atomic

SHORTEST_BASE64 = 1024
"""A smaller image stays in its record, since a file would take more room."""

_Record = TypeVar("_Record")
_FIELDS: dict[type, str] = {TaskData: "data", Pending: "messages", Turn: "messages", Result: "value"}
_DATA_URL = re.compile(
    rb"(data:image/([A-Za-z0-9]{1,20})[\w.+-]{0,40};)base64,([A-Za-z0-9+/]{%d,}+={0,2})" % SHORTEST_BASE64
)
_NAME = re.compile(r"[0-9a-f]{64}\.[a-z0-9]+")

log = logging.getLogger("evalstream")


class ImageFiles:
    """The images of the run in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute() / "images"
        self._saved: set[str] = set()
        self._save_base64 = functools.lru_cache(8)(self._decode_and_save)  # a task's rollouts send the same one

    def take_out(self, record: _Record) -> _Record:
        """A copy that names its images, which are on the disk by then. One that cannot be saved stays as it is."""
        names: dict[str, None] = {}

        def named(url: re.Match[bytes]) -> bytes:
            try:
                name = self._save_base64(url[3], url[2].decode().lower())
            except (OSError, ValueError):
                return url[0]
            names[name] = None
            return url[1] + _reference(name)

        if type(record) not in _FIELDS:
            return record
        copy = _rewritten(record, functools.partial(_DATA_URL.sub, named))
        copy.images = tuple(names)
        return copy  # type: ignore[no-any-return]

    def put_back(self, record: _Record) -> _Record:
        """A copy with its data URLs as they were. Its `images` are then those that could not be read."""
        found = {name: self._read(name) for name in images_of(record)}

        def whole(text: Raw) -> bytes:
            encoded = bytes(text)
            for name, image in found.items():
                if image is not None and (reference := _reference(name)) in encoded:
                    encoded = encoded.replace(reference, b"base64," + base64.b64encode(image))
            return encoded

        copy = _rewritten(record, whole)
        copy.images = tuple(name for name, image in found.items() if image is None)
        return copy  # type: ignore[no-any-return]

    def copy_from(self, other: "ImageFiles", record: object) -> None:
        """Save the images that a record of another run names. Raises OSError."""
        for name in images_of(record):
            if name not in self._saved and (image := other._read(name)) is not None:
                self._save(name, image)

    def _decode_and_save(self, text: bytes, extension: str) -> str:
        image = base64.b64decode(text)
        if base64.b64encode(image) != text:
            raise ValueError("it would not come back as the same text")
        if (name := f"{hashlib.sha256(image).hexdigest()}.{extension}") not in self._saved:
            self._save(name, image)
        return name

    def _save(self, name: str, image: bytes) -> None:
        path = self._folder / name
        self._folder.mkdir(exist_ok=True)
        if not path.is_file() or path.read_bytes() != image:  # so a damaged file is mended
            write_atomic(path, image)
        sync_folder(self._folder)
        if not self._saved:
            sync_folder(self._folder.parent)
        self._saved.add(name)

    def _read(self, name: str) -> bytes | None:
        path, cause = self._folder / name, "it is damaged"
        try:
            if _NAME.fullmatch(name) and name.startswith(hashlib.sha256(image := path.read_bytes()).hexdigest()):
                return image
        except OSError as error:
            cause = str(error.strerror)
        _warn_once(str(path), cause)
        return None


def images_of(record: object) -> tuple[str, ...]:
    """The files that a record names in place of their contents."""
    return getattr(record, "images", ())


def _reference(name: str) -> bytes:
    return b"file,images/" + name.encode()


def _rewritten(record: Any, change: Callable[[Any], bytes]) -> Any:
    value = getattr(record, field := _FIELDS[type(record)])
    changed = [Raw(change(one)) for one in value] if isinstance(value, list) else Raw(change(value))
    return structs.replace(record, **{field: changed})


@functools.cache
def _warn_once(path: str, cause: str) -> None:
    log.warning("Cannot read the image %r: %s. The records that had it give its name in its place", path, cause)

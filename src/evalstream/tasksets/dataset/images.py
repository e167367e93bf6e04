"""`image_field`: a row's images, as the URLs that a chat message carries."""

import base64
import copy
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from evalstream.data import Row
from evalstream.tasksets.dataset.cells import list_in_cell

_Task = TypeVar("_Task", bound=dict[str, Any])
_LARGEST_BYTES = 20 << 20
_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF.{4}WEBP"}


def read_images(row: Row, columns: str | Sequence[str], folder: Path) -> list[str]:
    """A file's contents go into its URL, so that a task changes with its image. An empty cell holds none."""
    urls = []
    for column in [columns] if isinstance(columns, str) else columns:
        value = list_in_cell(row, row[column]) or row[column]
        for image in value if isinstance(value, list) else [value]:
            if isinstance(image, dict):  # as the hub and its Parquet files hold one
                image = image.get("bytes") or image.get("path") or image.get("url") or image
            if image:
                urls.append(_url(row, column, image, folder))
    return urls


def with_images(task: _Task) -> _Task:
    """A copy whose last message opens with the task's images."""
    if "images" not in task:
        return task
    *opening, last = task["messages"]
    text = last["content"] if isinstance(last["content"], list) else [{"type": "text", "text": last["content"]}]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in task["images"]]
    result = copy.copy(task)
    result["messages"] = [*opening, {**last, "content": [*images, *text]}]
    return result


def _url(row: Row, column: str, image: Any, folder: Path) -> str:
    if isinstance(image, str):
        if image.startswith(("http://", "https://", "data:image/")):
            return image
        try:
            with (folder / image).open("rb") as file:
                image = file.read(_LARGEST_BYTES + 1)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise row.error(f"cannot read the image {folder / image!s:.300}: {cause}") from None
    kinds = [kind for kind, start in _SIGNATURES.items() if isinstance(image, bytes) and re.match(start, image)]
    if not kinds or len(image) > _LARGEST_BYTES:
        raise row.error(f"the column {column!r} must give a PNG, JPEG, GIF or WebP image of at most 20 MiB")
    return f"data:image/{kinds[0]};base64,{base64.b64encode(image).decode()}"

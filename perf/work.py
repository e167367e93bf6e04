"""What a tool is asked to do in one run, and the files that it reads for that."""

import base64
import json
import random
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

_IMAGE_SIDE = 258  # pixels; noise does not compress, so the PNG has 200 KB


@dataclass(frozen=True)
class Work:
    tasks: int
    in_flight: int = 128
    """The cap, or with `least_in_flight` the most that it may adapt to."""
    least_in_flight: int | None = None
    rollouts: int = 1
    turns: int = 1
    sources: int = 1
    """The tasks are dealt among this many, each with a file of its own."""
    stream: bool = False
    token_ids: bool = False
    images: Literal["files", "inline"] | None = None
    """Each task has an image: a file that a column names, or a data URL in a column of messages."""
    pause_after: int | None = None
    """After this many replies the server holds every call, and the processes are examined once all slots wait."""
    stop_at_pause: bool = False

    @property
    def episodes(self) -> int:
        return self.tasks * self.rollouts

    @property
    def files(self) -> list[str]:
        return ["rows.jsonl", *(f"rows-{number}.jsonl" for number in range(1, self.sources))]


def write_rows(work: Work, folder: Path) -> None:
    for first, name in enumerate(work.files):
        with (folder / name).open("w") as file:
            file.writelines(json.dumps(_row(work, n, folder)) + "\n" for n in range(first, work.tasks, work.sources))


def image_bytes(work: Work) -> int:
    return sum(len(_png(number)) for number in range(work.tasks)) if work.images else 0


def _row(work: Work, number: int, folder: Path) -> dict[str, Any]:
    question, answer = f"What is {number} + {number % 89}?", str(number + number % 89)
    if work.images == "files":
        (folder / f"{number}.png").write_bytes(_png(number))
        return {"question": question, "image": f"{number}.png", "answer": answer}
    if work.images == "inline":
        url = f"data:image/png;base64,{base64.b64encode(_png(number)).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
        return {"messages": [{"role": "user", "content": content}], "answer": answer}
    return {"question": question, "answer": answer}


def _png(seed: int) -> bytes:
    rng = random.Random(seed)
    pixels = b"".join(b"\0" + rng.randbytes(3 * _IMAGE_SIDE) for _ in range(_IMAGE_SIDE))
    header = struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(pixels, 0), b"IEND")
    )

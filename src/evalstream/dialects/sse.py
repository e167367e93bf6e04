"""Server-sent events, in which every dialect streams."""

from collections.abc import Iterator
from typing import Any

from evalstream.system.json_values import dumps


def write_event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def write_typed_event(event: dict[str, Any]) -> bytes:
    """An event that is named for its `type`."""
    return b"event: %s\n%s" % (event["type"].encode(), write_event(dumps(event)))


class EventParser:
    """Splits a stream of bytes into events. Each `data:` line counts as one, since servers never split their JSON."""

    def __init__(self) -> None:
        self._unfinished_line = self._name = b""

    def feed(self, piece: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the name and data of each event that `piece` completes. The name is empty if it has none."""
        *lines, self._unfinished_line = (self._unfinished_line + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield self._name, line[5:].strip()
            elif not line:  # it ends an event
                self._name = b""
            else:
                field, _, value = line.partition(b":")
                if (field := field.strip()) in (b"event", b""):
                    self._name = value.strip()
                elif field == b"data":
                    yield self._name, value.strip()
                elif field == b"error":  # not in the standard, but llama.cpp sends it
                    yield field, value.strip()

"""What the launcher tells the server's process on its stdin, and what it hears back on its stdout."""

import msgspec


class Brief(msgspec.Struct):
    name: str
    host: str
    port: int
    scratch: str
    weights: str
    """The hub id or folder to load: `name`, until other weights are swapped in."""
    root: str | None = None
    """After a restart, what the weights must still be."""


class Downloading(msgspec.Struct, tag=True):
    file: str
    done: int
    total: int


class Listening(msgspec.Struct, tag=True):
    port: int
    root: str


class Swapped(msgspec.Struct, tag=True):
    weights: str
    root: str


class Failed(msgspec.Struct, tag=True):
    message: str


Report = Downloading | Listening | Swapped | Failed

"""Messages between the launcher and the server's process: a StartupMessage on its stdin, Reports on its stdout."""

import msgspec


class Loaded(msgspec.Struct, tag=True):
    source: str
    converted: str


class StartupMessage(msgspec.Struct):
    name: str
    host: str
    port: int
    scratch: str
    loaded: Loaded | None = None
    """After a restart, the weights that it last had."""


class Downloading(msgspec.Struct, tag=True):
    file: str
    done: int
    total: int


class Listening(msgspec.Struct, tag=True):
    port: int


class Failed(msgspec.Struct, tag=True):
    message: str


Report = Downloading | Loaded | Listening | Failed

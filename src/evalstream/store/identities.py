"""`identity.json`: each attempt's copy of the identities that its `attempt` record holds."""

import contextlib
from typing import Any

from evalstream.store.folder import RunFolder
from evalstream.store.records import FILE_VERSION
from evalstream.system.files import write_json
from evalstream.system.json_values import loads

_FILE = "resolved/identity.json"


def save_identities(folder: RunFolder, attempt: int, identities: dict[str, Any]) -> None:
    write_json(folder.configs(attempt) / _FILE, {"version": FILE_VERSION, "sources": identities})


def load_identities(folder: RunFolder) -> dict[str, Any]:
    """The latest identity of each source, without reading the stream."""
    identities: dict[str, Any] = {}
    for attempt in folder.attempts():
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            identities |= loads((folder.configs(attempt) / _FILE).read_bytes())["sources"]
    return identities

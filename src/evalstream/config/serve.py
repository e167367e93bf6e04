"""Where a source's env-server runs."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from evalstream.config.table import Table


def _check_address(address: str) -> str:
    found = re.fullmatch(r"(?:tcp://)?([\w.*-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", address.strip())
    if not found or int(found[2]) > 65535:
        raise ValueError("should look like tcp://host:5000")
    return f"tcp://{found[1]}:{found[2]}"


Address = Annotated[str, AfterValidator(_check_address)]


class ServeConfig(Table):
    address: Address | None = None
    """Use the env-server there. If it is a free loopback port, one is spawned on it."""
    startup_timeout: float = Field(default=1800, gt=0)
    """Seconds for the env-server to load its taskset and tasks."""
    reconnect_timeout: float = Field(default=120, gt=0)
    """Seconds to keep trying an env-server that has dropped off."""

"""One seat's endpoint: requests become the episode's recorded calls."""

import contextlib
from typing import TYPE_CHECKING

from evalstream.endpoint import Endpoint

if TYPE_CHECKING:
    from env_server.episode import LiveEpisode


def open_endpoint(episode: "LiveEpisode", seat: str) -> contextlib.AbstractAsyncContextManager[Endpoint]:
    raise NotImplementedError

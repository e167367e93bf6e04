"""Downloads a file into the cache, and verifies its checksum."""

import hashlib
import time
from pathlib import Path

from evalstream.errors import ConfigError
from evalstream.limits import MIB, too_large
from evalstream.system.files import cache_dir, safe_name, write_atomic

_LARGEST_BYTES = 1024 * MIB
_RETRY_DELAYS = (0.5, 2.0)
_READ_TIMEOUT_SECONDS = 20.0


def download(url: str, sha256: str) -> Path:
    """The cached copy of `url`, fetched if it is absent or damaged. Nothing with another checksum is ever kept."""
    path = cache_dir() / "downloads" / safe_name(f"{sha256[:16].lower()}-{url.partition('?')[0].rpartition('/')[2]}")
    try:
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256.lower():
            return path
        data = _fetch(url)
        if (found := hashlib.sha256(data).hexdigest()) != sha256.lower():
            raise ConfigError(f"{url} has the SHA-256 checksum {found}, not {sha256}, so it was not used")
        write_atomic(path, data)
    except OSError as error:
        raise ConfigError(f"cannot keep {url} at {path}: {error.strerror}. $XDG_CACHE_HOME moves the cache.") from None
    return path


def _fetch(url: str) -> bytes:
    import httpx

    delays = iter(_RETRY_DELAYS)
    while True:
        try:
            with httpx.stream("GET", url, follow_redirects=True, timeout=_READ_TIMEOUT_SECONDS) as response:
                if response.is_success:
                    data = bytearray()
                    for chunk in response.iter_bytes():
                        data += chunk
                        if len(data) > _LARGEST_BYTES:
                            raise ConfigError(too_large(url, _LARGEST_BYTES))
                    return bytes(data)
                cause = f"the server answered {response.status_code} {response.reason_phrase}"
                transient = response.is_server_error or response.status_code == 429
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = f"{type(error).__name__}: {error}"
            transient = isinstance(error, httpx.NetworkError | httpx.TimeoutException | httpx.RemoteProtocolError)
        if not transient or (delay := next(delays, None)) is None:
            raise ConfigError(f"cannot download {url}: {cause}")
        time.sleep(delay)

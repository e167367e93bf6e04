"""The shared secret, and the CURVE keys that both ends derive from it."""

import hashlib
import os
import secrets
from pathlib import Path

import zmq
from zmq.utils import z85

from evalstream.errors import ConfigError
from evalstream.system.text import read_text

KEY_VAR = "EVALSTREAM_KEY"


def key_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "evalstream" / "key"


def load_secret() -> str:
    if secret := os.environ.get(KEY_VAR, "").strip():
        return secret
    path = key_path()
    try:
        if not path.exists():
            _create(path)
        if path.stat().st_mode & 0o077:
            raise ConfigError(f"other users can read {path}, and so run commands as you; chmod it to 600")
        secret = read_text(path).strip()
    except OSError as error:
        raise ConfigError(f"cannot use the key file {path} ({error.strerror}); set ${KEY_VAR} instead") from None
    if not secret:
        raise ConfigError(f"the key file {path} is empty; delete it, and a new key is made")
    return secret


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    scratch = path.with_name(f".key.{secrets.token_hex(4)}")
    with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secrets.token_urlsafe(32) + "\n")
        file.flush()
        os.fsync(file.fileno())
    try:
        os.link(scratch, path)  # unlike a rename, it never replaces a key that another first run just made
    except FileExistsError:
        pass
    except OSError:  # a file system without hard links
        scratch.rename(path)
    finally:
        scratch.unlink(missing_ok=True)


def key_pair(secret: str, side: str) -> tuple[bytes, bytes]:
    """The public and the private key of the "server" or the "client", in Z85."""
    private: bytes = z85.encode(hashlib.sha256(f"evalstream {side} {secret}".encode()).digest())
    return zmq.curve_public(private), private

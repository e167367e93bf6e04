"""The certificates that model calls trust: those that Python would, and those that other tools' variables name."""

import logging
import os
import re
import ssl
from pathlib import Path

log = logging.getLogger("evalstream")

_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.S)
_HASHED_NAME = "????????.[0-9]"  # OpenSSL reads only these from a folder


def trusted_certificates() -> list[str]:
    """Each as PEM text."""
    system = ssl.get_default_verify_paths()  # its `cafile` follows SSL_CERT_FILE
    folders = filter(os.path.isdir, os.environ.get("SSL_CERT_DIR", system.openssl_capath).split(os.pathsep))
    found: set[str] = set()
    for place in filter(None, {system.cafile, *folders, *map(os.environ.get, _BUNDLE_VARIABLES)}):
        for file in Path(place).glob(_HASHED_NAME) if os.path.isdir(place) else [Path(place)]:
            try:
                found.update(_CERTIFICATE.findall(file.read_text("latin-1")))
            except OSError as error:
                log.warning("Ignoring the certificates in %s: %s", file, error.strerror)
    return list(found)

"""Finds the secrets in a client's config, and removes them from text that is stored or shown."""

import base64
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

REDACTED = "REDACTED"

# Any other header or query parameter may be a key.
_HARMLESS = {
    "accept", "content-type", "user-agent", "http-referer", "referer", "x-title",
    "anthropic-version", "anthropic-beta", "openai-beta", "api-version",
}  # fmt: skip
_SHORTEST = 6  # replacing anything shorter would only garble text


def is_secret(name: str) -> bool:
    return name.lower() not in _HARMLESS


def public_url(url: str) -> str:
    """The URL with its user, password and secret query values redacted."""
    parts = urlsplit(url)
    host = f"{REDACTED}@{parts.netloc.rpartition('@')[2]}" if "@" in parts.netloc else parts.netloc
    query = [(name, REDACTED if is_secret(name) else value) for name, value in parse_qsl(parts.query)]
    return parts._replace(netloc=host, query=urlencode(query)).geturl()


def basic_credentials(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return base64.b64encode(f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()).decode()


def url_secrets(url: str) -> list[str]:
    parts = urlsplit(url)
    found = [value for name, value in parse_qsl(parts.query) if is_secret(name)]
    if parts.username is not None:
        found += [unquote(parts.password or parts.username), basic_credentials(url) or ""]
    return found


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            for form in (secret, secret.rpartition(" ")[2]):  # with and without a scheme such as Bearer
                if len(form) >= _SHORTEST:
                    self._secrets |= {form, quote(form, safe=""), form.replace("/", "\\/")}
        if self._secrets:
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._secrets, key=len, reverse=True))))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._pattern else text

    def is_key(self, text: str) -> bool:
        """Whether an environment variable's value holds a secret. A short secret counts only as the whole value."""
        return text in self._secrets or any(len(secret) >= 16 and secret in text for secret in self._secrets)

"""Where a model is served, and which key and headers are sent there. No I/O."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from evalstream.config.client import ClientConfig
from evalstream.config.env_var_names import is_config_variable
from evalstream.config.eval import EvalConfig
from evalstream.dialects import load_dialect
from evalstream.errors import ConfigError
from orchestrator.client.secrets import is_secret, url_secrets
from orchestrator.models.provider_table import PROVIDERS, UNKNOWN, Provider

LOCAL = "local/"
DEMO_MODEL = LOCAL + "HuggingFaceTB/SmolLM2-135M-Instruct"
PRIME_URL = PROVIDERS["prime"].url
PRIME_MODEL = "deepseek/deepseek-v4.1-flash"
OPENAI_URL = PROVIDERS["openai"].url
ALWAYS_SECRET = ("OPENAI_API_KEY", "PRIME_API_KEY", "WANDB_API_KEY", "EVALSTREAM_KEY")
"""Variables that no env-server keeps, whatever the config says."""


def choose_endpoint(model: str | None, client: ClientConfig, environ: Mapping[str, str]) -> tuple[str, ClientConfig]:
    """Fill in the model and base URL that the config leaves open, from the environment. Raises ConfigError."""
    if client.provider and not (model or "").startswith(LOCAL):
        return model or "", _fill_from_row(client.provider, client, environ)
    if client.urls or (model or "").startswith(LOCAL):
        return model or "", client
    if model is None:
        if not environ.get("PRIME_API_KEY"):
            return DEMO_MODEL, client
        model, url = PRIME_MODEL, PRIME_URL
    elif environ.get("OPENAI_BASE_URL"):
        url = environ["OPENAI_BASE_URL"]
    elif environ.get("PRIME_API_KEY") and client.api_key_var != "OPENAI_API_KEY":
        url = PRIME_URL
    elif environ.get("OPENAI_API_KEY"):
        url = OPENAI_URL
    else:
        raise ConfigError(
            f"where is {model!r} served? Give --client.base_url, or a provider as in -m anthropic:MODEL, or set "
            "$OPENAI_BASE_URL, $PRIME_API_KEY (Prime Inference) or $OPENAI_API_KEY (OpenAI). To run a small model on "
            f"this CPU, use -m {LOCAL}{model}."
        )
    if url in (PRIME_URL, OPENAI_URL) and client.api_key_var not in (None, _usual_key_var(url, environ)):
        raise ConfigError(f"${client.api_key_var} is not sent to {url} on a guess; give --client.base_url too")
    try:
        return model, client.under(ClientConfig(base_url=url))
    except ValueError:
        raise ConfigError("$OPENAI_BASE_URL should be an http or https URL") from None


def _fill_from_row(name: str, client: ClientConfig, environ: Mapping[str, str]) -> ClientConfig:
    """Give the keys that the config leaves open the values in the provider's row."""
    row = PROVIDERS[name]
    try:
        defaults = ClientConfig.model_validate({"api": row.api, "base_url": client.base_url or _address(row, environ)})
    except ValueError:
        raise ConfigError(
            f"where is {name}? Set ${row.url_var or 'OPENAI_BASE_URL'} to an http or https URL, or give client.base_url"
        ) from None
    others = {other.key_var for other in PROVIDERS.values()} - {row.key_var, None}
    if row.key_var and client.api_key_var in others and not client.urls:  # as when -m overrides a file's model
        raise ConfigError(
            f"client.api_key_var names ${client.api_key_var}, another provider's key, which is not sent to {name}; "
            "leave that setting out, or give client.base_url too"
        )
    if all(_is_at(row, url, environ) for url in defaults.urls):
        defaults.api_key_var = row.key_var
    return defaults.under(client).model_copy(update={"base_url": defaults.base_url})


def _address(row: Provider, environ: Mapping[str, str]) -> str:
    """The provider's own base URL, to which alone its key is sent."""
    if row.url_var:
        return row.url.format(environ.get(row.url_var, "").strip().partition("/openai/")[0].rstrip("/"))
    return (row.url == OPENAI_URL and environ.get("OPENAI_BASE_URL")) or row.url


def _is_at(row: Provider, url: str, environ: Mapping[str, str]) -> bool:
    try:
        return urlsplit(url)[:2] == urlsplit(_address(row, environ))[:2]
    except ValueError:  # a variable that holds no URL
        return False


def provider_of(client: ClientConfig) -> Provider:
    """The row that the config names, or else the one whose address it gives."""
    if not client.urls:
        return UNKNOWN
    if client.provider:
        return PROVIDERS[client.provider]
    host = urlsplit(client.urls[0]).netloc
    known = (row for row in PROVIDERS.values() if host == urlsplit(row.url).netloc or host.endswith(row.domains))
    return next(known, UNKNOWN)


def missing_key(client: ClientConfig, environ: Mapping[str, str]) -> str | None:
    """The variable that a named provider's key should be in, if it is not set and no header may stand in for it."""
    needed = client.provider and client.api_key_var and not (client.headers or client.headers_from_env)
    return client.api_key_var if needed and not environ.get(client.api_key_var or "") else None


def _usual_key_var(url: str, environ: Mapping[str, str]) -> str | None:
    """The well-known key variable of the service at `url`, if any. Such a key is sent to no other service."""
    # Prime's key comes first even where $OPENAI_BASE_URL is Prime's address.
    rows = [PROVIDERS["prime"], *PROVIDERS.values()]
    return next((row.key_var for row in rows if _is_at(row, url, environ)), None)


def request_headers(client: ClientConfig, url: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The headers for every request to `url`, its key among them. Raises ConfigError."""
    key = environ.get(client.api_key_var or _usual_key_var(url, environ) or "", "").strip()
    headers = load_dialect(client.api).headers(key) | client.headers
    for name, variable in client.headers_from_env.items():
        if not environ.get(variable):
            raise ConfigError(f"the header {name} comes from ${variable}, which is not set")
        headers[name] = environ[variable].strip()
    for name, value in headers.items():
        if not (name + value).isprintable():
            raise ConfigError(f"the header {name} holds a line break or a control character")
    return headers


def find_secrets(config: EvalConfig, environ: Mapping[str, str]) -> tuple[set[str], list[str]]:
    """The variables that hold keys, and every secret value that the config leads to."""
    clients = [
        config.client,
        *(seat.client for source in config.source for seat in source.env.seats.values()),
    ]
    variables = set(ALWAYS_SECRET)
    values = url_secrets(environ.get("OPENAI_BASE_URL", ""))
    for client in clients:
        # Only of providers in use: a taskset's own code may call another one with the user's key.
        usual = [_usual_key_var(url, environ) for url in client.urls]
        variables |= set(filter(None, [*usual, PROVIDERS.get(client.provider or "", UNKNOWN).key_var]))
        variables |= {*client.headers_from_env.values(), *filter(None, [client.api_key_var])}
        values += [value for name, value in client.headers.items() if is_secret(name)]
        values += [secret for url in client.urls for secret in url_secrets(url)]
    values += [environ[name].strip() for name in variables if name in environ]
    # A config variable may hold a URL or a header with a key in it, even where a flag has overridden it.
    return variables | set(filter(is_config_variable, environ)), values

"""From a config and a taskset's declared seats to who answers for each, where and how. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from evalstream.config.client import ClientConfig, Sampling
from evalstream.config.eval import EvalConfig, SourceConfig
from evalstream.config.seat import SeatConfig
from evalstream.encoding import dumps
from evalstream.errors import ConfigError, nearest
from evalstream.wire.messages import SeatRules
from orchestrator.client.secrets import is_secret, url_secrets

if TYPE_CHECKING:
    from orchestrator.client.model import ModelClient

LOCAL = "local/"
DEMO_MODEL = LOCAL + "HuggingFaceTB/SmolLM2-135M-Instruct"
ORACLE = "oracle"
PRIME_URL = "https://api.pinference.ai/api/v1"
PRIME_MODEL = "deepseek/deepseek-v4.1-flash"
OPENAI_URL = "https://api.openai.com/v1"


@dataclass
class Seat:
    name: str
    role: str
    model: str
    """Empty until the endpoint has been asked which model it serves."""
    client: ClientConfig
    sampling: Sampling
    config: SeatConfig
    root: str | None = None
    """What the server says lies behind the model's name."""
    caller: "ModelClient | None" = None
    """Without one, the seat can only replay."""

    @property
    def is_embedded(self) -> bool:
        return not self.client.urls

    @property
    def is_oracle(self) -> bool:
        """Its harness plays the reference solutions, so it has no model."""
        return self.config.harness.id == ORACLE


def resolve_seats(
    config: EvalConfig, source: SourceConfig, declared: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, Seat]:
    for name in source.env.seats:
        if name not in declared:
            raise ConfigError(f"{source.env.taskset.id} has no seat {name!r}; {nearest(name, declared)}", f"env.{name}")
    return {name: _seat(config, source, name, role, environ) for name, role in declared.items()}


def _seat(config: EvalConfig, source: SourceConfig, name: str, role: str, environ: Mapping[str, str]) -> Seat:
    own = source.env.seats.get(name) or SeatConfig()
    if own.harness.id == ORACLE:
        return Seat(name, role, ORACLE, ClientConfig(), Sampling(), own)
    if role == "judge" and not own.model and not own.client.urls:
        raise ConfigError(
            "a judge needs a model of its own, and never defaults to the one under test", f"env.{name}.model"
        )
    dropped: dict[str, object] = {}
    if own.client.urls or (own.model or "").startswith(LOCAL):
        dropped = {"base_url": None, "api_key_var": None, "headers": {}, "headers_from_env": {}}
        dropped |= {"prices": None, "requests_per_minute": None}
    elif own.model and own.model != config.model:
        dropped = {"prices": None}
    client = config.client.model_copy(update=dropped).under(own.client)
    model, client = choose_endpoint(own.model or (None if role == "judge" else config.model), client, environ)
    inherited = Sampling() if role == "judge" else config.sampling.under(source.sampling)
    return Seat(name, role, model, client, inherited.under(own.sampling), own)


def choose_endpoint(model: str | None, client: ClientConfig, environ: Mapping[str, str]) -> tuple[str, ClientConfig]:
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
            f"where is {model!r} served? Give --client.base_url, or set $OPENAI_BASE_URL, $PRIME_API_KEY (Prime "
            f"Inference) or $OPENAI_API_KEY (OpenAI). To run a small model on this CPU, use -m {LOCAL}{model}."
        )
    if url in (PRIME_URL, OPENAI_URL) and client.api_key_var not in (None, _usual_key_var(url, environ)):
        raise ConfigError(f"${client.api_key_var} is not sent to {url} on a guess; give --client.base_url too")
    try:
        return model, client.under(ClientConfig(base_url=url))
    except ValueError:
        raise ConfigError("$OPENAI_BASE_URL should be an http or https URL") from None


def _usual_key_var(url: str, environ: Mapping[str, str]) -> str | None:
    """A well-known variable's key is sent only to the service that it belongs to."""
    origin = urlsplit(url)[:2]
    if origin == urlsplit(PRIME_URL)[:2]:
        return "PRIME_API_KEY"
    return "OPENAI_API_KEY" if origin == urlsplit(environ.get("OPENAI_BASE_URL") or OPENAI_URL)[:2] else None


def request_headers(client: ClientConfig, url: str, environ: Mapping[str, str]) -> dict[str, str]:
    key = environ.get(client.api_key_var or _usual_key_var(url, environ) or "", "").strip()
    headers = ({"Authorization": f"Bearer {key}"} if key else {}) | client.headers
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
    variables = {"OPENAI_API_KEY", "PRIME_API_KEY", "WANDB_API_KEY", "EVALSTREAM_KEY"}
    values = url_secrets(environ.get("OPENAI_BASE_URL", ""))
    for client in clients:
        variables |= {*client.headers_from_env.values(), *filter(None, [client.api_key_var])}
        values += [value for name, value in client.headers.items() if is_secret(name)]
        values += [secret for url in client.urls for secret in url_secrets(url)]
    return variables, values + [environ[name].strip() for name in variables if name in environ]


def encode_rules(seats: Mapping[str, Seat]) -> bytes:
    return dumps(
        {
            name: SeatRules(
                seat.role,
                seat.config.harness.given(),
                seat.config.runtime.model_dump(exclude_defaults=True),
                seat.config.timeout.model_dump(exclude_none=True),
            )
            for name, seat in seats.items()
        }
    )

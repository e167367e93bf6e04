"""Which environment variables set config keys. The launcher reads them, and keeps them from its children."""

from evalstream.config.eval import EvalConfig
from evalstream.config.sft import SftConfig

PREFIX = "EVALSTREAM_"
DELIMITER = "__"


def top_key(name: str) -> str:
    """The top-level key in a variable's name: `client` in EVALSTREAM_CLIENT__BASE_URL."""
    return name.removeprefix(PREFIX).partition(DELIMITER)[0].lower()


def is_config_variable(name: str) -> bool:
    return name.startswith(PREFIX) and top_key(name) in {*EvalConfig.model_fields, *SftConfig.model_fields}

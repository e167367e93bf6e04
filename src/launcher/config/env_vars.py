"""Config keys from environment variables, such as EVALSTREAM_OUTPUT_DIR and EVALSTREAM_CLIENT__BASE_URL."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evalstream.config.env_var_names import DELIMITER, PREFIX, is_config_variable, top_key
from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError, nearest
from evalstream.training import CHECKPOINTS_VAR, INTERVALS_VAR, METRICS_VAR
from evalstream.wire.shared_secret import KEY_VAR
from launcher.config.keys import leaves
from launcher.config.layers import Layer, Origin
from launcher.config.syntax import RUN_KEYS, Syntax
from launcher.console.text import say

_OTHER_USES = (KEY_VAR, CHECKPOINTS_VAR, INTERVALS_VAR, METRICS_VAR)
_REFUSED = {
    "clean": "this deletes a run, so no variable can ask for it; give --clean",
    "source": "a variable cannot set sources; write them in a config file",
}


def read_variables(syntax: Syntax) -> list[Layer]:
    """One layer for each variable that sets a key of this command, so that an error can name the variable."""
    layers = []
    # In this order a whole table, such as EVALSTREAM_CLIENT, goes under the variables for its keys.
    for name in sorted(name for name, text in os.environ.items() if text and is_config_variable(name)):
        key = top_key(name)
        if key in syntax.model.model_fields or key in RUN_KEYS:
            if key in _REFUSED:
                raise ConfigError(f"${name}: {_REFUSED[key]}")
            table = _decode(name, EvalConfig if key in RUN_KEYS else syntax.model)
            layers.append(Layer(table, Origin(f"${name}", Path.cwd())))
    return layers


def warn_of_unknown_variables(syntax: Syntax) -> None:
    """Unknown names are no error, as other programs set them too: Kubernetes does, for a service of our name."""
    for name in os.environ:
        ours = is_config_variable(name) or name in _OTHER_USES or name.startswith(f"{PREFIX}OWNER_")
        if name.startswith(PREFIX) and not ours:
            keys = {key for key, _, _ in leaves(syntax.model)} | {"output_dir"}
            hint = nearest(name.removeprefix(PREFIX), (key.upper().replace(".", DELIMITER) for key in keys))
            guess = "; " + hint.replace("'", f"'{PREFIX}", 1) if hint.startswith("did") else ""
            say(f"warning: ${name} sets no config key{guess}")


def _decode(name: str, model: type[BaseModel]) -> dict[str, Any]:
    # Imported here, since it is slow to import and most runs set no variable.
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    settings = type("Settings", (BaseSettings, model), {"__module__": __name__})
    source = EnvSettingsSource(settings, env_prefix=PREFIX, env_nested_delimiter=DELIMITER)
    source.env_vars = {name.lower(): os.environ[name]}
    try:
        table = source()
    except SettingsError:
        raise ConfigError(f"${name}: a list or a table should be written as JSON") from None
    if not table:
        raise ConfigError(f"${name}: unknown key; {top_key(name)} is not a table")
    return table

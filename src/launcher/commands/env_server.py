"""`env-server`: serve one taskset to any number of runs."""

from evalstream.errors import ConfigError
from launcher.config.arguments import Arguments, split
from launcher.config.help import model_rows, section, taskset_section
from launcher.config.layers import Layers, Origin, read_layer
from launcher.console.text import inert
from launcher.processes.standalone_server import EnvServerConfig, serve

_USAGE = """\
Usage: env-server TASKSET [@ CONFIG.toml ...] [FLAGS]

Serve one taskset to any number of runs, which reach it through serve.address. Both sides need the same key:
on one machine they share it already; elsewhere set $EVALSTREAM_KEY on both.

  env-server arithmetic --address_file arithmetic.address
  env-server gsm8k --serve.address tcp://0.0.0.0:5000"""


def main(argv: list[str]) -> int:
    layers = Layers(EnvServerConfig, {"address": "unknown key; did you mean 'serve.address'?"})
    arguments = split(argv, lambda key: "switch" if key == "help" else layers.arity(key.split(".")), {"h": "help"})
    if arguments.take("help") or not argv:
        parts = [_USAGE, section("Flags", model_rows(EnvServerConfig).values())]
        print(inert("\n\n".join([*parts, *map(taskset_section, arguments.words)])))
        return 0 if argv else 2
    serve(_load(layers, arguments), layers)
    return 0


def _load(layers: Layers[EnvServerConfig], arguments: Arguments) -> EnvServerConfig:
    for table, origin in map(read_layer, arguments.files):
        for key, value in table.items():
            layers.put((key,), value, origin)
    if len(arguments.words) > 1:
        raise ConfigError(f"an env-server serves one taskset, not {' and '.join(arguments.words)}")
    for word in arguments.words:
        layers.put(("env", "taskset", "id"), word, Origin(""))
    for flag in arguments.flags:
        layers.put_flag(flag.key.split("."), flag)
    if "env" not in layers.data:
        raise ConfigError("name a taskset, as in `env-server gsm8k`")
    return layers.validate()

"""From the `monitors` table to monitors."""

from typing import Any

from evalstream.config.monitors import MonitorsConfig
from evalstream.errors import ConfigError, nearest
from evalstream.loading.plugins import import_plugin, installed
from evalstream.monitor import Monitor
from orchestrator.monitors.file import FileMonitor

ENTRY_POINTS = "evalstream.monitors"


def load_monitors(config: MonitorsConfig) -> dict[str, Monitor]:
    """Construct the configured monitors, without reaching any service or writing anything. Raises ConfigError."""
    monitors: dict[str, Monitor] = {}
    if config.file is not None:
        monitors["file"] = FileMonitor(config.file)
    if config.wandb is not None:
        from orchestrator.monitors.wandb import WandbMonitor

        monitors["wandb"] = WandbMonitor(config.wandb)
    if config.prime is not None:
        from orchestrator.monitors.prime import PrimeMonitor

        monitors["prime"] = PrimeMonitor(config.prime)
    return monitors | {name: _installed(name, options.given()) for name, options in config.others.items()}


def _installed(name: str, options: dict[str, Any]) -> Monitor:
    key = f"monitors.{name}"
    known = {point.replace("-", "_"): target for point, target in installed(ENTRY_POINTS).items()}
    if name not in known:
        raise ConfigError(f"no such monitor is installed; {nearest(name, ['file', 'wandb', 'prime', *known])}", key)
    kind = import_plugin(name, known[name], Monitor, key)
    try:
        return kind(**options)  # a monitor's options are its constructor's arguments, so the constructor checks them
    except Exception as error:
        raise ConfigError(f"{type(error).__name__}: {error}", key) from None

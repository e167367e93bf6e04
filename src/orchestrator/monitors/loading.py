"""From the `monitors` table to monitors."""

import inspect
from typing import Any

from evalstream.config.monitors import MonitorsConfig
from evalstream.errors import ConfigError, nearest
from evalstream.monitor import Monitor
from orchestrator.monitors.file import FileMonitor

ENTRY_POINTS = "evalstream.monitors"


def load_monitors(config: MonitorsConfig) -> dict[str, Monitor]:
    """Raises ConfigError. Reaches no service and writes nothing."""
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
    from importlib.metadata import entry_points

    key = f"monitors.{name}"
    points = {point.name.replace("-", "_"): point for point in entry_points(group=ENTRY_POINTS)}
    if name not in points:
        raise ConfigError(f"no such monitor is installed; {nearest(name, ['file', 'wandb', 'prime', *points])}", key)
    try:
        kind = points[name].load()
        if not (inspect.isclass(kind) and issubclass(kind, Monitor)):
            raise TypeError(f"{points[name].value} is no subclass of evalstream.Monitor")
        monitor: Monitor = kind(**options)
    except Exception as error:
        raise ConfigError(f"{type(error).__name__}: {error}", key) from None
    return monitor

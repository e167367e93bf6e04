"""The line with which an interactive `eval` or `sft` points to its run in the dashboard."""

import sys

from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from launcher.console.text import say


def show_dashboard_link(folder: RunFolder) -> None:
    """On a terminal, start or reuse a dashboard and print the link. It waits for nothing, and never fails a run."""
    if not sys.stderr.isatty():
        return
    from evalstream.dashboard.background import run_link

    try:
        say(f"Dashboard: {run_link(folder.path)}")
    except (OSError, ConfigError) as error:
        say(f"warning: could not start the dashboard: {error}")

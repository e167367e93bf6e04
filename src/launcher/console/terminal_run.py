"""What `eval` and `rescore` do alike at a terminal: live progress, the results, and the exit status."""

import asyncio
import json
import os
from collections.abc import Sequence
from pathlib import Path

from evalstream.results.summary import Summary
from launcher.attempt.attempt import Attempt, is_acceptable
from launcher.attempt.sources import Unavailable
from launcher.config.checked_config import Launch
from launcher.config.saved.secrets import public_command
from launcher.console.progress import Progress, show_progress
from launcher.console.results import print_results
from launcher.console.text import command_line, say
from launcher.processes.signals import Signals
from orchestrator.client.secrets import Redactor
from orchestrator.models.providers import find_secrets


class TerminalRun:
    """Create it inside the event loop. From then on it handles SIGINT and SIGTERM."""

    def __init__(self, launch: Launch, as_json: bool) -> None:
        self._config = launch.config
        self._as_json = as_json
        self._signals = Signals()
        self._folder: Path | None = None

    async def play(self, attempt: Attempt) -> Summary:
        self._folder = attempt.folder.path
        self._signals.stop = attempt.orchestrator.stop
        progress = Progress(attempt.tally, None, attempt.orchestrator.admission.in_flight)
        async with show_progress(progress, self._config.log.interval):
            return await attempt.play()

    def conclude(self, summary: Summary) -> int:
        """Print the results, and return the exit status."""
        if self._as_json:
            print(json.dumps(summary, indent=2))
        else:
            print_results(summary, self._folder)
        return self._signals.status or (0 if is_acceptable(summary, self._config.max_error_rate) else 1)

    def give_up(self, error: Unavailable | asyncio.CancelledError, again: str) -> int:
        """Say why the attempt never began, and return the exit status."""
        say(f"error: {error}" if isinstance(error, Unavailable) else "Interrupted while starting.")
        say(f"No model was called. To try again:\n{again}")
        return self._signals.status or 1


def same_command(launch: Launch) -> str:
    """The command of a launch that never began, for the user to try again."""
    (script, *words), config = launch.command, launch.config
    again = [] if config.resume or config.clean or config.dry_run else ["--resume"]
    return f"{command_line(script)} {without_secrets(launch, [*words, *again])}"


def without_secrets(launch: Launch, words: Sequence[str]) -> str:
    return public_command(words, Redactor(find_secrets(launch.config, os.environ)[1]))

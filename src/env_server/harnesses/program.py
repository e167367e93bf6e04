"""Runs an agent that has its own model client as a command in the seat's sandbox."""

import asyncio
import hashlib
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from env_server.dispatch.clock import DEFAULT_SECONDS
from env_server.endpoint.lifecycle import open_endpoint
from env_server.endpoint.recorded_requests import RecordedRequests
from env_server.episode.episode import LiveEpisode
from env_server.runtimes.reachable import Reachable
from env_server.sandbox.commands_and_files import LiveSandbox, as_sandbox_error
from env_server.sandbox.seat_setup import RunsInSandbox
from evalstream.endpoint import Endpoint
from evalstream.episode import Chat
from evalstream.errors import ConfigError, EpisodeError
from evalstream.messages import Content, Reply, text_of
from evalstream.sandbox import Completed
from evalstream.system.hash_and_tar import tree_digest
from evalstream.system.json_values import digest

# For each sandbox, the setup that all of its seat's chats wait for. It gives the digest of the agent's files.
_setups: weakref.WeakKeyDictionary[LiveSandbox, asyncio.Task[str]] = weakref.WeakKeyDictionary()


class AgentDidNotStart(EpisodeError):
    pass


class Agent(RunsInSandbox):
    """What `program` and its presets share."""

    always_asks: ClassVar[bool] = False
    """It has failed if it ends without asking the model, whatever its exit status."""

    files: list[Path] | dict[str, Path] = []
    """Files and folders to copy into the working folder, or a table from a path in the sandbox to one here."""
    setup: str = ""
    """A command that runs once in each sandbox, before the agent and off its clock."""
    env: dict[str, str] = {}
    """Further variables for the agent and its setup."""

    def command_line(self, endpoint: Endpoint, runtime: Reachable) -> str:
        raise NotImplementedError

    @classmethod
    def prepare(cls, options: Mapping[str, object], table: str) -> Mapping[str, Path]:
        for path in _by_destination(options.get("files", [])).values():
            if not path.exists():
                raise ConfigError(f"there is no file or folder {path.absolute()}", f"{table}.files")
        return {}

    async def say(self, chat: Chat, content: Content | None) -> str:
        episode = self.episode
        assert isinstance(episode, LiveEpisode)
        context, sandbox = episode.context, await episode.sandbox(self.seat)
        assert isinstance(sandbox, LiveSandbox) and isinstance(sandbox.runtime, Reachable)
        if content is not None:
            chat.messages.append({"role": "user", "content": content})
        message = _unanswered_text(chat)
        with context.account.clock.paused():
            if sandbox not in _setups:
                _setups[sandbox] = asyncio.ensure_future(self._set_up(episode, sandbox))
            files = await asyncio.shield(_setups[sandbox])
            try:
                listening = await sandbox.runtime.listen()
            except Exception as error:
                raise context.fail(as_sandbox_error(error)) from None
        # By the message too, so that chats that run at once find their own records in whatever order they start.
        name = episode.numbered(f"program:{digest([self.seat, files, message])}")
        places = _places(sandbox.runtime)
        requests = RecordedRequests(name, context.dispatch.results, context.requests.record_result, message, places)
        async with open_endpoint(context, self.seat, name, listening, requests) as endpoint:
            env = {**endpoint.environ, **endpoint.anthropic_environ, **self.env}
            command = self.command_line(endpoint, sandbox.runtime)
            done = await sandbox.run(command, stdin=message, env=env, timeout=None)
        if not requests.count and (done.exit_code or self.always_asks):
            raise context.fail(AgentDidNotStart(f"before it asked the model, the agent {_ending(done)}"))
        context.requests.policy_has_acted |= context.rules[self.seat].role == "policy"
        chat.reply = Reply({"role": "assistant", "content": done.stdout.strip()}, "stop")
        chat.messages.append(chat.reply.as_message())
        return chat.reply.text

    async def _set_up(self, episode: LiveEpisode, sandbox: LiveSandbox) -> str:
        context, files = episode.context, _by_destination(self.files)
        try:
            for inside, path in files.items():
                await sandbox.write(inside, path)
            contents = await asyncio.to_thread(lambda: digest([*map(_content_digest, files.values())]))
        except OSError as error:
            raise context.fail(AgentDidNotStart(f"harness.files: {error}")) from None
        if self.setup:
            seconds = context.rules[self.seat].timeouts.get("setup", DEFAULT_SECONDS["setup"])
            if (done := await sandbox.run(self.setup, env=self.env, timeout=seconds)).exit_code:
                raise context.fail(AgentDidNotStart(f"harness.setup {_ending(done)}"))
        return contents


class Program(Agent):
    command: str
    """A shell command. It gets the message on stdin, and what it prints is the answer."""

    def command_line(self, endpoint: Endpoint, runtime: Reachable) -> str:
        return self.command


def _unanswered_text(chat: Chat) -> str:
    """What the taskset has said since the agent's last answer. At first that includes its system prompt."""
    texts: list[str] = []
    for message in reversed(chat.messages):
        if message["role"] == "assistant":
            break
        content = message.get("content")
        if isinstance(content, list) and any(part.get("type") != "text" for part in content):
            raise EpisodeError("an agent that runs as a program takes only text, and this message holds more")
        texts.insert(0, text_of(content))
    return "\n\n".join(texts)


def _places(runtime: Reachable) -> list[str]:
    """What agents tell the model of where they run. The folder's parent holds the home of a `subprocess` sandbox."""
    folder, kernel = runtime.spec.workdir or "/", os.uname()
    return [folder, os.path.dirname(folder), kernel.release, kernel.version]


def _by_destination(files: object) -> dict[str, Path]:
    assert isinstance(files, list | dict)
    pairs = files.items() if isinstance(files, dict) else ((path.name or ".", path) for path in files)
    return {inside: path.expanduser() for inside, path in pairs}


def _content_digest(path: Path) -> str:
    return tree_digest(path) if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()


def _ending(done: Completed) -> str:
    how = "ran out of time" if done.timed_out else f"exited with status {done.exit_code}"
    return f"{how}: {(done.stdout[-1000:] + done.stderr[-2000:]).strip() or 'it printed nothing'}"

"""A shell and file editing in the seat's sandbox."""

from collections.abc import Sequence

from env_server.episode.tools import ToolFailed
from env_server.harnesses.code_actions import CodeActions
from env_server.runtimes.shell import READ_BASHRC
from evalstream.episode import Tool


class Bash(CodeActions):
    languages = ("bash", "sh", "shell")

    def instructions(self) -> str:
        editing = " Write a file with a here-document, and change one with sed." if self.calls == "fenced" else ""
        return (
            "You work on a Linux machine, through its shell. Each command starts in a new shell in the working "
            "directory: files and background processes stay, but `cd` and variables do not. Nothing can be typed "
            f"into a command, and it is killed after {self.timeout:g} seconds.{editing}\n{self.how_to_act()}"
        )

    def actions(self) -> Sequence[Tool]:
        return self.bash, self.write_file, self.edit_file

    async def bash(self, command: str) -> str:
        """Run a shell command, and see its output."""
        sandbox = await self.episode.sandbox(self.seat)
        joined = f'exec 2>&1; _command=$(cat); exec </dev/null; {READ_BASHRC}; eval "$_command"'
        done = await sandbox.run(joined, stdin=command, timeout=self.timeout, max_output=self.max_output)
        if done.exit_code or done.timed_out:
            raise ToolFailed(self.report(done))
        return self.report(done)

    async def write_file(self, path: str, content: str) -> str:
        """Create or replace a file, and the directories above it."""
        await (await self.episode.sandbox(self.seat)).write(path, content)
        return f"Wrote {path}"

    async def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace `old`, which must occur exactly once in the file, with `new`."""
        sandbox = await self.episode.sandbox(self.seat)
        content, wanted, replacement = await sandbox.read_bytes(path), old.encode(), new.encode()
        if wanted not in content and b"\r\n" in content:
            wanted, replacement = (
                part.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for part in (wanted, replacement)
            )
        if not wanted:
            raise ToolFailed("Error: `old` is empty. To create a file, use write_file.")
        if (count := content.count(wanted)) != 1:
            raise ToolFailed(f"Error: `old` occurs {count} times in {path}, and must occur once. Nothing was changed.")
        await sandbox.write(path, content.replace(wanted, replacement))
        return f"Edited {path}"

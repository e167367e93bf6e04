"""Wraps one command for a sandbox's shell, and reads its output. Pure.

A background process keeps the command's output open, so a printed marker signals the end of the command.
"""

import re
from collections.abc import Mapping

KILLED = 137

READ_BASHRC = (
    """if [ "$BASH" ] && [ -r ~/.bashrc ]; then PS1='$ '; . ~/.bashrc </dev/null >/dev/null 2>&1; unset PS1; fi"""
)
"""Reads ~/.bashrc as a terminal does. SWE-bench's images choose the repository's Python there."""

_DIGITS = 10
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# The command comes on the first line of the input: an argument has a limit, and `pkill -f` would match it.
# Once we stop reading, the second `cat` takes over, so that a server does not die of writing to its log.
_SCRIPT = r"""
mark() { printf '\036%s%010d' NONCE "$1"; printf '\036%s%010d' NONCE "$1" >&2; }
relay() { trap '' HUP INT TERM; cat 2>/dev/null; cat >/dev/null 2>&1; }
trap : HUP INT TERM
shell=sh
command -v bash >/dev/null && shell=bash
command -v cat >/dev/null || exit 127
mark $$
{ {
  trap : HUP INT TERM
  $shell -c 'IFS= read -r _line; _n="
"; eval "$_line"; eval "$_command"' 3>&-
  mark $?
} 2>&1 >&3 | relay >&2 3>&-; } 3>&1 | relay
"""

# `timeout` and shells with job control start groups of their own, within the session.
_KILL = """
kill -s KILL -- -PID
for stat in /proc/[0-9]*/stat; do
  read -r line <"$stat" && set -- ${line##*) } && [ "$4" = PID ] && kill -s KILL "${line%% *}"
done 2>/dev/null
exit 0
"""


def script(nonce: str) -> str:
    return _SCRIPT.replace("NONCE", nonce)


def kill_script(session: int) -> str:
    return _KILL.replace("PID", str(session))


def without_markers(output: str) -> str:
    return re.sub(r"\x1e[0-9a-f]+", "", output)


def first_line(command: str, workdir: str | None, env: Mapping[str, str]) -> bytes:
    """Encode a command, its variables and its folder as the first line of the wrapper script's stdin."""
    steps = [f"_command={_quote(command)}"]
    for name, value in env.items():
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of an environment variable")
        steps.append(f"export {name}={_quote(value)}")
    if workdir:
        steps.append(f"cd {_quote(workdir)} 2>/dev/null || cd /")
    return "; ".join(steps).encode(errors="replace") + b"\n"


def _quote(text: str) -> str:
    if "\0" in text:
        raise ValueError("a shell cannot take a NUL character")
    return "'" + text.replace("'", "'\\''").replace("\n", "'\"$_n\"'") + "'"


class Excerpt:
    """Collects output, and drops its middle if it is longer than the limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    @property
    def truncated(self) -> bool:
        return self.size > self.limit

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self.limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - (self.limit - self.limit // 2))]

    def __bytes__(self) -> bytes:
        gap = f"\n[{self.size - self.limit:,} bytes left out]\n".encode() if self.truncated else b""
        return bytes(self._head + gap + self._tail)


class Capture:
    """Collects one output stream of a command, between its start marker and its end marker."""

    def __init__(self, nonce: str, limit: int) -> None:
        self._marker = b"\x1e" + nonce.encode()
        self._possible_marker = b""
        self.kept = Excerpt(limit)
        self.session: int | None = None
        """The shell's session id, from the start marker. Output before that marker is the runtime's own."""
        self.status: int | None = None

    def feed(self, chunk: bytes) -> None:
        data, self._possible_marker = self._possible_marker + chunk, b""
        while self.status is None:
            at = data.find(self._marker)
            end = at + len(self._marker) + _DIGITS
            if at < 0 or end > len(data):
                sure = at if at >= 0 else max(0, len(data) - len(self._marker))
                self.kept.add(data[:sure])
                self._possible_marker = data[sure:]
                return
            if not (digits := data[end - _DIGITS : end]).isdigit():
                self.kept.add(data[:end])
            elif self.session is None:
                self.kept, self.session = Excerpt(self.kept.limit), int(digits)
            else:
                self.kept.add(data[:at])
                self.status = int(digits)
            data = data[end:]

    def finish(self) -> bytes:
        self.kept.add(self._possible_marker)
        self._possible_marker = b""
        return bytes(self.kept)

"""Runs a task's tests in the sandbox that the agent has left, and reads their reward."""

import base64
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

from evalstream import Completed, EpisodeError, Sandbox, SandboxError, SandboxWrecked, Score
from evalstream.tasksets.harbor.folder import TaskFolder

_ROOT = "0"
_REWARDS = "/logs/verifier"
_OUTPUT_BYTES = 8000
_KILLED = 137

_HAS_TOOLS = "command -v bash >/dev/null && command -v tar >/dev/null"
_SET_UP = f"{_HAS_TOOLS} && mkdir -p /logs/agent /logs/artifacts {_REWARDS} && chmod 777 /logs/*"
_CLEAR = f"""
[ -d /logs ] && [ ! -L /logs ] || rm -f /logs
for folder in /tests /logs; do [ -L $folder ] || chmod -R u+rwx $folder 2>/dev/null; done
rm -rf /tests {_REWARDS} && mkdir -p /tests /logs && chmod 755 /logs
"""
# Every live process outside this command's own session.
_PROCESSES = """
read -r line </proc/$$/stat; set -- ${line##*) }; own=$4
for stat in /proc/[0-9]*/stat; do
  read -r line <$stat && set -- ${line##*) } && [ "$1" != Z ] && [ "$4" != "$own" ] && echo "${line%% *}"
done 2>/dev/null
"""


class VerifierError(EpisodeError):
    """The task's tests gave no reward."""


class Verifier:
    def __init__(self, sandbox: Sandbox, task: TaskFolder, seconds: float) -> None:
        self._sandbox = sandbox
        self._task = task
        self._seconds = seconds
        self._first_processes: set[str] = set()
        self._image_tests = b""
        self._own_disk = False

    async def set_up(self) -> None:
        """Before the agent starts: whatever works now and is broken later is the agent's doing."""
        tests = "if [ -d /tests ]; then tar -cf - -C /tests . | base64; fi"
        look = f"{{ {_SET_UP}; }} || exit\n{_PROCESSES}\necho :; grep '^tmpfs / ' /proc/mounts; echo :; {tests}"
        done = await self._sandbox.run(look, user=_ROOT, max_output=64 << 20)
        if done.exit_code or done.truncated:
            raise SandboxError(f"the task's image needs bash, tar and a writable /logs. {done.stderr}")
        processes, disk, archive = done.stdout.split(":\n")
        self._first_processes, self._own_disk = set(processes.split()), bool(disk)
        self._image_tests = base64.b64decode(archive)

    async def verify(self, keep_processes: bool) -> Score:
        if not keep_processes:
            await self._kill_leftovers()
        elif await self._leftovers():
            if score := await self._test_beside_leftovers():
                return score
            await self._kill_leftovers()
            return await self._test(tampered=True)
        return await self._test()

    async def _test(self, **info: Any) -> Score:
        await self._install(f"mkdir -m 777 {_REWARDS}")
        return await self._score(await self._run_tests(""), _REWARDS, info)

    async def _test_beside_leftovers(self) -> Score | None:
        """None if the agent's processes have interfered. They may be the server that the task asked for.

        The rewards' folder is a link through a descriptor that only the tests' own processes have.
        """
        private = f"/logs/.{os.urandom(8).hex()}"
        try:
            await self._install(f"mkdir -m 777 {private} && ln -sT /proc/self/fd/187 {_REWARDS}")
        except SandboxWrecked:
            return None
        done = await self._run_tests(f"exec 187<{private}; ")
        if (done.exit_code == _KILLED and not done.timed_out) or not await self._is_untouched():
            return None
        return await self._score(done, private, {})

    async def _install(self, make_rewards: str) -> None:
        try:
            cleared = await self._sandbox.run(f"{_CLEAR.rstrip()} && {make_rewards} && {_HAS_TOOLS}", user=_ROOT)
            if cleared.exit_code:
                raise OSError(cleared.stderr.strip() or "bash or tar is gone")
            if self._image_tests:
                await self._sandbox.run("tar -xf - -C /tests", stdin=self._image_tests, user=_ROOT)
            await upload(self._sandbox, self._task.path / "tests", "test.sh")
        except OSError as error:
            if error.filename:  # one of ours, on the host
                raise
            if "No space left" in str(error) and not self._own_disk:
                raise SandboxError(f"the disk that containers share is full: {error}") from None
            raise SandboxWrecked(f"the tests cannot be installed: {error}") from None

    async def _run_tests(self, opening: str) -> Completed:
        return await self._sandbox.run(
            f"{opening}bash /tests/test.sh </dev/null 2>&1",
            env=self._task.verifier_env,
            user=self._task.settings.verifier.user,
            timeout=self._seconds,
            max_output=_OUTPUT_BYTES,
        )

    async def _is_untouched(self) -> bool:
        """Tests may move their files, and write new ones, but do not rewrite them or add a conftest.py."""
        look = f"[ -L {_REWARDS} ] && [ -f /tests/test.sh ] || exit 1; cd /tests; find . -type f -exec sha256sum {{}} +"
        done = await self._sandbox.run(f"{look}; exit 0", user=_ROOT, max_output=64 << 20)
        tests = self._task.path / "tests"
        for checksum, _, name in (line.partition("  ./") for line in done.stdout.splitlines()):
            if (tests / name).is_file():
                content = _script(tests / name) if name == "test.sh" else (tests / name).read_bytes()
                if hashlib.sha256(content).hexdigest() != checksum and "__pycache__" not in name:
                    return False
            elif name == "conftest.py" and not self._image_tests:
                return False
        return not done.exit_code

    async def _score(self, done: Completed, folder: str, info: dict[str, Any]) -> Score:
        info = {**info, "tests": done.stdout}
        if done.timed_out:  # as a rule, they are waiting for the agent's program
            return Score(0.0, info={**info, "tests_timed_out": True})
        for name in ("reward.json", "reward.txt"):
            found = await self._sandbox.run(f"[ -f {folder}/{name} ] && cat {folder}/{name}", user=_ROOT)
            if not found.exit_code:
                reward, metrics = read_reward(name, found.stdout)
                return Score(reward, metrics=metrics, info=info)
        raise VerifierError(f"the tests wrote no reward file in {_REWARDS}. They printed: {done.stdout[-2000:]}")

    async def _leftovers(self) -> list[str]:
        listed = await self._sandbox.run(_PROCESSES, user=_ROOT)
        return [pid for pid in listed.stdout.split() if pid not in self._first_processes]

    async def _kill_leftovers(self) -> None:
        for _ in range(10):  # they may fork meanwhile
            if not (pids := " ".join(await self._leftovers())):
                return
            await self._sandbox.run(f"kill -s STOP {pids}; kill -s KILL {pids}", user=_ROOT)
        raise SandboxWrecked("the agent's processes cannot be ended")


async def upload(sandbox: Sandbox, folder: Path, script: str) -> None:
    """Copy `tests` or `solution` to the root of the sandbox."""
    await sandbox.write(f"/{folder.name}", folder, user=_ROOT)
    if (mended := _script(folder / script)) != (folder / script).read_bytes() or (folder / script).is_symlink():
        await sandbox.run(f"rm -f /{folder.name}/{script}", user=_ROOT)
        await sandbox.write(f"/{folder.name}/{script}", mended, user=_ROOT)


def _script(path: Path) -> bytes:
    """As bash needs it, though an editor on Windows saved it."""
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    return content.replace(b"\r\n", b"\n") if content.partition(b"\n")[0].endswith(b"\r") else content


def read_reward(name: str, text: str) -> tuple[float, dict[str, float]]:
    """The reward and the metrics in a reward file."""
    try:
        found = json.loads(text) if name.endswith(".json") else float(text)
    except (ValueError, RecursionError):
        found = None
    values: dict[str, Any] = found if isinstance(found, dict) else {"reward": found}
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values.values()):
        raise VerifierError(f"{name} should hold finite numbers, but holds {text!r:.200}")
    if "reward" in values:
        return float(values.pop("reward")), values
    if len(values) != 1:
        raise VerifierError(f"{name} has no key 'reward': {text!r:.200}")
    return float(*values.values()), values

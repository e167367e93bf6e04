"""Runs a task's tests in the sandbox once the agent has finished, and reads their reward."""

import base64
import contextlib
import hashlib
import os
import re
import time
from pathlib import Path
from typing import Any

from evalstream import Completed, Sandbox, SandboxError, SandboxWrecked, Score
from evalstream.adapters.harbor.background_processes import LIST_PROCESSES, ROOT, BackgroundProcesses
from evalstream.adapters.harbor.folder import Step
from evalstream.adapters.harbor.rewards import VerifierError, read_reward

MAX_TEST_RUNS = 3
"""How often the tests may be run for one score."""

_REWARDS = "/logs/verifier"
_OUTPUT_BYTES = 8000
_KILLED = 137
_WATCH_SECONDS = 2.0, 60.0
_REWARDS_UNREACHABLE = re.compile(rf"(?im)^(?=.*{_REWARDS}).*(no such file|file exists|nonexistent|ENOENT|EEXIST)")

_HAS_TOOLS = "command -v bash >/dev/null && command -v tar >/dev/null"
_INSPECT = f"""
{{ {_HAS_TOOLS} && mkdir -p /logs/agent /logs/artifacts {_REWARDS} && chmod 777 /logs/*; }} || exit
{LIST_PROCESSES}
echo :; pwd
echo :; cat /proc/mounts
echo :
"""
_SAVE_TESTS = "if [ -d /tests ]; then tar -cf - -C /tests . | base64; fi"
_CLEAR = f"""
[ -d /logs ] && [ ! -L /logs ] || rm -f /logs
for folder in /tests /logs; do [ -L $folder ] || chmod -R u+rwx $folder 2>/dev/null; done
rm -rf /tests {_REWARDS} && mkdir -p /tests /logs && chmod 755 /logs
"""
# Succeeds if nothing touches a failing reward for SECONDS.
_WATCH = f"""
[ ! -L {_REWARDS} ] && cd {_REWARDS} && rm -f reward.json reward.txt && (umask 0; echo 0.000 >reward.txt) || exit
sleep SECONDS; [ ! -e {_REWARDS}/reward.json ] && [ "$(cat {_REWARDS}/reward.txt)" = 0.000 ]
"""


class Verifier:
    def __init__(self, sandbox: Sandbox, step: Step, timeout_multiplier: float) -> None:
        self._sandbox = sandbox
        self._step = step
        self._multiplier = timeout_multiplier

    async def set_up(self) -> None:
        """Check and record the sandbox's state before the agent starts, so that later damage counts as the agent's."""
        done = await self._sandbox.run(
            _INSPECT + (_SAVE_TESTS if self._saves_tests else ""), user=ROOT, max_output=64 << 20
        )
        if done.truncated:
            raise SandboxError("the task's image holds over 45 MB in /tests; move them to the task's tests folder")
        if done.exit_code:
            raise SandboxError(f"the task's image needs bash, tar and a writable /logs. {done.stderr}")
        processes, self._workdir, mounts, archive = re.split(r"(?m)^:\n", done.stdout)
        if mounted := re.search(rf"(?m)^\S+ ((/tests|{_REWARDS})(/\S*)?) ", mounts):
            raise SandboxError(f"{mounted[1]} is a volume or a mount, and so cannot be made anew for the tests")
        self.background = BackgroundProcesses(self._sandbox, processes)
        self._own_disk = bool(re.search(r"(?m)^tmpfs / ", mounts))
        self._image_tests = base64.b64decode(archive)

    @property
    def _saves_tests(self) -> bool:
        """Whether what the image holds in /tests is put back for the tests. Harbor does not do so for steps."""
        return bool(self._step.tests) and not self._step.settings.name

    async def move_on(self, step: Step) -> None:
        """Remove the last step's tests and logs, so that the agent does not see them in this step."""
        clear = "" if self._step.test_spec else f"{_CLEAR} mkdir -m 777 {_REWARDS}; "
        await self._sandbox.run(f"{clear}rm -rf /logs/agent /logs/.??*; mkdir -m 777 /logs/agent", user=ROOT)
        self._step = step

    async def verify_apart(self) -> Score:
        """Test in a sandbox that the agent never had."""
        if self._step.tests:
            return await self._score(await self._test(), _REWARDS)
        await self._sandbox.run(f"rm -rf {_REWARDS}; mkdir -m 777 {_REWARDS}; chmod +x /tests/test.sh", user=ROOT)
        return await self._score(await self._run_tests(""), _REWARDS)

    async def verify(self, keep_processes: bool) -> Score:
        if keep_processes and await self.background.find():
            return await self._test_with_background_processes()
        return await self._score(await self._test(), _REWARDS)

    async def _test_with_background_processes(self) -> Score:
        """Test while the agent's processes run, as one may be a server under test. Kill them only if they interfere."""
        score = None
        with contextlib.suppress(SandboxWrecked):
            score = await self._test_with_private_rewards()
        if score and await self._tests_unchanged():
            return score
        await self.background.kill()
        done = await self._test()
        if score and not await self._tests_unchanged():  # the tests change their files themselves
            return score
        return await self._score(done, _REWARDS, tampered=True)

    async def _test_with_private_rewards(self) -> Score | None:
        """Run the tests with a rewards folder that other processes cannot find. Returns None if one interfered.

        The usual folder becomes a link through a file descriptor that only the tests inherit.
        """
        private, began = f"/logs/.{os.urandom(8).hex()}", time.monotonic()
        await self._install(f"mkdir -m 777 {private} && ln -sT /proc/self/fd/187 {_REWARDS}")
        done = await self._run_tests(f"exec 187<{private}; ")
        if _was_killed(done) or (await self._sandbox.run(f"[ -L {_REWARDS} ]", user=ROOT)).exit_code:
            return None
        with contextlib.suppress(VerifierError):
            score = await self._score(done, private)
            if score.reward >= 1 or done.timed_out or not _REWARDS_UNREACHABLE.search(done.stdout):
                return score
        # Tests that lose the descriptor, as under sudo or Python's subprocess, cannot follow the link. So they run
        # again with a plain folder, which is then watched for a process that writes rewards.
        if not await self._tests_unchanged():
            return None
        seconds = sorted([time.monotonic() - began, *_WATCH_SECONDS])[1]
        done = await self._test()
        try:
            outcome: Score | VerifierError = await self._score(done, _REWARDS)
        except VerifierError as error:
            outcome = error
        if (await self._sandbox.run(_WATCH.replace("SECONDS", f"{seconds:.0f}"), user=ROOT)).exit_code:
            return None
        if isinstance(outcome, VerifierError):
            raise outcome
        return outcome

    async def _test(self) -> Completed:
        await self._install(f"mkdir -m 777 {_REWARDS}")
        return await self._run_tests("")

    async def _install(self, make_rewards: str) -> None:
        try:
            cleared = await self._sandbox.run(f"{_CLEAR.rstrip()} && {make_rewards} && {_HAS_TOOLS}", user=ROOT)
            if cleared.exit_code:
                raise OSError(cleared.stderr.strip() or "bash or tar is gone")
            if self._image_tests:
                await self._sandbox.run("tar -xf - -C /tests", stdin=self._image_tests, user=ROOT)
            for folder in self._step.tests:
                await upload(self._sandbox, folder, "test.sh")
        except OSError as error:
            if error.filename:  # a file on the host could not be read, which is not the agent's doing
                raise
            if "No space left" in str(error) and not self._own_disk:
                raise SandboxError(f"the disk that containers share is full: {error}") from None
            raise SandboxWrecked(f"the tests cannot be installed: {error}") from None

    async def _run_tests(self, opening: str) -> Completed:
        return await self._sandbox.run(
            f"{opening}/tests/test.sh </dev/null 2>&1",
            env=self._step.verifier_env,
            user=self._step.settings.verifier.user or "",
            timeout=self._step.settings.verifier.timeout_sec * self._multiplier,
            max_output=_OUTPUT_BYTES,
        )

    async def _tests_unchanged(self) -> bool:
        """Whether no file in /tests was rewritten and no conftest.py added. Tests often move or add other files."""
        look = "[ -f /tests/test.sh ] || exit 1; cd /tests; find . -type f -exec sha256sum {} +; exit 0"
        done = await self._sandbox.run(look, user=ROOT, max_output=64 << 20)
        for checksum, _, name in (line.partition("  ./") for line in done.stdout.splitlines()):
            if files := [folder / name for folder in self._step.tests if (folder / name).is_file()]:
                content = _script(files[-1]) if name == "test.sh" else files[-1].read_bytes()
                if hashlib.sha256(content).hexdigest() != checksum and "__pycache__" not in name:
                    return False
            elif name == "conftest.py" and not self._image_tests:
                return False
        return not done.exit_code

    async def _score(self, done: Completed, folder: str, **info: Any) -> Score:
        info["tests"] = done.stdout
        if done.timed_out:  # usually because the tests are waiting for the agent's program
            return Score(0.0, info={**info, "tests_timed_out": True}, reason="the tests ran out of time")
        for name in ("reward.json", "reward.txt"):
            found = await self._sandbox.run(f"[ -f {folder}/{name} ] && cat {folder}/{name}", user=ROOT)
            if not found.exit_code and (found.stdout or not _was_killed(done)):
                reward, metrics = read_reward(name, found.stdout)
                return Score(reward, metrics=metrics, info=info, reason=f"the tests wrote {reward:g} to {name}")
        if _was_killed(done):
            wreck = "the tests were killed: by the agent's program, or at the limit on memory or output"
        elif (await self._sandbox.run("pwd", user=ROOT)).stdout != self._workdir:
            wreck = f"the working folder, {self._workdir.strip()}, is gone"
        else:
            raise VerifierError(f"the tests wrote no reward file in {_REWARDS}. They printed: {done.stdout[-2000:]}")
        return Score(0.0, info={**info, "wrecked": wreck}, reason=wreck)


async def upload(sandbox: Sandbox, folder: Path, script: str) -> None:
    """Copy `tests` or `solution` to the root of the sandbox, with its script ready to be run by its own `#!` line."""
    await sandbox.write(f"/{folder.name}", folder, user=ROOT)
    if not (folder / script).is_file():  # one of a step's two folders of tests
        return
    target = f"/{folder.name}/{script}"
    command = f"rm -f {target} && cat >{target} && chmod 755 {target}"
    if (done := await sandbox.run(command, stdin=_script(folder / script), user=ROOT)).exit_code:
        raise OSError(f"cannot write {target}: {done.stderr.strip()}")


def _script(path: Path) -> bytes:
    """A script's bytes, without the BOM and CRLF line ends that Windows editors add and bash cannot run."""
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    return content.replace(b"\r\n", b"\n") if content.partition(b"\n")[0].endswith(b"\r") else content


def _was_killed(done: Completed) -> bool:
    return done.exit_code == _KILLED and not done.timed_out

"""One episode's sandboxes, from waiting for capacity to their removal."""

import asyncio
import contextlib
import dataclasses
import shlex
from collections.abc import Mapping

from env_server.dispatch.context import DispatchContext
from env_server.runtimes.capacity import Ticket, admit, capacity_of, share_of, shared_folder
from env_server.runtimes.container import machine_of
from env_server.runtimes.host_processes import Program
from env_server.sandbox.cleanup_process import start_cleanup
from env_server.sandbox.commands_and_files import LiveSandbox, as_sandbox_error
from env_server.sandbox.seat_setup import SeatSetup, seat_of, setup_of
from evalstream.errors import ConfigError
from evalstream.sandbox import Runtime, SandboxError, SandboxSpec

_STOP_SECONDS = 25.0


class Lease:
    """Besides the seats' own sandboxes it runs one extra (see `seat_of`) at a time: starting one removes the last."""

    def __init__(
        self, context: DispatchContext, seat_setup: Mapping[str, SeatSetup], needs: Mapping[str, SandboxSpec]
    ) -> None:
        self._context = context
        self._seat_setup = seat_setup
        self._needs = dict(needs)
        self._runtimes: dict[str, Runtime] = {}
        self._starts: dict[str, asyncio.Task[LiveSandbox]] = {}
        self._started: dict[str, tuple[Runtime, LiveSandbox, Program]] = {}
        self._admitting = asyncio.Lock()
        self._ticket: Ticket | None = None

    async def get(self, name: str) -> LiveSandbox:
        """Return the sandbox of this name, which the first call starts."""
        if name not in self._needs:
            self._context.requests.check_seat(name)
        if name not in self._starts:
            self._starts[name] = asyncio.ensure_future(self._start(name))
        return await asyncio.shield(self._starts[name])

    async def close(self) -> None:
        for start in self._starts.values():
            start.cancel()
        try:
            await asyncio.gather(*self._starts.values(), return_exceptions=True)
            await asyncio.gather(*(self._stop(*parts) for parts in self._started.values()))
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Leave the removal to the cleanup processes. The host's capacity stays reserved until they end."""
        for _, _, cleanup in self._started.values():
            cleanup.close_input()
        if self._ticket is not None:
            self._ticket.release()
            self._ticket = None

    async def _start(self, name: str) -> LiveSandbox:
        context, seat = self._context, seat_of(name, self._seat_setup)
        try:
            with context.account.clock.paused():
                runtime = await self._admit(name)
                if name != seat:
                    for extra in self._started.keys() - self._seat_setup.keys():
                        await self._stop(*self._started.pop(extra))
                seconds = context.rules[seat].timeouts.get("setup", runtime.spec.start_timeout)
                try:
                    async with asyncio.timeout(seconds):
                        return await self._bring_up(name, runtime)
                except TimeoutError:
                    raise SandboxError(
                        f"the sandbox was not up within {seconds:g} s; env.{seat}.timeout.setup sets that"
                    ) from None
        except Exception as error:
            failure = SandboxError(str(error)) if isinstance(error, ConfigError) else as_sandbox_error(error)
            raise context.fail(failure) from failure.__cause__

    async def _admit(self, wanted: str) -> Runtime:
        """Wait for capacity for all the episode's sandboxes at once, since taking them in turn could deadlock."""
        async with self._admitting:
            self._needs.setdefault(wanted, SandboxSpec())
            for name, spec in self._needs.items():
                if name not in self._runtimes:
                    setup = setup_of(name, self._needs, self._seat_setup)
                    self._runtimes[name] = await asyncio.to_thread(setup.choose_runtime, spec)
            local = {name: runtime for name, runtime in self._runtimes.items() if runtime.local}
            if local and self._ticket is None:
                smallest = min(map(machine_of, local.values()), key=lambda machine: machine.memory_mb)
                capacity = capacity_of(self._seat_setup[seat_of(wanted, self._seat_setup)].config, smallest)
                own = [runtime.spec for name, runtime in local.items() if name in self._seat_setup]
                extras = [runtime.spec for name, runtime in local.items() if name not in self._seat_setup]
                self._ticket = await admit(share_of(own, extras), capacity)
        return self._runtimes[wanted]

    async def _bring_up(self, name: str, runtime: Runtime) -> LiveSandbox:
        context, seat, is_up = self._context, seat_of(name, self._seat_setup), False
        sandbox = LiveSandbox(
            runtime, context.account.clock, lambda: is_up and context.policy_has_acted(seat), context.fail
        )
        scratch = shared_folder() / runtime.name
        cleanup = await start_cleanup(scratch, runtime.removal(), [self._ticket.fd] if self._ticket else [])
        self._started[name] = runtime, sandbox, cleanup
        scratch.mkdir()
        await runtime.start(scratch)
        spec = runtime.spec
        # Always run, so that a sandbox that never worked fails here and is not later scored as wrecked by the policy.
        made = await sandbox.run(f"mkdir -p -- {shlex.quote(spec.workdir or '.')} && pwd", user="0", timeout=None)
        if made.exit_code:
            raise SandboxError(f"the sandbox cannot make its working folder: {made.stderr}")
        # By name, so that commands find the folder again after it has been removed and made anew.
        runtime.spec = dataclasses.replace(spec, workdir=spec.workdir or made.stdout.rstrip("\n").rpartition("\n")[2])
        for path, content in spec.files:
            await sandbox.write(path, content, user="0")
        is_up = True
        return sandbox

    async def _stop(self, runtime: Runtime, sandbox: LiveSandbox, cleanup: Program) -> None:
        try:
            await sandbox.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(runtime.stop(), _STOP_SECONDS)
        finally:
            cleanup.close_input()
        await cleanup.wait(_STOP_SECONDS)

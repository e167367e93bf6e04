"""Runs the program of verifiers' null and bash harnesses on this event loop, with its tools in the task's runtime.

So the program itself runs none of the model's code, and needs no way out of a sandbox to reach the model. As a process
it would also cost a second of imports and 100 MB for each turn of a user.
"""

import asyncio
import contextlib
import functools
import sys
import tempfile
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verifiers.v1.harnesses.utils.launch import CHAT_PROGRAM_SOURCE
from verifiers.v1.runtimes import ProgramResult

_COMMAND_SECONDS = 3600  # the program's own limit
_ACTS_ON_HOST = ("run_bash", "run_edit", "run_search", "subprocess")


async def run(arguments: list[str], env: dict[str, str], files: Mapping[str, bytes], runtime: Any) -> Any:
    program, _ = _program()
    before, sys.argv = sys.argv, ["chat", *arguments]
    try:
        parsed = program["parse_args"]()
    finally:
        sys.argv = before
    async with contextlib.AsyncExitStack() as stack:
        if parsed.initial_messages_file:
            opening = Path(stack.enter_context(tempfile.TemporaryDirectory()), "messages.json")
            opening.write_bytes(files[parsed.initial_messages_file])
            parsed.initial_messages_file = str(opening)

        def make_client(**options: Any) -> Any:
            client = program["AsyncOpenAI"](**options)
            stack.push_async_callback(client.close)
            return client

        loop = _rebind(
            program["run_chat_loop"],
            run_bash=functools.partial(_bash, runtime, env),
            run_edit=functools.partial(_edit, runtime),
            asyncio=types.SimpleNamespace(to_thread=lambda tool, *values: tool(*values)),
        )
        # Many run at once, so each has its own arguments. The program counts on its exit to close its client.
        main = _rebind(program["main"], parse_args=lambda: parsed, AsyncOpenAI=make_client, run_chat_loop=loop)
        try:
            await main()
        except SystemExit as leaving:
            return ProgramResult(leaving.code if isinstance(leaving.code, int) else 1, "", traceback.format_exc())
        except Exception:
            return ProgramResult(1, "", traceback.format_exc())
    return ProgramResult(0, "", "")


async def _bash(runtime: Any, env: dict[str, str], command: object) -> str:
    if not isinstance(command, str):
        return f"error: expected str, bytes or os.PathLike object, not {type(command).__name__}"
    if "\0" in command:
        return "error: embedded null byte"
    argv = ["bash", "-c", command]
    try:
        async with asyncio.timeout(_COMMAND_SECONDS):
            done = await runtime.run_for_model(argv, env)
    except TimeoutError:
        return f"error: Command '{argv}' timed out after {_COMMAND_SECONDS} seconds"
    return f"{done.stdout}{done.stderr}"


async def _edit(runtime: Any, path: object, old: object, new: object) -> str:
    """Edit a file in the runtime by running the program's edit tool on a local copy, which keeps its messages."""
    content = None
    try:
        if isinstance(path, str) and path and "\0" not in path:
            content = await runtime.read(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        return f"error: could not read {path}: {error}"
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        if content is not None:
            copy.write_bytes(content)
        said: str = _rebind(_program()[1], Path=lambda _: copy)(path, old, new)
        if said.startswith("error:"):
            return said
        content = copy.read_bytes()
    try:
        await runtime.write(path, content)
    except OSError as error:
        return f"error: could not write {path}: {error}"
    return said


def _rebind(function: types.FunctionType, **names: Any) -> Any:
    return types.FunctionType(function.__code__, function.__globals__ | names)


@functools.cache
def _program() -> tuple[dict[str, Any], types.FunctionType]:
    """Load the chat program, and return its globals and its edit tool.

    Whatever acts on the host is removed from the globals, so a release that calls it in a new way fails safely.
    """
    module = sys.modules["_verifiers_chat"] = types.ModuleType("_verifiers_chat")
    exec(compile(CHAT_PROGRAM_SOURCE, "<the chat program of verifiers>", "exec"), vars(module))
    tools = {name: vars(module).pop(name) for name in _ACTS_ON_HOST}
    return vars(module), tools["run_edit"]

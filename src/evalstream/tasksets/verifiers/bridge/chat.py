"""Runs the program of verifiers' null harness on this event loop.

It runs none of the model's code, and as a process it would cost a second of imports and 100 MB for each turn of a user.
"""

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


async def run(arguments: list[str], files: Mapping[str, bytes]) -> Any:
    program = _program()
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

        # Many run at once, so each has its own arguments. The program counts on its exit to close its client.
        own = program | {"parse_args": lambda: parsed, "AsyncOpenAI": make_client}
        try:
            await types.FunctionType(program["main"].__code__, own)()
        except SystemExit as leaving:
            return ProgramResult(leaving.code if isinstance(leaving.code, int) else 1, "", traceback.format_exc())
        except Exception:
            return ProgramResult(1, "", traceback.format_exc())
    return ProgramResult(0, "", "")


@functools.cache
def _program() -> dict[str, Any]:
    module = sys.modules["_verifiers_chat"] = types.ModuleType("_verifiers_chat")
    exec(compile(CHAT_PROGRAM_SOURCE, "<the chat program of verifiers>", "exec"), vars(module))
    return vars(module)

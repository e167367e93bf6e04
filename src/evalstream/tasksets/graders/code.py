"""The `code` grader: runs the Python in a reply against tests, in the seat's sandbox."""

import ast
import json
import re
import secrets
import shlex
import signal
import textwrap
from pathlib import Path
from typing import Any

from evalstream import Completed, Episode, Sandbox, SandboxError, SandboxSpec, Score
from evalstream.data import Row, as_text

Tests = str | list[dict[str, str]]
"""Python that raises if the code is wrong, or cases that each have an `input` and an `output`."""

SANDBOXES = {"agent": SandboxSpec(memory_mb=2048, env={"PYTHONHASHSEED": "0"})}

# The limit is on CPU time, so that a busy host changes no score. Code that only waits is ended after this many limits.
_WALL_CLOCK_FACTOR = 30
_LARGEST_OUTPUT = 16 << 20
_BLOCK = re.compile(r"^([ \t]*)```[ \t]*([\w+-]*)[^\n`]*\n(.*?)(?:```[ \t\r]*$|\Z)", re.MULTILINE | re.DOTALL)
_DEFINED = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)


def read_tests(row: Row, value: Any) -> Tests:
    """From Python, a list of its statements, a list of cases, or `inputs` and `outputs`; or from JSON of those."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise row.error(f"the tests are not valid JSON: {error}") from None
    match value:
        case str() if value.strip():
            _check_assertions(row, value)
            return value
        case [str(), *_] if all(isinstance(line, str) for line in value):
            return read_tests(row, "\n".join(value))
        case {"inputs": list(inputs), "outputs": list(outputs)} if len(inputs) == len(outputs) and len(value) == 2:
            return read_tests(
                row, [{"input": one, "output": other} for one, other in zip(inputs, outputs, strict=True)]
            )
        case [_, *_] if all(isinstance(case, dict) and {"input", "output"} <= case.keys() for case in value):
            return [{name: as_text(case[name]) for name in ("input", "output")} for case in value]
    raise row.error('the tests should be Python assertions, or a list of cases such as {"input": "1 2", "output": "3"}')


async def grade_code(episode: Episode, reply: str, tests: Tests, cpu_seconds: int, start: str = "") -> Score:
    """The reply's code passes every test. `start` is code that the model was given, and runs before its own."""
    gold = tests.strip()[:500] if isinstance(tests, str) else f"the outputs of {len(tests)} cases"
    if not (code := code_in(reply, tests)).strip():
        return Score(0.0, unparsed=True, gold=gold, reason="the reply holds no code")
    sandbox = await episode.sandbox()
    with episode.phase("scoring"):
        if (await sandbox.run("command -v python3")).exit_code:
            raise SandboxError("the code grader needs python3 in the sandbox; set env.agent.runtime.image")
        if isinstance(tests, str):
            sources = [start + code] if start and code.lstrip("\n")[0] in " \t" else [start, textwrap.dedent(code)]
            failure = await _run_assertions(sandbox, [*sources, tests], cpu_seconds)
        else:
            failure = await _run_cases(sandbox, start + code, tests, cpu_seconds)
    return Score(float(failure is None), gold=gold, reason=failure or "the code passed every test")


def code_in(reply: str, tests: Tests) -> str:
    """The last Python block that defines what the tests use, else the last one; or the reply, if it has no block."""
    found = _BLOCK.findall(reply)
    if not found:
        return reply
    blocks = [
        (bool(language), re.sub(rf"(?m)^{indent}", "", text))
        for indent, language, text in found
        if language.lower() in ("", "py", "python", "python3")
    ]
    used = set(re.findall(r"\w+", tests)) if isinstance(tests, str) else set()
    best = max(reversed(blocks), key=lambda block: (bool(used & {*_DEFINED.findall(block[1])}), block[0]), default=None)
    return best[1] if best else ""


def _check_assertions(row: Row, tests: str) -> None:
    try:
        statements = ast.parse(tests).body
    except (SyntaxError, ValueError) as error:
        raise row.error(f"the tests are not valid Python: {error}") from None
    if all(
        isinstance(one, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign) for one in statements
    ):
        raise row.error("the tests only define things, so any code would pass; end them with an assertion or a call")


async def _run_assertions(sandbox: Sandbox, sources: list[str], cpu_seconds: int) -> str | None:
    """Why the code failed, or None."""
    token, program = secrets.token_hex(16), Path(__file__).with_name("run_assertions.py").read_text("utf-8")
    request = json.dumps({"sources": sources, "token": token})
    done = await _python(sandbox, f"-c {shlex.quote(program)}", request, cpu_seconds)
    if done.stdout == token:
        return None
    return _out_of_time(done) or f"the tests did not finish: {' '.join(done.stdout.split())[:200] or 'the code exited'}"


async def _run_cases(sandbox: Sandbox, code: str, cases: list[dict[str, str]], cpu_seconds: int) -> str | None:
    """Why the code failed, or None. The expected outputs never enter the sandbox."""
    await sandbox.write("solution.py", code)
    for number, case in enumerate(cases, 1):
        done = await _python(sandbox, "solution.py", case["input"], cpu_seconds)
        if done.exit_code or done.timed_out:
            last_line = done.stderr.strip().rpartition("\n")[2][:200]
            return f"case {number}: {_out_of_time(done) or last_line or f'exit status {done.exit_code}'}"
        if _lines(done.stdout) != _lines(case["output"]):
            return f"case {number}: it printed {done.stdout!r:.80}, not {case['output']!r:.80}"
    return None


async def _python(sandbox: Sandbox, arguments: str, stdin: str, cpu_seconds: int) -> Completed:
    command = f"ulimit -c 0; ulimit -S -t {cpu_seconds}; python3 {arguments}"
    return await sandbox.run(command, stdin=stdin, timeout=cpu_seconds * _WALL_CLOCK_FACTOR, max_output=_LARGEST_OUTPUT)


def _out_of_time(done: Completed) -> str | None:
    return "the code ran out of time" if done.timed_out or done.exit_code == 128 + signal.SIGXCPU else None


def _lines(output: str) -> list[str]:
    return [line.rstrip() for line in output.rstrip().split("\n")]

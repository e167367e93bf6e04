"""`evalstream init NAME`: a new folder with a working taskset, its config and its test."""

import argparse
import os
import re
import shlex
import string
from importlib import resources
from pathlib import Path

from evalstream.errors import ConfigError
from launcher.console.text import command_line, inert

_TEMPLATES = {"taskset.py.in": "${module}.py", "eval.toml.in": "eval.toml", "test.py.in": "test_${module}.py"}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "evalstream init", description="Write a working taskset, with a config and a test. Nothing is overwritten."
    )
    parser.add_argument("name", metavar="NAME", help="the folder to write, such as capitals or envs/word-game")
    folder = Path(os.path.expanduser(parser.parse_args(argv).name))
    files = _render(folder)
    _write(files)
    test = ["uv", "run", "pytest"] if "UV_RUN_RECURSION_DEPTH" in os.environ else ["pytest"]
    lines = [f"Wrote {path}" for path in files]
    lines += ["", f"Test it:  {shlex.join([*test, str(folder)])}"]
    lines += [f"Run it:   {command_line('eval', '@', str(folder / 'eval.toml'))}"]
    print(inert("\n".join(lines)))
    return 0


def _render(folder: Path) -> dict[Path, str]:
    name = os.path.basename(os.path.abspath(folder))
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9 ._-]{0,99}", name):
        raise ConfigError(f"{name!r} cannot name a taskset: start with a letter, and use letters, digits, - and _")
    words = re.findall(r"[A-Za-z0-9]+", name.removesuffix(".py"))
    # The suffix keeps a name such as `math` or `class` from shadowing a module or being a keyword.
    values = {
        "name": "-".join(words).lower(),
        "module": "_".join(words).lower() + "_taskset",
        "title": "".join(word[0].upper() + word[1:] for word in words) + "Taskset",
    }
    templates = resources.files("launcher") / "templates"
    return {
        folder / string.Template(target).substitute(values): string.Template(
            (templates / source).read_text("utf-8")
        ).substitute(values)
        for source, target in _TEMPLATES.items()
    }


def _write(files: dict[Path, str]) -> None:
    """All of them or none."""
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise ConfigError(f"nothing was written, as this would overwrite {', '.join(taken)}; choose another name")
    written = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        raise ConfigError(f"cannot write {error.filename or path}: {error.strerror}") from None

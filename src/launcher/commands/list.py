"""`evalstream list`: the tasksets that have a name, by kind, and the options of any one."""

import argparse
import contextlib
import inspect
import json
import pkgutil
import sys
from typing import Any

from evalstream.adapters import CATALOGUES
from evalstream.errors import ConfigError
from evalstream.loading.options import attribute_docs, is_operational
from evalstream.loading.tasksets import load_taskset, registered
from evalstream.system.json_values import plain
from evalstream.taskset import option_types
from launcher.config.help import section, taskset_section
from launcher.console.text import inert

# A taskset's kind goes by where it is defined. The first match counts.
_KINDS = {
    "evalstream.tasksets.benchmarks": "Published benchmarks",
    "evalstream.tasksets.dataset": "Your own data",
    "evalstream.tasksets.synthetic": "Generated tasks",
    "evalstream.adapters": "Other frameworks' tasks",
    "": "Installed",
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "evalstream list", description="List the built-in and installed tasksets, or describe some in full."
    )
    parser.add_argument("tasksets", nargs="*", metavar="TASKSET", help="a name, file.py or package.module:Class")
    parser.add_argument("--json", action="store_true", help="print every option's default and description as JSON")
    parser.add_argument(
        "--search", metavar="WORDS", help=f"list the tasks of {' and '.join(CATALOGUES)} that have all these words"
    )
    arguments = parser.parse_args(argv)
    if arguments.search is not None:
        return _search(arguments.search, arguments.tasksets, arguments.json)
    # What a taskset prints on import must not land in the listing.
    with contextlib.redirect_stdout(sys.stderr):
        found = {name: _describe(name) for name in arguments.tasksets or sorted(registered())}
        for name in arguments.tasksets:
            if "error" in found[name]:
                raise ConfigError(found[name]["error"])
        if arguments.json:
            text = json.dumps(found, indent=2)
        elif arguments.tasksets:
            text = "\n\n".join(map(taskset_section, found))
        else:
            text = _overview(found)
    print(inert(text))
    return 0


def _search(words: str, tasksets: list[str], as_json: bool) -> int:
    for name in set(tasksets) - CATALOGUES.keys():
        raise ConfigError(f"--search covers the tasks of {' and '.join(CATALOGUES)}, and not of {name}")
    found = {}
    for name in tasksets or CATALOGUES:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                tasks: dict[str, str] = pkgutil.resolve_name(CATALOGUES[name])()
        except ConfigError as error:
            if tasksets:
                raise
            print(f"{name} was not searched: {error}", file=sys.stderr)
        else:
            found[name] = {
                task: about
                for task, about in tasks.items()
                if all(word in f"{task} {about}".lower() for word in words.lower().split())
            }
    sections = (
        section(f"eval {name} --env.taskset.task", tasks.items() or [("(no match)", "")])
        for name, tasks in found.items()
    )
    print(inert(json.dumps(found, indent=2) if as_json else "\n\n".join(sections)))
    return 0


def _describe(name: str) -> dict[str, Any]:
    try:
        kind = load_taskset(name)
        docs = attribute_docs(kind)
        options = {
            option: {
                "required": not hasattr(kind, option),
                "default": plain(getattr(kind, option, None), lenient=True),
                "operational": is_operational(hint),
                "about": docs.get(option, ""),
            }
            for option, hint in option_types(kind).items()
        }
    except ConfigError as error:
        return {"error": str(error)}
    except (Exception, SystemExit) as error:
        return {"error": f"{name} failed on import: {type(error).__name__}: {error}"}
    about = " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())
    return {"about": about, "seats": dict(kind.seats), "options": options}


def _overview(found: dict[str, dict[str, Any]]) -> str:
    """One line a taskset, under the heading of its kind."""
    targets, width = registered(), max(map(len, found))
    lines: dict[str, list[str]] = {heading: [] for heading in _KINDS.values()}
    for name, taskset in found.items():
        heading = next(heading for package, heading in _KINDS.items() if targets[name].startswith(package))
        about = f"Unavailable: {taskset['error']}" if "error" in taskset else taskset["about"]
        lines[heading].append(f"  {name:<{width}}  {' '.join(about.split())}".rstrip())
    sections = ["\n".join([f"{heading}:", *listed]) for heading, listed in lines.items() if listed]
    footer = (
        "`evalstream list TASKSET` explains a taskset's options, and `--search WORDS` finds other frameworks' tasks."
    )
    return "\n\n".join([*sections, footer])

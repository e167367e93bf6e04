"""Counts the tasks of inspect_evals that pass the Inspect bridge's refusal checks, for docs/inspect.md.

    uv run --extra inspect python scripts/inspect_coverage.py [--tasks]

It reads source files alone, since building a task downloads its data. So it puts to the checks what the source
states: `Task` and `GenerateConfig` arguments, and the Compose files beside a task that may ask for a sandbox.
"""

import ast
import sys
from collections import Counter
from collections.abc import Iterator

import yaml

from evalstream import ConfigError
from evalstream.adapters.inspect import catalogue, compose, refusals
from evalstream.adapters.inspect.definition import Definition

USES_SANDBOX = ("inspect_ai.tool.bash", "inspect_ai.tool.python", "inspect_ai.util.sandbox")


def arguments(definition: Definition, callee: str) -> dict[str, object]:
    """Keyword arguments: a constant's value, and otherwise its code, which the checks take as set."""
    words = definition.keywords(callee)
    return {str(word.arg): word.value.value if isinstance(word.value, ast.Constant) else word.value for word in words}


def sandbox_reasons(entry: catalogue.Entry, definition: Definition) -> Iterator[str]:
    given = any(arguments(definition, name).get("sandbox") for name in ("inspect_ai.Task", "inspect_ai.dataset.Sample"))
    if not given and definition.names.isdisjoint(USES_SANDBOX):
        return
    folder = entry.root.joinpath(*entry.file.relative_to(entry.root).parts[:2])
    for file in sorted(folder.rglob("*compose*.y*ml")):
        try:
            compose.from_file(file, {})
        except ConfigError as error:
            yield str(error)
        except yaml.YAMLError:
            yield "a Compose template: what it asks for is known only with the data"


def main() -> None:
    causes: Counter[str] = Counter()
    passed = total = 0
    for entry in catalogue.package_entries("inspect_evals"):
        definition = Definition(entry)
        reasons = [
            *refusals.of_definition(definition),
            *refusals.of_task(arguments(definition, "inspect_ai.Task")),
            *refusals.of_config(arguments(definition, "inspect_ai.model.GenerateConfig")),
            *sandbox_reasons(entry, definition),
        ]
        total += 1
        passed += not reasons
        causes.update(reason.partition(": ")[0] for reason in reasons[:1])
        if "--tasks" in sys.argv:
            print(entry.name, "(judge)" * definition.has_judge, "; ".join(dict.fromkeys(reasons)) or "passes")
    print(f"{passed} of {total} tasks pass ({passed / total:.0%}). The others, by their first reason:")
    for cause, count in causes.most_common():
        print(f"{count:5}  {cause}")


if __name__ == "__main__":
    main()

"""`--dry-run`: the plan and a first prompt, with no model called and nothing written."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from evalstream.encoding import loads
from evalstream.messages import text_of
from evalstream.wire import messages as wire
from launcher.config.launch import Launch
from launcher.console.notices import describe_models
from launcher.console.results import print_table
from launcher.console.text import inert, say
from launcher.sources import Sources
from orchestrator.monitors.loading import load_monitors
from orchestrator.seats import encode_rules
from orchestrator.source import Source

_PATIENCE_SECONDS = 60.0
_SHOWN_CHARACTERS = 2000


async def dry_run(launch: Launch, check: Callable[[Sequence[Source]], object] = lambda sources: None) -> dict[str, Any]:
    load_monitors(launch.config.monitors)
    servers = Sources(launch)
    try:
        servers.start()
        sources = await servers.survey()
        check(sources)
        say(describe_models(sources))
        prompts = await asyncio.gather(*(_first_prompt(source, launch.config.seed) for source in sources))
    finally:
        servers.close()
    return {
        source.name: {
            "taskset": source.config.env.taskset.id,
            "tasks": len(source.tasks),
            "group_size": source.group_size,
            "planned": len(source.tasks) * source.group_size,
            **prompt,
        }
        for source, prompt in zip(sources, prompts, strict=True)
    }


async def _first_prompt(source: Source, seed: int) -> dict[str, Any]:
    link, task = source.link, source.tasks[0]
    inbox: asyncio.Queue[wire.ToClient] = asyncio.Queue()
    number = link.open(inbox.put_nowait)
    rules = encode_rules(source.seats)
    link.send(wire.Dispatch(number, task.key, task.digest, 0, f"{seed}/{task.key}/0", rules, [], {}, False))
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                match await inbox.get():
                    case wire.Ask(seat=seat, messages=messages, tools=tools):
                        return {
                            "seat": seat,
                            "prompt": list(map(loads, messages)),
                            "tools": loads(tools or b"[]"),
                        }
                    case wire.Keep(call=call) if call:
                        link.send(wire.Kept(number, call))
                    case wire.Done(error=error) if error:
                        return {"error": f"{error.type}: {error.message}\n{error.traceback or ''}".rstrip()}
                    case wire.Done():
                        return {"note": "the first episode ended without calling a model"}
                    case wire.Lost(cause=cause):
                        return {"error": f"its process {cause}"}
    except TimeoutError:
        return {"note": f"the first episode made no model call within {_PATIENCE_SECONDS:g} s"}
    finally:
        link.send(wire.Cancel(number))


def print_plan(plan: dict[str, Any]) -> None:
    rows = [[name, *(str(row[key]) for key in ("tasks", "group_size", "planned"))] for name, row in plan.items()]
    print_table(["source", "tasks", "rollouts", "episodes"], rows)
    for name, row in plan.items():
        if "prompt" not in row:
            print(inert(f"\n{name}: {row.get('note') or 'the first episode failed: ' + row['error']}"))
            continue
        print(inert(f"\nFirst prompt of {name}, for seat {row['seat']}:"))
        for message in row["prompt"]:
            text = text_of(message.get("content"))
            more = f" [{len(text) - _SHOWN_CHARACTERS:,} more characters]" if len(text) > _SHOWN_CHARACTERS else ""
            print(inert(f"  {message['role']}: {text[:_SHOWN_CHARACTERS]}{more}".replace("\n", "\n    ")))
        if row["tools"]:
            print(inert("  tools: " + ", ".join(str(tool.get("function", {}).get("name")) for tool in row["tools"])))

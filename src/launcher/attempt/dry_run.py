"""`--dry-run`: the plan, a first prompt and what a resume owes, with no model called and nothing written."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError
from evalstream.messages import text_of
from evalstream.results.tally import SourceTally
from evalstream.store.folder import find_runs
from evalstream.store.lock import is_held
from evalstream.system.json_values import loads
from evalstream.wire import messages as wire
from launcher.attempt.model_names import name_models, open_models, recall_models
from launcher.attempt.run_folder import check_identity, check_usable, choose_folder, named_folder, read_tally
from launcher.attempt.sources import Sources
from launcher.config.launch import Launch
from launcher.config.retry_names import warnings_before
from launcher.console.notices import describe_models
from launcher.console.results import print_table
from launcher.console.text import inert, plural, say
from orchestrator.models.seats import encode_rules
from orchestrator.monitors.loading import load_monitors
from orchestrator.source import Source, plan_of

_PATIENCE_SECONDS = 60.0
_SHOWN_CHARACTERS = 2000


async def dry_run(launch: Launch, check: Callable[[Sequence[Source]], object] = lambda sources: None) -> dict[str, Any]:
    config = launch.config
    load_monitors(config.monitors)
    servers = Sources(launch)
    try:
        servers.start()
        sources = await servers.survey()
        check(sources)
        source_tallies = await _look_at_run(config, sources, servers) if config.resume and not config.online else {}
        say(describe_models(sources))
        for source in sources:
            for doubt in warnings_before(source):
                say(doubt)
        prompts = await asyncio.gather(*(_first_prompt(source, config.seed) for source in sources))
    finally:
        servers.close()
    return {
        source.name: {
            "taskset": source.config.env.taskset.id,
            "tasks": len(source.tasks),
            "group_size": source.group_size,
            "planned": len(source.tasks) * source.group_size,
            **({"owed": source_tallies[source.name].owed} if source_tallies else {}),
            **prompt,
        }
        for source, prompt in zip(sources, prompts, strict=True)
    }


async def _look_at_run(config: EvalConfig, sources: Sequence[Source], servers: Sources) -> dict[str, SourceTally]:
    """The sheets of the run that would be continued, if there is one. Raises the ConfigError that the resume would."""
    named = named_folder(config)
    if named:
        check_usable(named, config)
    if (named.is_run() if named else find_runs(config.output_dir)) and not await _ask_servers(config, sources, servers):
        say("Which run would be resumed depends on the model, and its server does not say; name it with -m")
        return {}
    folder = choose_folder(config, sources)
    if not folder.is_run():
        say("There is no run to resume, so a new one would start")
        return {}
    if is_held(folder.lock):
        raise ConfigError(f"{folder.path} is in use by a live run; let it end, or stop it first")
    tally = read_tally(folder, plan_of(sources))
    for change in check_identity(folder, config, sources, tally):
        say(f"Would allow a change: {change}")
    source_tallies = tally.at_step(None)
    scored, owed = (
        sum(source_tally.scored for source_tally in source_tallies.values()),
        sum(source_tally.owed for source_tally in source_tallies.values()),
    )
    rest = f"{owed:,} owed" if owed else "nothing is owed"
    say(f"Would resume {folder.path}: {plural(scored, 'episode')} scored, {rest}")
    if changed := sum(len({task for task, _ in source_tally.stale}) for source_tally in source_tallies.values()):
        say(f"{plural(changed, 'task')} changed since being scored, and would be replayed and graded again")
    return source_tallies


async def _ask_servers(config: EvalConfig, sources: Sequence[Source], servers: Sources) -> bool:
    """Learn what they serve, which is part of a run's identity. Returns whether every seat's model is known."""
    seats = [seat for source in sources for seat in source.seats.values()]
    async with AsyncExitStack() as stack:
        models = open_models(stack, servers.redact, servers.environment)
        if await models.can_name(seats):
            await name_models(config, sources, models, servers.redact)
        elif folder := named_folder(config):
            say("A model server does not answer, so it is taken to serve what it did before")
            recall_models(folder, sources)
        await models.try_read_root(seat for seat in seats if seat.model)
    return all(seat.model for seat in seats)


async def _first_prompt(source: Source, seed: int) -> dict[str, Any]:
    link, task = source.servers, source.tasks[0]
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
                    case wire.RecordResult(request=request) if request:
                        link.send(wire.ResultRecorded(number, request))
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
    columns = {"tasks": "tasks", "rollouts": "group_size", "episodes": "planned"}
    if all("owed" in row for row in plan.values()):
        columns["owed"] = "owed"
    rows = [[name, *(str(row[key]) for key in columns.values())] for name, row in plan.items()]
    print_table(["source", *columns], rows)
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

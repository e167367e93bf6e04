"""`--dry-run`: the plan, a first prompt and what a resume owes, with no model called and nothing written."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from evalstream.errors import ConfigError
from evalstream.messages import text_of
from evalstream.results.tally import SourceTally
from evalstream.store.folder import find_runs
from evalstream.store.lock import is_held
from evalstream.store.plan import PlannedTask
from evalstream.system.json_values import loads
from evalstream.wire import messages as wire
from launcher.attempt.earlier_tasks import keep_earlier_tasks
from launcher.attempt.estimate import describe_estimate, estimate
from launcher.attempt.model_names import name_models, recorded_models, with_models
from launcher.attempt.prepare import Prepared, prepare
from launcher.attempt.run_folder import check_identity, check_named_folder, choose_folder, named_folder, read_tally
from launcher.attempt.until import with_stop_rules
from launcher.config.checked_config import Launch
from launcher.config.retry_names import warnings_before
from launcher.console.notices import count_episodes, describe_models, provider_warnings
from launcher.console.results import print_table
from launcher.console.text import inert, plural, say
from orchestrator.models.seats import encode_rules
from orchestrator.source import Source

if TYPE_CHECKING:
    from launcher.sweep.shared import Shared

_FIRST_PROMPT_SECONDS = 60.0
_SHOWN_CHARACTERS = 2000
_SAMPLED_TASKS = 16  # whose first prompts the estimate is made from
_SAMPLING_SECONDS = 3.0  # no further task is tried after this, since each may have to start a sandbox


async def dry_run(
    launch: Launch, check: Callable[[Sequence[Source]], object] = lambda sources: None, shared: "Shared | None" = None
) -> dict[str, Any]:
    config = launch.config
    async with prepare(launch, say, shared=shared) as prepared:
        check(prepared.sources)
        tallies: dict[str, SourceTally] = {}
        if config.resume and not config.online:
            prepared, tallies = await _read_run_to_resume(prepared)
        if not prepared.stop_rules:
            prepared = with_stop_rules(prepared)
        sources = prepared.sources
        for line in [describe_models(sources), *provider_warnings(sources)]:
            say(line)
        for source in sources:
            for warning in (*source.warnings, *warnings_before(source)):
                say(warning)
        if prepared.stop_rules:
            say(f"[until] may stop {', '.join(prepared.stop_rules)} sooner; the figures below are for every task")
        owed = {name: tally.owed for name, tally in tallies.items()}
        prompts = await asyncio.gather(*(_preview(source, config.seed, owed.get(source.name)) for source in sources))
    return {
        source.name: {
            "taskset": source.config.env.taskset.id,
            "tasks": len(source.tasks),
            "group_size": source.group_size,
            "planned": len(source.tasks) * source.group_size,
            **({"owed": tallies[source.name].owed} if tallies else {}),
            **prompt,
        }
        for source, prompt in zip(sources, prompts, strict=True)
    }


async def _read_run_to_resume(prepared: Prepared) -> tuple[Prepared, dict[str, SourceTally]]:
    """Tally the run that would be continued, if there is one. Raises the ConfigError that the resume would."""
    config, named = prepared.config, named_folder(prepared.config)
    check_named_folder(config)
    if named.is_run() if named else find_runs(config.output_dir):
        if await prepared.models.can_name(prepared.seats):
            prepared = await name_models(prepared)
        elif named:
            say("A model server does not answer, so it is taken to serve what it did before")
            prepared = with_models(prepared, recorded_models(named, prepared.sources))
        if not all(seat.model for seat in prepared.seats):
            say("Which run would be resumed depends on the model, and its server does not say; name it with -m")
            return prepared, {}
    prepared = with_stop_rules(keep_earlier_tasks(prepared))
    folder = choose_folder(config, prepared.sources)
    if not folder.is_run():
        say("There is no run to resume, so a new one would start")
        return prepared, {}
    if is_held(folder.lock):
        raise ConfigError(f"{folder.path} is in use by a live run; let it end, or stop it first")
    tally = read_tally(folder, prepared.plan())
    roots = await prepared.models.read_roots_if_reachable(prepared.seats)
    for change in check_identity(folder, config, prepared.sources, roots, tally):
        say(f"Would allow a change: {change}")
    scored, owed, changed = count_episodes(tally)
    say(f"Would resume {folder.path}: {plural(scored, 'episode')} scored, {f'{owed:,}' if owed else 'nothing is'} owed")
    if changed:
        say(f"{plural(changed, 'task')} changed since being scored, and would be replayed and graded again")
    return prepared, tally.at_step(None)


async def _preview(source: Source, seed: int, owed: int | None) -> dict[str, Any]:
    """The source's first prompt, and an estimate for the episodes that would be played."""
    deadline, tasks = time.monotonic() + _SAMPLING_SECONDS, source.tasks
    first = await _first_request(source, tasks[0], seed)
    if not isinstance(first, wire.Ask):
        return first
    asks, step = [first], -(-len(tasks) // _SAMPLED_TASKS)
    for task in tasks[step::step]:
        if time.monotonic() > deadline:
            break
        if isinstance(ask := await _first_request(source, task, seed), wire.Ask) and ask.seat == first.seat:
            asks.append(ask)
    return {
        "seat": first.seat,
        "prompt": list(map(loads, first.messages)),
        "tools": loads(first.tools or b"[]"),
        "estimate": estimate(asks, source.seats[first.seat], len(tasks) * source.group_size if owed is None else owed),
    }


async def _first_request(source: Source, task: PlannedTask, seed: int) -> wire.Ask | dict[str, Any]:
    """Play an episode up to its first model request, or say why it made none."""
    servers = source.servers
    inbox: asyncio.Queue[wire.ToClient] = asyncio.Queue()
    number = servers.open(inbox.put_nowait)
    rules = encode_rules(source.seats)
    servers.send(wire.Dispatch(number, task.key, task.digest, 0, f"{seed}/{task.key}/0", rules, [], {}, False))
    try:
        async with asyncio.timeout(_FIRST_PROMPT_SECONDS):
            while True:
                match await inbox.get():
                    case wire.Ask() as ask:
                        return ask
                    case wire.RecordResult(request=request) if request:
                        servers.send(wire.ResultRecorded(number, request))
                    case wire.Done(error=error) if error:
                        return {"error": f"{error.type}: {error.message}\n{error.traceback or ''}".rstrip()}
                    case wire.Done():
                        return {"note": "the first episode ended without calling a model"}
                    case wire.Lost(cause=cause):
                        return {"error": f"its process {cause}"}
    except TimeoutError:
        return {"note": f"the first episode made no model call within {_FIRST_PROMPT_SECONDS:g} s"}
    finally:
        servers.cancel(number)


def print_plan(plan: dict[str, Any]) -> None:
    columns = {"tasks": "tasks", "rollouts": "group_size", "episodes": "planned"}
    if all("owed" in row for row in plan.values()):
        columns["owed"] = "owed"
    rows = [[name, *(str(row[key]) for key in columns.values())] for name, row in plan.items()]
    print_table(["source", *columns], rows)
    for name, row in plan.items():
        if "estimate" in row:
            print(inert(f"{name}: {'; '.join(describe_estimate(row['estimate']))}"))
    for name, row in plan.items():
        if "prompt" not in row:
            print(inert(f"\n{name}: {row.get('note') or 'the first episode failed: ' + row['error']}"))
            continue
        print(inert(f"\nFirst prompt of {name}, for seat {row['seat']}:"))
        for message in row["prompt"]:
            text = text_of(message.get("content"))
            more = f" [{len(text) - _SHOWN_CHARACTERS:,} more characters]" if len(text) > _SHOWN_CHARACTERS else ""
            print(inert(f"  {message['role']}: {text[:_SHOWN_CHARACTERS]}{more}".replace("\n", "\n    ")))
            for continuation in message.get("continuations", ()):
                print(inert(f"  continuation: {continuation!r:.{_SHOWN_CHARACTERS}}"))
        if row["tools"]:
            print(inert("  tools: " + ", ".join(str(tool.get("function", {}).get("name")) for tool in row["tools"])))

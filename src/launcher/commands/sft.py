"""`sft`: fine-tune a model, and evaluate its checkpoints as it trains."""

import asyncio
import json

from evalstream.errors import ConfigError
from evalstream.results.summary import Summary
from evalstream.training import numbered
from launcher.attempt.sources import Unavailable
from launcher.config.saved.secrets import public_command
from launcher.config.syntax import SFT
from launcher.console.dashboard_link import show_dashboard_link
from launcher.console.progress import show_warnings
from launcher.console.terminal_run import same_command
from launcher.console.text import command_line, inert, plural, say, short_path
from launcher.processes.signals import Signals
from launcher.sft.check_trainer import check_trainer
from launcher.sft.checked_config import Job
from launcher.sft.report import print_curve
from launcher.sft.serving import divide_seats
from launcher.sft.train_and_evaluate import Session, open_session


def main(argv: list[str]) -> int:
    arguments = SFT.parse(argv)
    if arguments.take("help") or not argv:
        from launcher.sft.help import print_help

        print_help()
        return 0 if argv else 2
    as_json = bool(arguments.take("json"))
    job = Job.load(arguments, ["sft", *argv])
    show_warnings()
    return asyncio.run(_run(job, as_json))


async def _run(job: Job, as_json: bool) -> int:
    signals, evals = Signals(), job.config.eval
    try:
        if evals.dry_run:
            return await _dry_run(job, as_json)
        job.check_installed()
        if job.config.trainer.args:
            await check_trainer(job, chats=False)
        async with open_session(job) as session:
            signals.stop = session.stop
            if evals.dashboard:
                show_dashboard_link(session.attempt.folder)
            summary = await session.run()
    except (Unavailable, asyncio.CancelledError) as error:
        say(f"error: {error}" if isinstance(error, Unavailable) else "Interrupted while starting.")
        say(f"Nothing was trained. To try again:\n{same_command(job.launch)}")
        return signals.status or 1
    if as_json:
        print(json.dumps(summary, indent=2), flush=True)
    else:
        print_curve(summary, list(evals.intervals))
    _say_how_it_ended(session, summary)
    return signals.status or (1 if summary["stopped"] else 0)


async def _dry_run(job: Job, as_json: bool) -> int:
    from launcher.attempt.dry_run import dry_run, print_plan

    config = job.config
    sources = await dry_run(job.launch, lambda sources: divide_seats(sources, config.inference))
    for name, every in config.eval.intervals.items():
        sources[name]["interval"] = every
    if config.trainer.command:
        trainer = f"{public_command(config.trainer.command, job.redact)}, in {config.trainer.cwd}"
    else:
        await _check_built_in(job)
        steps = plural(config.trainer.max_steps, "step") if config.trainer.max_steps else "one pass"
        trainer = f"TRL, on {config.model}, for {steps} over {plural(job.chats, 'chat')}"
    if as_json:
        print(json.dumps({"trainer": trainer, "reload": config.inference.reload, "sources": sources}, indent=2))
    else:
        first = "" if config.eval.skip_first_step else "at step 0, "
        due = ", ".join(f"{name} every {plural(every, 'step')}" for name, every in config.eval.intervals.items())
        print(inert(f"Trainer: {trainer}\nEvals: {first}{due}, and at the end; reloads by {config.inference.reload}\n"))
        print_plan(sources)
    return 2 if any("error" in source for source in sources.values()) else 0


async def _check_built_in(job: Job) -> None:
    try:
        job.check_installed()
    except ConfigError as error:
        say(f"warning: trainer.args and the chat template are not checked, as {error}")
    else:
        await check_trainer(job, chats=True)


def _say_how_it_ended(session: Session, summary: Summary) -> None:
    trainer, checkpoints = session.trainer, session.checkpoints
    if checkpoints.is_final:
        for step in sorted(numbered(checkpoints.directory, "step_").keys() - set(checkpoints.present)):
            if not checkpoints.lost_id(step):
                say(f"Step {step} was never marked STABLE, so it was not evaluated")
    if checkpoints.present and (newest := checkpoints.known[checkpoints.present[-1]].path):
        say(f"The last checkpoint: {short_path(newest)}")
    if summary["status"] == "complete":
        return
    if trainer.failure:
        say(f"error: {trainer.failure}. The end of {short_path(trainer.log_path)}:\n{trainer.log.tail()}")
    elif summary["stopped"]:
        say(f"Stopped: {summary['stopped']}")
    say(f"To resume:\n{command_line('sft', '--resume', short_path(session.attempt.folder.path))}")

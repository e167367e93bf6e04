"""The text of `sft --help`."""

from evalstream.config.sft import OnlineEvalConfig, SftConfig
from launcher.config.help import model_rows, section
from launcher.config.syntax import RUN_KEYS, SFT

_OPENING = """\
Usage: sft @ CONFIG.toml ... [FLAGS]

Fine-tune a model, and evaluate its checkpoints as it trains.

  sft @ configs/sft/online-eval.toml
  sft @ my.toml --trainer.max_steps 500 --eval.interval 50 --dry-run
  sft --resume outputs/my-run

Every config key is a flag, and flags override files. --no-KEY switches a key off."""

_CLOSING = """\
[eval] also takes every key of `eval --help`, as in --eval.sampling.temperature 0 or --eval.source.0.interval 20.
Exit status: 0 complete; 1 the trainer failed, or evals are owed; 2 bad usage or config, or a refused resume."""
_ONLINE = ("interval", "skip_first_step", "cancel_on_new_checkpoint", "model", "client.base_url", "num_examples")


def print_help() -> None:
    rows = model_rows(SftConfig, short=SFT.short)
    whole = model_rows(OnlineEvalConfig, short=SFT.short)
    run = [rows["model"], *(row for key, row in whole.items() if key.partition(".")[0] in RUN_KEYS)]
    parts = [
        _OPENING,
        section("The run", [*run, ("--json", "Print the summary as JSON.")]),
        section("Training", [row for key, row in rows.items() if key.startswith("trainer.")]),
        section("Serving the checkpoints", [row for key, row in rows.items() if key.startswith("inference.")]),
        section("Evaluating them", [rows[f"eval.{key}"] for key in (*_ONLINE, "group_size")]),
        _CLOSING,
    ]
    print("\n\n".join(parts))

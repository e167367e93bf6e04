"""The text of `eval --help`."""

from evalstream.config.eval import EvalConfig
from evalstream.config.seat import SeatConfig
from evalstream.config.serve import ServeConfig
from evalstream.tasksets import BUILT_IN
from launcher.config.arguments import Arguments
from launcher.config.help import model_rows, section, taskset_section
from launcher.config.loader import Loader
from launcher.config.syntax import EVAL
from launcher.console.text import inert

_OPENING = """\
Usage: eval [TASKSET ...] [@ CONFIG.toml ...] [FLAGS]

Evaluate a model on one or more environments. Every turn is saved as it happens, so a run can always be resumed.

  eval @ configs/eval/multi-env.toml
  eval gsm8k -n 32 -r 4 -m Qwen/Qwen3-4B --client.base_url http://localhost:8000/v1
  eval gsm8k arithmetic --sweep model=step-100,step-200 --client.base_url http://localhost:8000/v1
  eval my_taskset.py --dry-run
  eval --resume outputs/my-run

Every config key is a flag, and flags override files. --no-KEY switches a key off.
With several sources, --source.NAME.KEY is for one, and --env.SEAT.KEY for all that have the seat.
`eval TASKSET --help` lists a taskset's own options."""

_CLOSING = "Exit status: 0 complete; 1 episodes are owed; 2 bad usage or config, or a refused resume; 130, 143 signals."
_GROUPS = {
    "select": "Selecting tasks",
    "until": "Stopping once the answer is known (--no-until plays every task, also on a resume)",
    "client": "Reaching the model",
    "sampling": "Sampling",
    "concurrency": "Concurrency",
    "budget": "Budgets",
    "monitors": "Monitors",
    "log": "Logging",
}


def print_help(arguments: Arguments) -> None:
    rows = model_rows(EvalConfig, short=EVAL.short)
    general = [row for key, row in rows.items() if key.partition(".")[0] not in _GROUPS]
    general += [
        ("-c N", "Set both bounds on the episodes in flight."),
        (
            "--sweep KEY=A,B",
            "One run for each value, side by side, as with [[variant]]. Repeat it for every combination.",
        ),
        ("--json", "Print the summary, or a sweep's table, as JSON."),
        ("-s, -f N", "Accepted and ignored, as every turn is always saved."),
    ]
    seat = [row for key, row in model_rows(SeatConfig, "env.agent.").items() if key.partition(".")[0] not in _GROUPS]
    seat.append(("--env.agent.client.*, .sampling.*", "Override those above for this seat."))
    parts = [_OPENING, section("The run", general)]
    for group, title in _GROUPS.items():
        parts.append(section(title, [row for key, row in rows.items() if key.partition(".")[0] == group]))
    parts += [
        section("A seat (others, such as env.judge, take the same keys)", seat),
        section("The env-server", model_rows(ServeConfig, "serve.").values()),
        _CLOSING,
    ]
    arguments.take("json")
    if arguments.files:
        loader = Loader(EVAL, arguments)
        variants = loader.take_variants()
        launch = loader.load_variant(variants[0], []) if variants else loader.load_eval([])
        named = [source.env.taskset.id for source in launch.config.source]
    else:
        named = arguments.words or [str(flag.value) for flag in arguments.flags if flag.key == "env.taskset.id"]
    parts += [taskset_section(name) for name in dict.fromkeys(named)] or [f"Tasksets: {', '.join(BUILT_IN)}"]
    print(inert("\n\n".join(parts)))

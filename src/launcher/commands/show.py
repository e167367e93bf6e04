"""`show`: a run's summary, a list of its episodes, or one transcript."""

from evalstream.errors import ConfigError
from launcher.commands.parser import Parser
from launcher.commands.run_arguments import RUN_HELP, add_filters
from launcher.results.selection import read_run
from launcher.results.viewing import follow_run, list_episodes, show_episode, show_summary

_FILTERS = ("status", "passed", "min_reward", "max_reward", "stop", "unparsed", "tag", "limit")

_EXAMPLES = """examples:
  evalstream show outputs/baseline
  evalstream show baseline --episodes --failed --limit 20
  evalstream show baseline gsm8k/3f2a/0 --follow"""


def main(argv: list[str]) -> int:
    parser = Parser("show", "Print a run's summary, or one episode's transcript. The run may be live.", _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("episode", metavar="EPISODE", nargs="?", help="source/task/rollout, or any unique part of it")
    parser.add_argument("--episodes", action="store_true", help="list episodes; any filter below implies it")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the run or the episode ends")
    parser.add_argument("--json", action="store_true", help="print JSON; for a list, one episode a line")
    add_filters(parser)
    flags = parser.read(argv)
    listing = flags.episodes or any(getattr(flags, name) is not parser.get_default(name) for name in _FILTERS)
    if listing and flags.episode is not None:
        raise ConfigError("name one episode, or list them, but not both")
    run = read_run(flags.run)
    if flags.episode is not None:
        show_episode(run, flags)
        return 0
    if flags.follow:
        follow_run(run, flags.source)
    if listing:
        list_episodes(run, flags)
    else:
        show_summary(run, flags)
    return 0

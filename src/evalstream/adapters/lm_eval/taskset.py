"""Presents a task, group or tag of lm-eval as a `Taskset`, with an episode for each document."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from evalstream import ConfigError, Episode, EpisodeError, EpisodeResult, Score, Taskset, corpus_metrics, example_key
from evalstream.adapters.lm_eval.refusals import Definition, refusal
from evalstream.adapters.lm_eval.requests import Request, answer
from evalstream.errors import import_extra, nearest
from evalstream.system.json_values import digest, plain
from evalstream.system.nested import map_strings

Document = dict[str, Any]

_VERSION = 1
_GRADING_KEYS = ("class", "doc_to_target", "filter_list", "metric_list", "process_results")
_NO_MATCH = "[invalid]"  # what lm-eval's filters leave of a reply in which they find no answer
_CHOICE_LENGTH: dict[str, Callable[[str], int]] = {
    "acc": lambda choice: 1,
    "acc_norm": len,
    "acc_bytes": lambda choice: len(choice.encode()),
}
"""What each metric divides a choice's log-probability by before it takes the likeliest."""


class LMEval(Taskset):
    """Any task or group of lm-evaluation-harness, or your own YAML for it, run unchanged. Extra: lm-eval."""

    version = _VERSION
    refuses_harness = "an lm-eval task makes its own requests, so a harness would have no effect"

    task: str
    """A task, group or tag, such as hellaswag or mmlu, or the path of a YAML file."""
    include_path: Path | None = None
    """A folder with your own tasks' YAML files."""
    metric: str | None = None
    """The reward, such as acc_norm or exact_match,flexible-extract. Default: the task's first that is a mean."""
    num_fewshot: int | None = None
    """How many solved examples precede each question. Default: the task's own. A task that sets 0 keeps it."""
    fewshot_seed: int = 1234
    """Chooses those examples. The default is lm-eval's."""
    apply_chat_template: bool = False
    """Send the description as a system message and the examples as turns, as lm-eval's flag of this name does."""
    metadata: dict[str, Any] = {}
    """What lm-eval takes as --metadata, for the tasks that need it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        release = import_extra("lm_eval", "lm-eval").__version__
        from evalstream.adapters.lm_eval.library import Registry, Subtask

        if self.include_path and not self.include_path.is_dir():
            raise ConfigError(f"{self.include_path} is not a folder", "env.taskset.include_path")
        if (self.num_fewshot or 0) < 0:
            raise ConfigError("must be 0 or more", "env.taskset.num_fewshot")
        with self._failures_named():
            registry = Registry(self.include_path, self.metadata)
            definitions = registry.definitions(self.task)
            self._refuse(definitions)  # before loading, which runs the tasks' code and downloads their data
            tasks, self._groups = registry.load(self.task)
            settings = self.num_fewshot, self.fewshot_seed, self.apply_chat_template
            self._subtasks = {name: Subtask(task, *settings) for name, task in tasks.items()}
        self._refuse({name: subtask.definition() for name, subtask in self._subtasks.items()})
        self._rewards = self._choose_rewards()
        grading = [[map_strings(task.get(key), _with_code) for key in _GRADING_KEYS] for task in definitions.values()]
        vars(self)["version"] = f"{_VERSION}, lm-eval {release}, grading {digest(grading)}"
        if not self._rewards:
            vars(self)["reward_range"] = (0, 0)

    def tasks(self) -> Iterator[Document]:
        """A group's tasks take turns, so that the first few documents cover them all."""
        for index in range(max((subtask.size for subtask in self._subtasks.values()), default=0)):
            for name, subtask in self._subtasks.items():
                if index < subtask.size:
                    with self._failures_named():
                        instances = subtask.instances(index)
                    requests = [self._request(name, instance) for instance in instances]
                    yield {"task": name, "index": index, "doc": _as_json(instances[0].doc), "requests": requests}

    def key(self, task: Document) -> str:
        return f"{task['task']}:{task['index']}"

    @example_key
    def example(self, task: Document) -> str:
        return digest(task["doc"])

    def tags(self, task: Document) -> dict[str, str]:
        return {"task": task["task"]} if len(self._subtasks) > 1 else {}

    async def run(self, task: Document, episode: Episode) -> Score:
        responses = await answer(task["requests"], episode)
        episode.phase("scoring")
        name, index = task["task"], task["index"]
        subtask, reward = self._subtasks[name], self._rewards.get(name)
        filtered, values = subtask.grade(index, responses)
        means = {key: float(value) for key, value in values.items() if subtask.is_mean(key) and _is_number(value)}
        if reward and reward not in means:
            found = repr(values.get(reward))[:100]
            raise EpisodeError(f"{name} gives {found} for {reward}; rescore with another env.taskset.metric, or none")
        metric, _, filter_name = (reward or "").rpartition(",")
        choices, target = subtask.choices(index), subtask.target(index)
        said = _answer(filtered[filter_name or next(iter(filtered))], choices, metric)
        return Score(
            means[reward] if reward else 0.0,
            metrics=means,
            answer=None if said == _NO_MATCH else said,
            unparsed=said == _NO_MATCH,
            # Other results can be any Python object, so `figures` grades the responses again to get them.
            info={} if len(means) == len(values) else {"responses": responses},
            gold=_gold(target, choices),
            reason=f"lm-eval's {reward} is {means[reward]:.3g}" if reward else "graded only over all documents",
        )

    @corpus_metrics
    def figures(self, episodes: Sequence[EpisodeResult]) -> dict[str, float]:
        """What lm-eval reports. In a group each figure's name begins with its task's or group's, and a slash."""
        documents = defaultdict(list)
        for episode in sorted(episodes, key=lambda episode: episode.data["index"]):
            name, index = episode.data["task"], episode.data["index"]
            if responses := episode.info.get("responses"):
                documents[name].append(self._subtasks[name].grade(index, responses)[1])
            elif episode.metrics:
                documents[name].append(episode.metrics)
            else:
                raise EpisodeError(f"{episode.id} was {episode.reason}, so lm-eval's figures would leave it out")
        by_task = {name: self._subtasks[name].aggregate(values) for name, values in documents.items()}
        by_group = {name: group.aggregate(by_task) for name, group in self._groups.items()}
        return {
            f"{name}/{key}" if len(self._subtasks) > 1 else key: float(value)
            for name, figures in (by_group | by_task).items()
            for key, value in figures.items()
            if "," in key and _is_number(value)
        }

    def _choose_rewards(self) -> dict[str, str]:
        """Each task's result that is the reward. If one task has none then none has, as its zeros would mislead."""
        if self.metric == "none":
            return {}
        rewards = {}
        for name, subtask in self._subtasks.items():
            means = subtask.means()
            if self.metric is None:
                fitting = [key for key, higher_is_better in means.items() if higher_is_better]
            elif not (fitting := [key for key in means if f"{key},".startswith(f"{self.metric},")]):
                hint = nearest(self.metric, means)
                raise ConfigError(
                    f"{name} has no mean over documents called {self.metric!r}; {hint}", "env.taskset.metric"
                )
            if not fitting:
                return {}
            rewards[name] = fitting[0]
        return rewards

    def _request(self, name: str, instance: Any) -> Request:
        from evalstream.adapters.lm_eval.library import read_generation_kwargs

        generates = instance.request_type == "generate_until"
        settings = instance.args[1] if generates else None
        self._refuse({name: {"output_type": instance.request_type, "generation_kwargs": settings}})
        request = {"context": instance.args[0], "repeats": instance.repeats}
        if settings is None:
            return request | {"continuation": instance.args[1]}
        sampling, stop = read_generation_kwargs(settings)
        return request | {"sampling": sampling, "stop": stop}

    def _refuse(self, definitions: Mapping[str, Definition]) -> None:
        refused = defaultdict(list)
        for name, definition in definitions.items():
            if reason := refusal(definition, self.apply_chat_template):
                refused[reason].append(name)
        if refused:
            lines = (
                f"{first}{f' (like {len(others)} more)' if others else ''} {reason}"
                for reason, (first, *others) in refused.items()
            )
            raise ConfigError(f"cannot run {self.task} as lm-eval would: {'; '.join(lines)}", "env.taskset.task")

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ConfigError(f"lm-eval cannot load {self.task}: {cause}", "env.taskset.task") from error


def _is_number(value: Any) -> bool:
    value = value.item() if getattr(value, "shape", None) == () else value  # numpy's bool is no Real
    return isinstance(value, Real) and math.isfinite(value)


def _as_json(doc: Any) -> Any:
    """A document without the columns that JSON cannot hold, such as an image that the task does not show."""
    if not isinstance(doc, Mapping):
        return plain(doc)
    kept = {}
    for column, value in doc.items():
        with contextlib.suppress(TypeError):
            kept[column] = plain(value)
    return kept


def _with_code(value: str) -> Any:
    """For a `!function` in a definition, its module's text in place of a path on this machine."""
    if value.startswith("/") and (folder := Path(value).parent).is_dir():
        module, _, function = Path(value).name.rpartition(".")
        file = folder / f"{module.replace('.', '/')}.py"
        return [module, function, file.read_bytes() if file.is_file() else None]
    return value


def _answer(results: Sequence[Any], choices: Sequence[str] | None, metric: str) -> str | None:
    """The filtered reply or, of several choices, the one that the metric takes."""
    if isinstance(results[0], str):
        return results[0]
    if not (choices and metric in _CHOICE_LENGTH and isinstance(results[0], tuple)):
        return None
    pairs = zip(choices, results, strict=False)
    return max(pairs, key=lambda pair: pair[1][0] / max(_CHOICE_LENGTH[metric](pair[0]), 1))[0]


def _gold(target: Any, choices: Sequence[str] | None) -> str:
    targets = target if isinstance(target, list) else [target]
    named = dict(enumerate(choices or ()))
    return " | ".join(str(named.get(one, one) if isinstance(one, int) else one) for one in targets)

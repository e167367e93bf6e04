"""Every use of lm-eval's code, private names included, as of the pinned release. Importing it takes seconds."""

import copy
import random
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
from lm_eval.api.metrics import mean
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.evaluator_utils import _compute_task_aggregations
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks import TaskManager
from lm_eval.tasks._factory import GROUP_FIELD_NAMES
from lm_eval.tasks._index import Entry, Kind, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from evalstream.adapters.lm_eval.catalogue import Listing, read_catalogue
from evalstream.adapters.lm_eval.refusals import SAMPLING_KEYS, Definition
from evalstream.errors import ConfigError, nearest

TASK_KEY = "env.taskset.task"
Values = dict[str, Any]
"""Results by lm-eval's name for them, which is `metric,filter`."""


def index_own_tasks() -> dict[str, Listing]:
    return {
        name: Listing(
            entry.kind.name.lower(),
            entry.yaml_path and str(entry.yaml_path),
            sorted(entry.tags),
            entry.cfg.get("output_type", "generate_until") if entry.kind is Kind.TASK else None,
        )
        for name, entry in TaskManager().task_index.items()
    }


class Registry:
    """lm-eval's own tasks, and over them those in the user's folder."""

    def __init__(self, include_path: Path | None = None, metadata: Mapping[str, Any] | None = None) -> None:
        self._include_path = include_path
        self._manager = TaskManager(include_path=include_path, include_defaults=False, metadata=dict(metadata or {}))
        self._index = self._manager.task_index
        for name, own in read_catalogue().items():
            self._index.setdefault(name, Entry(name, Kind[own.kind.upper()], own.path, tags=set(own.tags)))

    def definitions(self, name: str) -> dict[str, Definition]:
        """The tasks that a name or a YAML file stands for. None of their code is run, and no data is fetched."""
        if name in self._index:
            return dict(self._expand(self._index[name], {}))
        if entry := TaskIndex.entry_from_path(Path(name)):
            return dict(self._expand(entry, {}))
        for path in self._include_path.rglob("*.yaml") if self._include_path else ():
            try:
                load_yaml(path, resolve_func=False)
            except Exception as error:  # lm-eval leaves such a file out without a word
                raise ConfigError(f"lm-eval has no task {name!r}, and cannot read {path}: {error}", TASK_KEY) from None
        raise ConfigError(f"lm-eval has no task, group or tag {name!r}; {nearest(name, self._index)}", TASK_KEY)

    def _expand(self, entry: Entry, overrides: Definition) -> Iterator[tuple[str, Definition]]:
        if entry.kind is Kind.TAG:
            for name in sorted(entry.tags):
                yield from self._expand(self._index[name], overrides)
            return
        definition = load_yaml(entry.yaml_path, resolve_func=False) if entry.yaml_path else entry.cfg
        if entry.kind is not Kind.GROUP:
            yield entry.name, {**definition, **overrides}
            return
        shared = {key: value for key, value in definition.items() if key not in GROUP_FIELD_NAMES} | dict(overrides)
        for member in definition["task"] if isinstance(definition.get("task"), list) else ():
            own = {"task": member} if isinstance(member, str) else member
            name = own.get("group") or own.get("task")
            if name is None or (name not in self._index and isinstance(member, str) and not shared):
                raise ConfigError(f"the group {entry.name} lists {member!r:.100}, which names no task", TASK_KEY)
            child = self._index.get(name) or TaskIndex.entry_from_config(own)
            yield from self._expand(child, shared | {key: own[key] for key in own.keys() - GROUP_FIELD_NAMES})

    def load(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Build lm-eval's tasks and groups, by name. This imports the tasks' code and fetches their data."""
        random.seed(DEFAULT_RANDOM_SEED)  # as lm-eval does: some tasks shuffle their choices with these generators
        numpy.random.seed(DEFAULT_OTHER_SEED)
        loaded = self._manager.load([name])
        return loaded["tasks"], loaded["groups"]


class Subtask:
    """One task of lm-eval, taken a document at a time, where lm-eval takes each step for all documents at once."""

    def __init__(self, task: Any, num_fewshot: int | None, fewshot_seed: int, as_chat: bool) -> None:
        own = task.get_config("num_fewshot")
        task.set_config("num_fewshot", (own or 0) if num_fewshot is None or own == 0 else num_fewshot)
        task.set_fewshot_seed(fewshot_seed)
        self._task = task
        self._chat = {
            "apply_chat_template": as_chat,
            "chat_template": (lambda messages, **_: messages) if as_chat else None,  # the server applies it
        }
        self._unread = task.doc_iterator()
        self._built: list[list[Any]] = []
        self._building = threading.Lock()
        self.size = len(task.eval_docs)

    def definition(self) -> Definition:
        """What a task that is written as a Python class declares only there."""
        return {
            "output_type": self._task.OUTPUT_TYPE,
            "unsafe_code": getattr(self._task, "UNSAFE_CODE", False),
            "doc_to_image": getattr(self._task, "MULTIMODAL", False),
        }

    def instances(self, index: int) -> list[Any]:
        """A document's requests. They are built once and in order, because the few-shot sampler has state."""
        task = self._task
        with self._building:
            while len(self._built) <= index:
                number, doc = next(self._unread)
                context = task.fewshot_context(
                    doc,
                    num_fewshot=task.config.num_fewshot,
                    system_instruction=None,
                    fewshot_as_multiturn=True,
                    gen_prefix=task.doc_to_prefix(doc),
                    **self._chat,
                )
                metadata = task.config.task, number, task.config.repeats
                made = task.construct_requests(doc=doc, ctx=context, metadata=metadata, **self._chat)
                self._built.append(sorted(made, key=lambda one: one.idx) if isinstance(made, list) else [made])
        return self._built[index]

    def grade(self, index: int, responses: Sequence[Sequence[Any]]) -> tuple[dict[str, list[Any]], Values]:
        """Given each request's responses, return them as each filter leaves them, and the document's results."""
        instances = copy.deepcopy(self.instances(index))
        for instance, own in zip(instances, responses, strict=True):
            instance.resps = [one if isinstance(one, str) else tuple(one) for one in own]
        for ensemble in self._task._filters:
            ensemble.apply(instances)
        filtered = {name: [one.filtered_resps[name] for one in instances] for name in instances[0].filtered_resps}
        return filtered, {
            f"{metric},{name}": value
            for name, results in filtered.items()
            for metric, value in self._task.process_results(instances[0].doc, results).items()
        }

    def is_mean(self, key: str) -> bool:
        return self._task.aggregation().get(key.rpartition(",")[0], mean) is mean

    def means(self) -> dict[str, bool]:
        """The results that are means over documents, in the task's order, and for each whether higher is better."""
        higher = self._task.higher_is_better()
        return {
            key: higher.get(metric) is not False
            for ensemble in self._task._filters
            for metric in self._task.aggregation()
            if self.is_mean(key := f"{metric},{ensemble.name}")
        }

    def choices(self, index: int) -> list[str] | None:
        has_choices = self._task.config.doc_to_choice is not None
        return self._task.doc_to_choice(self.instances(index)[0].doc) if has_choices else None

    def target(self, index: int) -> Any:
        doc = self.instances(index)[0].doc
        # Where the choices are contexts for one ending, as in WinoGrande, `doc_to_text` gives the right one's index.
        return (
            self._task.doc_to_text(doc) if getattr(self._task, "multiple_input", 0) else self._task.doc_to_target(doc)
        )

    def aggregate(self, documents: Sequence[Values]) -> Values:
        """The task's figures, and under `sample_len` how many documents they cover."""
        columns = defaultdict(list)
        for values in documents:
            for key, value in values.items():
                columns[tuple(key.rsplit(",", 1))].append(value)
        figures, count = _compute_task_aggregations(self._task, columns, bootstrap_iters=0)
        return {**figures, "sample_len": count}


def read_generation_kwargs(given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Our `sampling` for a request, with lm-eval's defaults, and its stop sequences."""
    settings = {"temperature": 0.0} | normalize_gen_kwargs(dict(given))
    sampling = {key: settings[key] for key in SAMPLING_KEYS if key in settings}
    return sampling | {"max_completion_tokens": settings["max_gen_toks"]}, list(filter(None, settings["until"]))

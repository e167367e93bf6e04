"""The command lines of `eval` and `sft`: short flags, aliases, and the keys that are refused with advice."""

import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from evalstream.config.eval import LAUNCH_KEYS, EvalConfig, SourceConfig
from evalstream.config.sft import SftConfig
from launcher.config.arguments import Arguments, Arity, split
from launcher.config.layers import Layers

RUN_KEYS = {"output_dir", "run", "monitors", "log", *LAUNCH_KEYS}
"""Keys of an eval that concern the whole run, so that `sft` takes them at its top level too."""

_SOURCE_KEY = "|".join(SourceConfig.model_fields).replace("_", "[-_]")
_NAMED_SOURCE = re.compile(rf"^((?:eval\.)?source\.).+?(?=\.(?:no[-_])?(?:{_SOURCE_KEY})\b)")
"""A source's name in a flag. It may hold dots, and so ends only where one of a source's keys begins."""


@dataclass(frozen=True)
class Syntax:
    """What differs between the configs of `eval` and `sft`."""

    model: type[BaseModel]
    prefix: tuple[str, ...]
    """Where the eval's keys stand in the model."""
    short: Mapping[str, str]
    """The key behind each one-letter flag."""
    refused: Mapping[str, str]
    """Advice on unknown keys for which a spelling hint would mislead."""
    extra_flags: Mapping[str, Arity] = field(default_factory=dict)
    """Flags that are not config keys, besides --json and --help."""
    per_source: tuple[str, ...] = ()
    """Keys of a source that may stand at the top level."""

    def place(self, key: str) -> list[str]:
        """Split a dotted key into its path in the model."""
        parts = key.split(".")
        return [*self.prefix, *parts] if parts[0].replace("-", "_") in RUN_KEYS else parts

    def parse(self, argv: Sequence[str]) -> Arguments:
        layers = Layers(self.model)
        extra: dict[str, Arity] = {"json": "switch", "help": "switch", **self.extra_flags}

        def arity(key: str) -> Arity:
            source = ["source", "0"] if key.partition(".")[0] in self.per_source else []
            parts = [*source, *self.place(_NAMED_SOURCE.sub(r"\g<1>0", key))]
            return extra.get(key.replace("-", "_")) or layers.arity(parts)

        arguments = split(argv, arity, self.short)
        arguments.take(*extra.keys() & {"save_results", "save_every"})  # every turn is always saved
        for flag in arguments.flags:
            if flag.key.replace("-", "_") in ("resume_path", "resume_from_path"):
                flag.key = "resume"
            elif flag.key == "resume" and not (self.prefix or arguments.words) and _names_taskset(flag.value):
                arguments.words.append(str(flag.value))
                flag.value = True
        return arguments


def _names_taskset(word: str | bool) -> bool:
    """Whether the word after --resume is a taskset, as in `eval --resume gsm8k`, rather than a run folder."""
    if isinstance(word, bool) or Path(word).is_dir():
        return False
    from evalstream.adapters import RESOLVERS
    from evalstream.loading.tasksets import registered

    if word.endswith(".py") or ":" in word or word in registered():
        return True
    return "/" not in word and any(pkgutil.resolve_name(resolver)(word) for resolver in RESOLVERS)


_SHORT = {"m": "model", "o": "output_dir", "R": "resume", "h": "help"}
_ONLINE = "`interval` belongs to the online evals of `sft`; a standalone eval runs each source once"
_REFUSED = {
    "interval": _ONLINE,
    "source.interval": _ONLINE,
    "source.ratio": "`ratio` belongs to training sources; choose how many tasks with num_examples",
    "ckpt": "every turn is always saved; continue a run with --resume",
    "env_server_base_port": "env-servers take free ports; pin one with a source's serve.address",
    "rollouts_per_example": "this is group_size",
    "max_concurrent": "this is concurrency.max_inflight, or -c",
    "sampling.max_tokens": "unknown key; did you mean 'max_completion_tokens'?",
    "max_tokens": "unknown key; did you mean 'sampling.max_completion_tokens'?",
}

EVAL = Syntax(
    EvalConfig,
    prefix=(),
    short={**_SHORT, "n": "num_examples", "r": "group_size", "c": "inflight", "s": "save_results", "f": "save_every"},
    refused={
        **_REFUSED,
        "eval": "the keys of [eval] now stand at the top level, and [[eval.source]] is [[source]]",
        **dict.fromkeys(("variant", "sweep"), "only the `eval` command runs sweeps, from --sweep or [[variant]]"),
        "online": "online evals are the [eval] block of `sft`",
    },
    extra_flags={
        "inflight": "value",
        "sweep": "value",
        "save_results": "switch",
        "save_every": "value",
        "resume_path": "value",
        "resume_from_path": "value",
    },
    per_source=("env", "serve"),
)

SFT = Syntax(
    SftConfig,
    prefix=("eval",),
    short={**_SHORT, "n": "eval.num_examples", "r": "eval.group_size"},
    refused={
        **{f"eval.{key}": advice for key, advice in _REFUSED.items()},
        "source": "under `sft`, sources are [[eval.source]]",
        "eval.env": "under `sft`, each taskset has its own [[eval.source]]",
        "ckpt": "the trainer saves at every eval; for more, set trainer.args.save_steps",
    },
)

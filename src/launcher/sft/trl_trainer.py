"""The built-in trainer's process: TRL's SFTTrainer, publishing through the public callback."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from evalstream import training
from evalstream.config.sft import TrainerConfig
from evalstream.errors import ConfigError, nearest
from launcher.sft.chats import Chat, Messages, examples, read_chats


def main() -> None:
    startup_message = json.load(sys.stdin)
    config, state = TrainerConfig.model_validate(startup_message["trainer"]), Path(startup_message["state"])
    step, saved = _last_saved(state)
    if not startup_message["check"]:
        _protect_published(step, state)
    arguments = _arguments(config, state)
    if startup_message["check"] == "args":
        return
    tokenizer = _tokenizer(startup_message["model"], config)
    rows = list(_rows(config, tokenizer))
    print(f"{len(rows):,} examples, of {sum(len(row['input_ids']) for row in rows):,} tokens in all")
    if startup_message["check"] == "chats":
        return

    import datasets
    import trl

    datasets.disable_progress_bars()
    trainer = trl.SFTTrainer(
        model=startup_message["model"],
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        callbacks=[training.OnlineEvalCallback()],
    )
    if saved is not None:
        print(f"Resuming from step {step}")
    if saved is not None and step >= (config.max_steps or math.inf):
        _publish_only(trainer, step)
    else:
        trainer.train(resume_from_checkpoint=saved and str(saved))


def _arguments(config: TrainerConfig, state: Path) -> Any:
    import torch
    import trl

    fields = {field.name for field in dataclasses.fields(trl.SFTConfig) if field.init}
    for name in config.args.keys() - fields:
        raise ConfigError(f"trainer.args: TRL's SFTConfig has no field {name!r}; {nearest(name, fields)}")
    ours: dict[str, Any] = {
        "num_train_epochs": 1,
        "completion_only_loss": True,
        "max_length": None,  # TRL would cut chats at 1,024 tokens silently
        "logging_steps": 1,
        "logging_nan_inf_filter": False,  # a run that has diverged must not go on showing its old loss
        "disable_tqdm": True,
        "report_to": "none",
        "save_total_limit": 1,
    }
    if not torch.cuda.is_available():
        recompute = "activation_checkpointing" if "activation_checkpointing" in fields else "gradient_checkpointing"
        ours |= {"use_cpu": True, "bf16": False, recompute: False}
    elif not torch.cuda.is_bf16_supported():
        ours["bf16"] = False
    try:
        return trl.SFTConfig(
            **(ours | config.args),
            output_dir=str(state),
            max_steps=config.max_steps or -1,
            learning_rate=config.learning_rate,
            per_device_train_batch_size=config.batch_size,
        )
    except (ValueError, TypeError) as error:
        raise ConfigError(f"trainer.args: TRL's SFTConfig says: {error}") from None


def _tokenizer(model: str, config: TrainerConfig) -> Any:
    import transformers

    try:
        trusted = config.args.get("trust_remote_code", False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=trusted)
    except Exception as error:  # tokenizers raises nothing more specific
        raise ConfigError(f"cannot load the tokenizer of {model}: {' '.join(str(error).split())}") from None
    if not tokenizer.chat_template:
        raise ConfigError(f"{model} has no chat template; start from a model that has one")
    return tokenizer


def _rows(config: TrainerConfig, tokenizer: Any) -> Iterator[dict[str, list[int]]]:
    assert config.data is not None
    for chat in read_chats(config.data):
        try:
            yield from examples(chat.messages, partial(_ids, tokenizer, chat))
        except Exception as error:  # a template is code, and may raise anything
            raise ConfigError(f"{config.data}, line {chat.line}, in the model's chat template: {error}") from None


def _ids(tokenizer: Any, chat: Chat, messages: Messages, open_reply: bool) -> list[int]:
    text = tokenizer.apply_chat_template(messages, tools=chat.tools, add_generation_prompt=open_reply, tokenize=False)
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def _last_saved(state: Path) -> tuple[int, Path | None]:
    """The newest save that was finished. Its state file is the last thing written."""
    for step, saved in sorted(training.numbered(state, "checkpoint-").items(), reverse=True):
        try:
            json.loads((saved / "trainer_state.json").read_bytes())
        except (OSError, ValueError):
            continue
        return step, saved
    return 0, None


def _protect_published(step: int, state: Path) -> None:
    """Going on from an earlier step would delete the later checkpoints, which may be all that is left of a model."""
    queue = Path(os.environ[training.CHECKPOINTS_VAR])
    if (newest := max(training.numbered(queue, "step_"), default=0)) > step:
        raise ConfigError(
            f"training cannot go on from step {newest}, as {state} no longer holds its state. "
            f"To train again from step {step}, move the later checkpoints out of {queue}"
        )


def _publish_only(trainer: Any, step: int) -> None:
    """Asked to resume at or past its last step, the Trainer would take one more."""
    trainer.state.global_step = trainer.state.max_steps = step
    training.Publisher().on_train_begin(trainer.args, trainer.state, trainer.control)


if __name__ == "__main__":
    try:
        main()
    except ConfigError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)

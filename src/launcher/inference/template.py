"""Renders a model's chat template as transformers does, in Jinja's sandbox, since a template is untrusted code."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalstream.errors import ConfigError

# These tags only mark the assistant's tokens for a trainer. An `if` keeps their effect on white space.
_GENERATION_TAG = re.compile(r"(?<={%)([-+]?\s*)(end)?generation(?=\s*[-+]?%})")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
        names = {"raise_exception": _raise_exception, "strftime_now": time.strftime, "tools": None, **special_tokens}
        try:
            self._template = jinja.from_string(source, names)
        except TemplateError as error:
            raise ConfigError(f"its chat template is broken: {error}") from None

    def render(self, messages: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> str:
        return str(self._template.render({**options, "messages": messages, "add_generation_prompt": True}))


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)

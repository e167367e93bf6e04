"""Templates that name columns. They are filled in one pass, so a row's own text is never read as a template."""

import re
from collections.abc import Callable

from evalstream.data import Row

_NAME = r"[^\W\d][\w .-]*"
# Any other brace is text, so that \boxed{} and a sample of JSON need no escaping.
_FIELD = re.compile(rf"\{{\{{\{{({_NAME})\}}\}}\}}|\{{(\{{[^{{}}]*\}})\}}|\{{({_NAME})\}}")


def columns_of(template: str | None) -> list[str]:
    return [found[1] or found[3] for found in _FIELD.finditer(template or "") if not found[2]]


def names_column(template: str | None, column: str) -> bool:
    """Whether the template names this column, in any spelling that would find it in a row."""
    return any(column in Row("", {name: None}) for name in columns_of(template))


def fill(template: str, value_of: Callable[[str], str]) -> str:
    """Fill in a template: `{name}` is a column, `{{name}}` the text `{name}`, `{{{name}}}` the column in braces."""
    return _FIELD.sub(
        lambda found: found[2] or (f"{{{value_of(found[1])}}}" if found[1] else value_of(found[3])), template
    )

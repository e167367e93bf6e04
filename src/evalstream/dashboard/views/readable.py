"""Markdown and JSON values, laid out for reading. The page gets data, never HTML, so text cannot become markup."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt

from evalstream.system.json_values import dumps

_LONGEST_MARKDOWN = 100_000  # characters; a longer text takes seconds, and stays raw
_LONGEST_FIELD = 50_000
_MOST_FIELDS = 300

# Backslash escapes are off as well, since they would eat the \( and \{ of LaTeX.
_parser = MarkdownIt("js-default").disable(["link", "image", "autolink", "reference", "escape"])


@functools.lru_cache(maxsize=512)
def render_markdown(text: str) -> dict[str, Any] | str:
    """The text as `blocks`. Each node is a string, or an element with a `tag` and `children`."""
    if not text or len(text) > _LONGEST_MARKDOWN:
        return text
    open_elements: list[dict[str, Any]] = [{"children": []}]
    for token in (token for block in _parser.parse(text) for token in block.children or [block]):
        siblings = open_elements[-1]["children"]
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting > 0:
            siblings.append({"tag": token.tag, "children": [], "start": token.attrs.get("start")})
            open_elements.append(siblings[-1])
        elif token.nesting < 0:
            open_elements.pop()
        elif token.tag:
            tag = "pre" if token.block and token.tag == "code" else token.tag
            siblings.append({"tag": tag, "children": [token.content], "language": token.info})
        else:
            siblings.append(token.content)
    return {"blocks": open_elements[0]["children"]}


def list_fields(value: Any) -> list[tuple[str, str]]:
    """A JSON value as (path, text), with strings unescaped. Numbers are text too, as a browser rounds above 2**53."""
    fields = _fields("", value)
    listed = [
        (path, text if len(text) <= _LONGEST_FIELD else f"{text[:_LONGEST_FIELD]}… ({len(text):,} characters in all)")
        for path, text in itertools.islice(fields, _MOST_FIELDS)
    ]
    return [*listed, ("…", f"{more:,} more fields")] if (more := sum(1 for _ in fields)) else listed


def _fields(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _fields(f"{path}.{name}" if path else name, item)
    elif isinstance(value, list) and any(isinstance(item, str | list | dict) for item in value):
        for position, item in enumerate(value):
            yield from _fields(f"{path}[{position}]", item)
    else:
        yield path, value if isinstance(value, str) else dumps(value).decode()

"""Checking one config value."""

import itertools
import sys
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field, TypeAdapter, ValidationError

from evalstream import ConfigError, Operational
from evalstream.config.values import validate

HINTS = [
    *(str, int, float, bool, Path, Path | None, float | str, Literal["a", "b"] | None, Literal[1]),
    *(Operational[str | None], Operational[list[str]], str | list[str], list[float], list[Path]),
    *(Annotated[int, Field(ge=2)], Operational[Annotated[int, Field(ge=2)]], list[Annotated[int, Field(ge=2)]]),
]
VALUES = ["a", "1", 1, 1.5, True, None, [], ["a"], [1], ["a", 1], {"a": 1}]


def test_a_value_is_converted_or_refused_as_pydantic_would():
    for hint, value in itertools.product(HINTS, VALUES):
        try:
            expected = TypeAdapter(hint).validate_python(value)
        except ValidationError:
            with pytest.raises(ConfigError):
                validate(value, hint, "key")
        else:
            assert repr(validate(value, hint, "key")) == repr(expected), (hint, value)


def test_the_usual_options_need_no_pydantic(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    for value, hint in [("test", Operational[str | None]), (["a"], Operational[list[str]]), ("a", Literal["a", "b"])]:
        assert validate(value, hint, "key") == value

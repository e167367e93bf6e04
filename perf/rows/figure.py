"""One measured figure, and the target that it must reach."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Figure:
    what: str
    value: float
    must_be: Literal["at least", "at most"]
    target: float
    unit: Literal["×", "%", " MB"]
    basis: str

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.must_be == "at least" else self.value <= self.target

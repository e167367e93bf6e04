"""What the dashboard shows of `metrics.jsonl`: the trainer's loss, the concurrency cap and platform links."""

import math
import re
from pathlib import Path
from typing import Any, TypeGuard

from evalstream.store.metrics import read_metrics

_WEB_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_MOST_POINTS = 1000


class Series:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._loss: dict[float, float | None] = {}
        self._last_step = -math.inf
        self._caps: dict[str, list[tuple[float, float, str]]] = {}
        self._links: dict[str, str] = {}

    def refresh(self) -> None:
        rows, self._offset = read_metrics(self._path, self._offset)
        for row in rows:
            kind = row.get("kind")
            if kind == "train" and _is_number(step := row.get("step")) and "loss" in row:
                if step < self._last_step:  # a resumed trainer went back to its last save, and lost what came after
                    self._loss = {earlier: loss for earlier, loss in self._loss.items() if earlier < step}
                self._loss[step], self._last_step = row["loss"] if _is_number(row["loss"]) else None, step
            elif kind == "concurrency" and _is_number(row.get("cap")) and _is_number(row.get("at")):
                changes = self._caps.setdefault(str(row.get("endpoint") or ""), [])
                changes.append((row["at"], row["cap"], str(row.get("reason") or "")))
            elif kind == "link" and _WEB_URL.fullmatch(url := str(row.get("url"))):
                self._links[str(row.get("monitor") or "platform")] = url

    def links(self) -> list[dict[str, str]]:
        return [{"monitor": monitor, "url": url} for monitor, url in self._links.items()]

    def loss(self) -> list[tuple[float, float]]:
        """The loss by step. A long curve is thinned to the lowest and highest of each stretch, so that spikes stay."""
        points = sorted((step, loss) for step, loss in self._loss.items() if loss is not None)
        if len(points) <= _MOST_POINTS:
            return points
        size = math.ceil(2 * len(points) / _MOST_POINTS)
        stretches = (points[start : start + size] for start in range(0, len(points), size))
        extremes = {pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)}
        return sorted(extremes | {points[0], points[-1]})

    def nonfinite_losses(self) -> dict[str, Any]:
        """How many steps had a loss that is NaN or infinite, and an even sample of them."""
        steps = [step for step, loss in self._loss.items() if loss is None]
        return {"total": len(steps), "steps": steps[:: 1 + len(steps) // _MOST_POINTS]}

    def concurrency(self) -> list[dict[str, Any]]:
        return [
            {"endpoint": endpoint, "total": len(changes), "changes": changes[-_MOST_POINTS:]}
            for endpoint, changes in self._caps.items()
        ]


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and math.isfinite(value)

"""How many episodes an attempt keeps in flight."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from evalstream.system.processes import raise_file_limit
from launcher.attempt.prepare import Prepared
from orchestrator.models.seats import Seat
from orchestrator.scheduling.admission import Admission

if TYPE_CHECKING:
    from orchestrator.client.model import ModelClient

log = logging.getLogger("evalstream")

_EMBEDDED_INFLIGHT = 16  # one batch of the embedded server
_SPARE_FILES = 64
_FILES_PER_SOURCE = 12


def open_admission(
    prepared: Prepared, clients: Mapping[Seat, "ModelClient"], report: Callable[[str, dict[str, Any]], None]
) -> Admission:
    """Make the fixed or adaptive cap that the config asks for. `report` takes a row for the run's metrics."""
    concurrency, sources = prepared.config.concurrency, prepared.sources
    embedded = all(source.primary.is_embedded for source in sources)
    least, most = concurrency.bounds(_EMBEDDED_INFLIGHT) if embedded else concurrency.bounds()
    files = raise_file_limit()
    if (room := max(1, files - _SPARE_FILES - _FILES_PER_SOURCE * len(sources))) < most:
        log.warning("Lowering concurrency from %d to %d, as only %d files may be open (ulimit -n)", most, room, files)
        least, most = min(least, room), room
    if least == most:
        return Admission(most)
    from orchestrator.concurrency.adaptive import AdaptiveAdmission

    def report_cap(endpoint: str, cap: int, reason: str) -> None:
        log.info("Concurrency at %s: %d (%s)", endpoint, cap, reason)
        report("concurrency", {"endpoint": endpoint, "cap": cap, "reason": reason})

    admission = AdaptiveAdmission(least, most, sources, clients, report_cap)
    prepared.stack.push_async_callback(admission.close)
    return admission

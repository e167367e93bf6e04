"""How many episodes an attempt keeps in flight."""

import logging
from typing import TYPE_CHECKING

from evalstream.system.processes import raise_file_limit
from orchestrator.scheduling.admission import Admission

if TYPE_CHECKING:
    from launcher.attempt.attempt import Attempt

log = logging.getLogger("evalstream")

_EMBEDDED_INFLIGHT = 16  # one batch of the embedded server
_SPARE_FILES = 64
_FILES_PER_SOURCE = 12


def open_admission(attempt: "Attempt") -> Admission:
    concurrency = attempt.config.concurrency
    embedded = all(source.primary.is_embedded for source in attempt.sources)
    least, most = concurrency.bounds(_EMBEDDED_INFLIGHT) if embedded else concurrency.bounds()
    files = raise_file_limit()
    if (room := max(1, files - _SPARE_FILES - _FILES_PER_SOURCE * len(attempt.sources))) < most:
        log.warning("Lowering concurrency from %d to %d, as only %d files may be open (ulimit -n)", most, room, files)
        least, most = min(least, room), room
    if least == most:
        return Admission(most)
    from orchestrator.concurrency.adaptive import AdaptiveAdmission

    def report(endpoint: str, cap: int, reason: str) -> None:
        log.info("Concurrency at %s: %d (%s)", endpoint, cap, reason)
        attempt.report("concurrency", endpoint=endpoint, cap=cap, reason=reason)

    admission = AdaptiveAdmission(least, most, attempt.sources, report)
    attempt.stack.push_async_callback(admission.close)
    return admission

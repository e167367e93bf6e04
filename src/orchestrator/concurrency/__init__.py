"""Adaptive concurrency. Imported only when min_inflight is below max_inflight."""

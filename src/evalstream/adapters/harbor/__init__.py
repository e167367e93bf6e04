"""Tasks in Harbor's format, such as Terminal-Bench 2 and SWE-bench Verified."""

from evalstream.adapters.harbor.taskset import Harbor, SWEBenchVerified, TerminalBench2

__all__ = ["Harbor", "SWEBenchVerified", "TerminalBench2"]

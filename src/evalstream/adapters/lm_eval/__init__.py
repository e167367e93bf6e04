"""The tasks of EleutherAI's lm-evaluation-harness, run unchanged."""

from evalstream.adapters.lm_eval.taskset import LMEval

__all__ = ["LMEval"]

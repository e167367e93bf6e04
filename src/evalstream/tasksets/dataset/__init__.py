"""A taskset made from a table of questions and answers."""

from evalstream.tasksets.dataset.taskset import Dataset

__all__ = ["Dataset"]

"""The path by which saved notebook classes import these names. It is part of the run format."""

from evalstream.results.run import Run as Run
from evalstream.results.run import open_run as open_run

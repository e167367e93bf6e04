"""The path by which saved notebook classes import these names. It is part of the run format."""

from evalstream.results.episode_result import EpisodeResult as EpisodeResult

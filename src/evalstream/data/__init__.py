"""Rows of data for any taskset, from a file or the Hugging Face hub. Bad data raises `ConfigError`."""

from evalstream.data.downloads import download
from evalstream.data.formats import read_file
from evalstream.data.hub import read_hub
from evalstream.data.rows import Row, as_text

__all__ = ["Row", "as_text", "download", "read_file", "read_hub"]

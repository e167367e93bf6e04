"""The config models. The string under each field is its line in `--help`."""

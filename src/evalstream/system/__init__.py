"""Files, text, JSON and processes. Nothing here knows about evals."""

"""What `show`, `compare`, `rescore` and `export` do with a run that exists."""

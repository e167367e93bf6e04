"""`serve.ray`: a source's env-servers as actors on a Ray cluster."""

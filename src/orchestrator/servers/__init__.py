"""Connections to env-servers."""

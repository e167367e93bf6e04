"""The connection between an orchestrator and an env-server."""

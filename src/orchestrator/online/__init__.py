"""Online evals: the orchestrator, run once for each checkpoint that a trainer publishes."""

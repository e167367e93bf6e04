"""One episode as the orchestrator sees it: a series of model requests, then an outcome."""

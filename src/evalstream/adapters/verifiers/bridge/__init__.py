"""The modules that import verifiers."""

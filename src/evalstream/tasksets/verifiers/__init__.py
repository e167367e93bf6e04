"""Tasksets written for the verifiers library."""

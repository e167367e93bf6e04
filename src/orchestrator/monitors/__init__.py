"""Tells monitors how a run goes, without ever waiting for one."""

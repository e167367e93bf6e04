"""The dashboard's JSON answers, one to a module."""

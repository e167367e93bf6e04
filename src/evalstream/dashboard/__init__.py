"""A read-only web view of run folders. docs/dashboard.md describes it."""

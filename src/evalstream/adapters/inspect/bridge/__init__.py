"""The part of the adapter that imports Inspect. Only `internals` uses its private names."""

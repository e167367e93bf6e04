"""evalstream beside lm-eval and Inspect, and against its own targets. docs/performance.md gives the method."""

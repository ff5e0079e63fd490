"""Echoless against Quix Streams on the same job. docs/performance.md has the method."""

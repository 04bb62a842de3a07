"""Benchmarks. `python -m benchmarks.NAME` runs one; docs/performance.md has the method."""

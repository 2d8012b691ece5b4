"""The benchmark suite. `python -m bench` runs it; docs/benchmarks.md describes it."""

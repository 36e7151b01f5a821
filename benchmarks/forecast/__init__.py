"""Check the forecast against real launches: `python -m benchmarks.forecast`."""

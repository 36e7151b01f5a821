"""The regret benchmark: `python -m benchmarks.regret`."""

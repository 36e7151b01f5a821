"""Benchmarks of comparisons on logs with features, units and times."""

"""Benchmarks of stored policies."""

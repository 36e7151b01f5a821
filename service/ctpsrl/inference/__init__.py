"""Causal bounds, value intervals and comparisons, computed from counts and rows without any I/O."""

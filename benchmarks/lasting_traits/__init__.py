"""Comparisons and the test of the Markov assumption, in worlds whose traits last."""

"""Fit a policy, estimate its gain on the rows that were held out, and describe both."""

"""Simulated domains that drive the ctpsrl service over HTTP."""

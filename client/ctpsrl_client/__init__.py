"""Typed client for the ctpsrl service."""

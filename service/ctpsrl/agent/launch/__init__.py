"""Launching an agent: splitting the traffic with a baseline, and measuring the lift over it."""

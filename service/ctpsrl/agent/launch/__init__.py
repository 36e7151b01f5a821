"""Putting an agent before customers: its share of the traffic, and its gain over a baseline."""

"""Policies that choose case by case: each kind becomes an action for every sampled row."""

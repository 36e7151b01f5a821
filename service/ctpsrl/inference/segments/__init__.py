"""Divide the rows of a problem with features into segments, and bound each segment separately.

The natural bounds hold in any group of rows that was chosen without looking at their outcomes.
"""

"""An interval for the difference between two policies' mean returns, from counts.

Each end is a worst case that is linear in the lines, once a few choices are fixed. `returns.py`
finds it by backward induction, and then each line's influence on it by the chain rule.
`margin.py` turns the influences into a margin for chance, so one question pays for itself alone.
"""

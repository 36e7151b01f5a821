"""Policies that choose an action for each case from its features, at horizon 1.

`learning.learn` fits one to the rows that `holdout` leaves it. The result is a `policy.Targeting`,
which is plain data: it can be stored, evaluated on columns, and written as SQL.
"""

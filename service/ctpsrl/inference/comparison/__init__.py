"""Intervals for the difference between two policies' mean returns.

An `estimator.Estimator` computes a lower bound and each row's influence on it.
`difference.Analysis` turns those scores into an interval, which is valid for that one question.
"""

"""Whole episodes of the logs above horizon 1: a sample of them, and what can be fitted or tested.

Counts keep only single steps, which can be joined into episodes only if the observation holds all
that carries over from one step to the next. That is the Markov assumption. Nothing here makes it.
"""

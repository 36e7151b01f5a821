"""The rules by which an agent makes decisions and learns from outcomes, independent of storage.

`decision_maker` chooses the learner and draws plans from it. `decisions` and `transitions` add
decisions and outcomes to a `journal`, and `count_updates` turns those into updates for the learner.
"""

"""Groups of cases with honest bounds, for problems with features.

The natural bounds hold in any group that was chosen without looking at its lines' outcomes.
"""

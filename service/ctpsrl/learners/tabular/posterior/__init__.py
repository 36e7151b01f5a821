"""The posterior of one table, which holds either rewards or transitions.

A pair's distribution p over the table's K outcomes is a Dirichlet, truncated by the causal bounds:

    p ~ Dirichlet(w) given p >= lower,    w_y = s (alpha_y + n_y / phi)

n counts the pair's live and unconfounded outcomes. In the paper, alpha = phi = s = 1. Otherwise
`prior` supplies the prior weights alpha, the dispersion phi and the sharpness s.
"""

"""Test whether two logs contradict each other: one's lower bound exceeds the other's upper one."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from ctpsrl.inference.estimators.rows.errors import cluster_sums
from ctpsrl.inference.estimators.rows.terms import Term, unseen_harm
from ctpsrl.jit import Floats

# The probability of finding a conflict between logs that agree.
FALSE_CONFLICT_RATE = 0.005


class Conflicts:
    """Compare each log's own bounds on some terms."""

    def __init__(self) -> None:
        self._known: dict[tuple[Term, int, int, float], tuple[float, float]] = {}

    def lowest(
        self, terms: Sequence[Term], sign: int, gammas: Sequence[float], error: float
    ) -> int | None:
        """If logs conflict on the terms' sum, return the one of them with the lowest bound."""
        gaps, limits = self.gaps(terms, sign, gammas, error)
        involved = (gaps > 0).any(axis=0) | (gaps > 0).any(axis=1)
        return int(np.where(involved, limits, np.inf).argmin()) if involved.any() else None

    def gaps(
        self, terms: Sequence[Term], sign: int, gammas: Sequence[float], error: float
    ) -> tuple[Floats, Floats]:
        """Return by how much each log's lower limit exceeds each one's upper, and those lower."""
        low, high = (
            np.sum([self._alone(term, side * term.sign, gammas) for term in terms], axis=0)
            for side in (sign, -sign)
        )
        critical = -ndtri(error / max(len(low) * (len(low) - 1), 1))
        cases = terms[0].cases
        rounding = 1e-9 * cases.weights.sum() * max(abs(cases.reward.low), abs(cases.reward.high))
        gaps = low[:, :1] + high[:, 0] - critical * np.sqrt(low[:, 1:] + high[:, 1]) - rounding
        return gaps, low[:, 0] - 2 * np.sqrt(low[:, 1])

    def _alone(self, term: Term, sign: int, gammas: Sequence[float]) -> Floats:
        """Return the total and the variance of each log's own bound on the common cases."""
        found, fit = [], term.cases.fit
        weights = term.cases.weights * term.common
        for source in term.sources:
            gamma = gammas[source.dataset]
            if (key := (term, source.dataset, sign, gamma)) not in self._known:
                evidence, noise = source.evidence(sign, gamma), np.zeros(len(fit.spreads))
                own = evidence.scores - evidence.predicted + evidence.jackknife
                noise[term.cases.rows] = weights * own
                sums, harm = cluster_sums(fit, noise), unseen_harm(source, evidence, weights)
                self._known[key] = float(weights @ evidence.scores), float(sums @ sums + harm**2)
            found.append(self._known[key])
        return np.array(found)

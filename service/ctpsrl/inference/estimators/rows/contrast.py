"""Bound one difference between two policies, by weighting the logs and adding up the terms."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.comparison.estimator import LowerBound
from ctpsrl.inference.comparison.policies import FixedPolicy, Placed, Policy
from ctpsrl.inference.comparison.sampling_error import Scores
from ctpsrl.inference.estimators.rows import errors
from ctpsrl.inference.estimators.rows.conflicts import FALSE_CONFLICT_RATE, Conflicts
from ctpsrl.inference.estimators.rows.intersection import weigh_logs
from ctpsrl.inference.estimators.rows.sources import Evidence, covered
from ctpsrl.inference.estimators.rows.terms import Term, terms_of, unseen_harm
from ctpsrl.jit import Flags, Floats

_SHARED_ACTIONS = 3


class Contrast:
    """One question, with all that does not depend on gamma.

    `weights` has the weight of each row of the sample, and is 0 for those that are left out.
    `asked` has those weights before any restriction to the cases with overlap.
    """

    def __init__(
        self,
        placed: Placed,
        shape: Shape,
        policies: tuple[Policy | None, Policy | None],
        weights: Floats,
        action: int | None,
    ) -> None:
        self.fit, self._placed, self._reward, self._action = (
            placed.fit,
            placed,
            shape.reward,
            action,
        )
        self.terms = list(terms_of(placed, shape, policies, weights, action))
        self.weights = weights * (action is None or self.fit.sample.rows.actions == action)
        self.asked = self.weights
        self._inside: Flags | None = None
        self._is_difference, self.conflicts = None not in policies, Conflicts()

    @cached_property
    def has_overlap(self) -> Flags:
        """Whether some log has tried each action that the policies take, for each row."""
        found = np.ones(len(self.weights), bool)
        for term in self.terms:
            found[term.cases.rows] &= covered(term.sources)
        return found

    def restrict(self, inside: Flags) -> None:
        """Ask only about some cases, without judging their overlap again."""
        self._inside, self.weights = inside, self.weights * inside

    def weights_of(self, term: Term) -> Floats:
        weights = term.cases.weights
        return weights if self._inside is None else weights * self._inside[term.cases.rows]

    @cached_property
    def joint_precision(self) -> Floats:
        """The precision of the whole difference within each log, with shape (logs, rows)."""
        variance = np.zeros((len(self.fit.memberships), len(self.weights)))
        for term in (each for each in self.terms if each.action is not None):
            with np.errstate(divide="ignore"):
                each = 1 / np.array([source.precision for source in term.sources])
            variance[:, term.cases.rows] += term.cases.weights**2 * each
        return 1 / (variance + 1e-100)

    def lower_bounds(self, sign: int, gammas: Sequence[float], critical: float) -> list[LowerBound]:
        """Bound the difference times `sign`, with the best one or two weightings of the logs."""
        evidence = [
            [each.evidence(sign * term.sign, gammas[each.dataset]) for each in term.sources]
            for term in self.terms
        ]
        each = zip(self.terms, evidence, strict=True)
        weighed = [self._weigh(term, own, gammas, critical) for term, own in each]
        weightings = [[safe for safe, _ in weighed]]
        if lowest := self._in_conflict(sign, gammas):
            for k, source in lowest.items():
                weightings[0][k] = np.zeros_like(weightings[0][k])
                weightings[0][k][source] = 1
        elif any(best is not None for _, best in weighed):
            weightings.append([safe if best is None else best for safe, best in weighed])
        bounds = (self._bound(sign, evidence, each, critical) for each in weightings)
        return [bound._replace(has_conflict=bool(lowest)) for bound in bounds]

    def case_scores(self, sign: int, gammas: Sequence[float], critical: float) -> Floats:
        """Return a score for each row, whose mean given the features is the bound for that case."""
        scores = np.zeros(len(self.weights))
        for term in self.terms:
            signed, rows = sign * term.sign, term.cases.rows
            evidence = [each.evidence(signed, gammas[each.dataset]) for each in term.sources]
            shares = self._weigh(term, evidence, gammas, critical)[0]
            own = (shares * [each.scores for each in evidence]).sum(axis=0)
            scores[rows] += (own + term.net_shifts(signed)) * term.cases.weights / self.asked[rows]
        return scores

    def _weigh(
        self, term: Term, evidence: Sequence[Evidence], gammas: Sequence[float], critical: float
    ) -> tuple[Floats, Floats | None]:
        rows, sources = term.cases.rows, term.sources
        if len(sources) == 1:
            return np.ones((1, len(rows))), None
        if self._action is not None:
            # Each log took the action in cases of its own, so it speaks only for those.
            owners = self.fit.sample.datasets[rows]
            return np.array([owners == source.dataset for source in sources], np.float64), None
        is_unbiased = np.array([[gammas[s.dataset] == 1 and not s.unknown] for s in sources])
        own = is_unbiased * np.array([source.precision for source in sources])
        # Experiments may differ in their base rate. That cancels if both sides weight them alike.
        joint = is_unbiased * self.joint_precision[:, rows]
        rivals = (own == 0) & ~np.array([source.outside for source in sources])
        pool = np.where(joint.any(axis=0), joint, own)
        return weigh_logs(evidence, pool, rivals, term.cases.weights, critical)

    def _in_conflict(self, sign: int, gammas: Sequence[float]) -> dict[int, int]:
        """Map each term on which the logs contradict each other to the one with the lowest bound.

        Unbiased logs are compared on the whole difference, and any others action by action. If the
        two sides come from different experiments, those must agree on the actions that they share.
        """
        numbers = [k for k, term in enumerate(self.terms) if term.action is not None]
        if not numbers or self._action is not None or len(self.fit.memberships) == 1:
            return {}
        sources = [source for k in numbers for source in self.terms[k].sources]
        is_unbiased = all(gammas[each.dataset] == 1 and not each.unknown for each in sources)
        if is_unbiased and not self._is_difference:
            return {}
        is_within = bool(self.joint_precision[:, self.weights > 0].any(axis=0).all())
        is_pooled = is_unbiased and is_within and len(numbers) == len(self.terms)
        if is_unbiased and not is_within and self._shared_actions_conflict(gammas):
            terms = [self.terms[k] for k in numbers]
            limits = self.conflicts.gaps(terms, sign, gammas, FALSE_CONFLICT_RATE)[1]
            return dict.fromkeys(numbers, int(limits.argmin()))
        groups, lowest = [numbers] if is_pooled else [[k] for k in numbers], dict[int, int]()
        for group in groups:
            terms, error = [self.terms[k] for k in group], FALSE_CONFLICT_RATE / len(groups)
            if (source := self.conflicts.lowest(terms, sign, gammas, error)) is not None:
                lowest |= dict.fromkeys(group, source)
        return lowest

    @cached_property
    def _shared_terms(self) -> list[Term]:
        """The terms of the most common actions that several logs tried, and no policy takes."""
        shape, own = self.terms[0].cases.shape, {term.action for term in self.terms}
        logs = Counter(action for _, action in self.fit.arms if action not in own)
        rows = np.bincount(self.fit.sample.rows.actions)
        shared = sorted((a for a in logs if logs[a] > 1), key=lambda action: -rows[action])
        pairs = ((FixedPolicy.of_actions(shape, each), None) for each in shared[:_SHARED_ACTIONS])
        return [
            t for pair in pairs for t in terms_of(self._placed, shape, pair, self.weights, None)
        ]

    def _shared_actions_conflict(self, gammas: Sequence[float]) -> bool:
        error = FALSE_CONFLICT_RATE / max(len(self._shared_terms), 1)
        found = (self.conflicts.lowest([term], 1, gammas, error) for term in self._shared_terms)
        return any(each is not None for each in found)

    def _bound(
        self,
        sign: int,
        evidence: Sequence[Sequence[Evidence]],
        weighting: Sequence[Floats],
        critical: float,
    ) -> LowerBound:
        total, size = self.weights.sum(), len(self.weights)
        (scores, jackknife, spread), direct = np.zeros((3, size)), np.zeros((2, size))
        is_unknown, harms = np.isnan(self.fit.sample.rows.rewards), []
        for term, own, shares in zip(self.terms, evidence, weighting, strict=True):
            rows, harm = slice(None) if len(term.cases.rows) == size else term.cases.rows, 0.0
            for source, each, share in zip(term.sources, own, shares, strict=True):
                weights = self.weights_of(term) * share / total
                scores[rows] += weights * each.scores
                jackknife[rows] += weights * each.jackknife
                spread[term.cases.rows[source.taken]] += weights[source.taken] * source.row_weights
                if is_unknown.any():
                    direct[int(sign * term.sign > 0), rows] += weights * source.direct
                harm = min(harm, unseen_harm(source, each, weights))
            if term.cases.shape.costs:
                weights = self.weights_of(term) / total
                scores[rows] += weights * term.net_shifts(sign * term.sign)
                harm += term.unseen_cost(sign * term.sign, weights)
            harms.append(harm)
        if is_unknown.any():
            # An unknown reward that is both added and subtracted cannot be the worst for both.
            scores += is_unknown * direct.min(axis=0) * (self._reward.high - self._reward.low)
        value = float(scores.sum())
        scores += jackknife - value * self.weights / total
        factor = errors.few_clusters_factor(self.fit, spread, critical)
        change, parts = self._errors(scores, factor, harms)
        return LowerBound(value + change, [parts])

    def _errors(self, scores: Floats, factor: float, harms: list[float]) -> tuple[float, Scores]:
        """Return what the rows outside the sample add to the estimate, and all the scores."""
        fit, by_row = self.fit, float(scores @ scores)
        if fit.unsampled and self._placed.is_whole:
            change, sums, rest = errors.with_all_rows(fit, fit.unsampled, scores)
            others, least = [rest], 0.0
        else:
            change, sums, others, least = 0.0, errors.cluster_sums(fit, scores), [], 1.0
        parts = Scores.join([errors.grouped(sums * factor), *others])
        # Clusters make a row that no log has shown weigh more, and the unsampled rows less.
        effect = (parts.standard_error / factor) ** 2 / by_row if by_row else fit.cluster_size
        harm = np.array([*harms, 0.0]) * np.clip(effect, least, fit.cluster_size)
        harm = np.minimum(harm, -1e-6 * parts.standard_error)
        return change, Scores.join([parts, Scores(0 * harm, 0 * harm, 0 * harm, harm)])

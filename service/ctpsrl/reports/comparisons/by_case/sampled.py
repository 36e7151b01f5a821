"""The sampled rows that such a policy is applied to, and the checks that all kinds share."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.comparison.policies import AS_LOGGED, CasePolicy
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.targeting.cases import Cases
from ctpsrl.inference.targeting.holdout import Holdout
from ctpsrl.jit import Flags, Integers
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.records import Cause
from ctpsrl.reports.comparisons.requests import parse_dataset
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl_client.messages import Message, Operation, Option, join


def require_single_decisions(name: str, problem: ProblemSpec) -> None:
    if problem.horizon > 1:
        detail = Message(
            "Rules, columns, stored policies, agents and functions can be compared only at horizon "
            "1, and this problem's horizon is {horizon}. Compare an action, an action for each "
            "observation or segment, shares of actions, or a dataset's own policy. To learn a "
            "policy for episodes and measure its lift, create an agent {how}.",
            horizon=problem.horizon,
            how=Operation("create_agent", problem=name, agent="live"),
        )
        raise Invalid("needs_horizon_1", detail)


@dataclass(frozen=True, eq=False)
class SampledRows:
    """The sample of a comparison's logs, which all its fits share."""

    data: ComparisonData

    def __post_init__(self) -> None:
        if not self.data.fits:
            cause = "A saved agent has only their counts" if self.data.logged else "There are none"
            raise Invalid("needs_rows", f"This kind of policy needs the logs' rows. {cause}.")

    @property
    def fit(self) -> Fit:
        return self.data.fits[0]

    @property
    def rows(self) -> RowBatch:
        return self.fit.sample.rows

    @cached_property
    def cases(self) -> Cases:
        return Cases.of_rows(self.data.problem, self.rows)

    @cached_property
    def names(self) -> list[str]:
        """The names of the datasets, in the order of the sample's indices."""
        return [each.name for each in self.data.datasets]

    @property
    def is_whole(self) -> bool:
        """Whether the sample has every logged row."""
        return len(self.rows) >= sum(each.size for each in self.data.datasets)

    def share(self, rows: Flags) -> float:
        """Return the share of the logged rows that these sampled ones stand for."""
        return float(np.average(rows, weights=self.fit.weights))

    def unseen(self, holdout: Holdout) -> Flags:
        metric = self.data.metric
        if metric and (totals := sorted(metric.totals.intersection(holdout.datasets))):
            detail = Message(
                "The rows of {dataset!r} are totals, so the metric cannot be told for the held-out "
                "decisions alone. Use {option} to name other datasets.",
                dataset=totals[0],
                option=Option("dataset"),
            )
            raise Invalid("no_held_out_rows", detail)
        return holdout.unseen(self.data.problem, self.fit, self.names)

    def policy(self, actions: Integers, today: str) -> CasePolicy:
        """Return the policy that follows the dataset `today` wherever it has no action."""
        if not (actions == AS_LOGGED).any():
            return CasePolicy(actions)
        return CasePolicy(actions, parse_dataset(self.data.by_label, today).dataset)

    def require_known_beforehand(self, features: Collection[str], who: str) -> None:
        """Refuse a policy that uses a feature which may depend on the logged action."""
        problem = self.data.problem
        for suspect in self.data.suspects:
            if (name := problem.features[suspect.feature].name) in features:
                cause = f"{who} uses {name!r}, which a policy may not know in time to decide."
                raise Invalid("feature_not_in_use", join(" ", [cause, suspect.text]))
        if removed := [name for name in problem.removed_features if name in features]:
            detail = Message(
                "{who} uses {names}, which the problem lists under {option}.",
                who=who,
                names=listed(removed),
                option=Option("removed_features"),
            )
            raise Invalid("feature_not_in_use", detail)

    def absent(self, features: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
        """Yield each dataset that has rows which were uploaded without some of the features."""
        declared, wanted = self.data.problem.feature_names, set(features)
        for dataset, indices in zip(self.names, self.fit.sample.absent, strict=True):
            if names := [declared[k] for k in sorted(indices) if declared[k] in wanted]:
                yield dataset, names

    def require_recorded(
        self, features: Iterable[str], who: str, exempt: Sequence[str] = ()
    ) -> None:
        """Refuse logs that lack a feature, since the policy's actions there are unknown."""
        for dataset, names in self.absent(features):
            if dataset not in exempt:
                detail = Message(
                    "{who} uses {names}, but rows of {dataset!r} were uploaded without that. "
                    "Upload them again with it, or use {option} to leave that dataset out.",
                    who=who,
                    names=listed(names),
                    dataset=dataset,
                    option=Option("dataset"),
                )
                raise Invalid("absent_feature", detail)

    def about_absent(self, features: Iterable[str], phrase: str) -> list[Cause]:
        """Say where a policy, which may or may not use these features, had to do without them."""
        return [
            Cause(
                "absent_features",
                f"Rows of {dataset!r} were uploaded without {listed(names)}, so the answer is "
                f"about what {phrase} does when that is missing.",
            )
            for dataset, names in self.absent(features)
        ]

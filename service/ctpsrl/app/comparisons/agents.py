"""An agent's best action as a policy, to be judged only on rows that it has not learned from."""

import numpy as np

from ctpsrl.app.agents.best_actions import best_actions
from ctpsrl.app.agents.model_fits import catch_up, datasets_of
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.context import Context
from ctpsrl.inference.comparison.policies import CasePolicy
from ctpsrl.inference.nuisance.remainder import LeftOut
from ctpsrl.inference.targeting.holdout import Holdout
from ctpsrl.jit import Integers
from ctpsrl.reports.comparisons.by_case.sampled import SampledRows
from ctpsrl.reports.comparisons.records import Assumption, Cause
from ctpsrl.reports.comparisons.requests import NamedPolicy
from ctpsrl.reports.comparisons.statements import listed


def agent_policy(
    context: Context, state: ProblemState, rows: SampledRows, name: str, key: object
) -> NamedPolicy:
    """Apply an agent, or a copy that has not seen the held-out rows of the datasets it learns from.

    `key` identifies the sample.
    """
    problem, spec, sample = state.name, state.problem, rows.fit.sample
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
    learned = [each.name for each in datasets_of(state, row) if each.name in rows.names]
    holdout = Holdout.of(rows.fit, learned)
    # An export of the agent's own decisions has taught it through their live outcomes.
    marks = ((state.datasets[each][0].learned_by or "").split() for each in rows.names)
    unseen = rows.unseen(holdout) & np.array([row.mark not in m for m in marks])[sample.datasets]

    def choose() -> Integers:
        if not learned:
            # Until its next fit, a model may still hold a dataset that it no longer learns from.
            catch_up(context, problem, name)
        left_out = {
            each: LeftOut.of(spec, sample, unseen & (sample.datasets == k), holdout.by_cluster)
            for k, each in enumerate(rows.names)
            if each in learned
        }
        return best_actions(context, problem, name, rows.rows, left_out)

    version = row.id, row.revision, row.decisions, row.model.version, repr(row.settings)
    actions = context.fits.get_or_make(("agent", key, *version), choose)
    phrase = f"the agent {name!r}"
    causes = rows.about_absent(state.problem.feature_names, phrase)
    if learned:
        text = (
            f"The agent {name!r} has learned from {listed(learned)}, which would flatter it. The "
            f"figures are for a copy of it that was trained without {holdout.share:.0%} of the "
            "sampled rows."
        )
        causes.append(Cause("agent_retrained", text))
    text = (
        f"The agent {name!r} takes its best action and does not explore. The rows that judge it "
        "have not also reached it as live outcomes, or in another dataset."
    )
    assumptions = [Assumption("best_action", text)]
    policy = CasePolicy(actions)
    return NamedPolicy({"agent": name}, phrase, policy, phrase, unseen, assumptions, causes)

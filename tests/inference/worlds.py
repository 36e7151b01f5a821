"""Small confounded worlds, whose logs are exact expectations and whose truth is known."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import END, UNKNOWN, Table, cells, total


@dataclass(frozen=True)
class World:
    """`tables` and `policies` are indexed by (cause, observation, action)."""

    shape: Shape
    causes: np.ndarray
    tables: dict
    policies: list

    def truth(self, table):
        """(rows, outcomes) under do(action)."""
        marginal = np.einsum("u,uoay->oay", self.causes, self.tables[table])
        return marginal.reshape(self.shape.pairs, -1)

    def mean_rewards(self):
        return self.truth(Table.REWARDS) @ self.shape.reward.values

    def taken(self, policy):
        """(rows,) the marginal behaviour policy."""
        return np.einsum("u,uoa->oa", self.causes, policy).ravel()

    def log(self, policy, hides=0.0):
        """A share `hides` of the lines that met the first outcome does not record it."""
        parts = []
        for table, chances in self.tables.items():
            joint = 1000 * np.einsum("u,uoa,uoay->oay", self.causes, policy, chances)
            o, a, y = np.indices(joint.shape).reshape(3, -1)
            weight, hidden = joint.ravel(), joint.ravel() * hides * (y == 0)
            if table == Table.TRANSITIONS:
                y = np.where(y == self.shape.observations, END, y)
            parts += [cells(table, o, a, y, weight - hidden), cells(table, o, a, UNKNOWN, hidden)]
        return total(parts)

    def datasets(self, hides=0.0):
        return [Dataset(str(j), self.log(each, hides)) for j, each in enumerate(self.policies)]

    def values(self, policy=None):
        """(horizon, observations, actions) Q, acting best or by `policy` afterwards."""
        shape, later, steps = self.shape, np.zeros(self.shape.observations), []
        for _ in range(shape.horizon):
            q = self.mean_rewards()
            if steps:
                q = q + self.truth(Table.TRANSITIONS) @ np.append(later, 0)
            steps.append(q := q.reshape(-1, shape.actions))
            later = q.max(axis=1) if policy is None else q[np.arange(len(q)), policy]
        return np.array(steps[::-1])


@st.composite
def worlds(draw, datasets=st.integers(1, 3), reward_values=st.integers(2, 4)):  # noqa: B008
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    causes, observations = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    actions, horizon = draw(st.integers(2, 4)), draw(st.integers(1, 4))
    values = np.sort(generator.normal(0, 5, draw(reward_values)))
    # Small weights give nearly deterministic rows, in which the bounds touch the truth.
    evenness = draw(st.sampled_from([0.05, 0.5, 5]))

    def rows(outcomes, *size):
        return generator.dirichlet(np.full(outcomes, evenness), (causes, observations, *size))

    tables = {Table.REWARDS: rows(len(values), actions)}
    if horizon > 1:
        tables[Table.TRANSITIONS] = rows(observations + 1, actions)
    shape = Shape(observations, actions, horizon, Reward(tuple(values)))
    policies = [rows(actions) for _ in range(draw(datasets))]
    return World(shape, generator.dirichlet(np.ones(causes)), tables, policies)

"""The library's agent as a player. Cases with no columns get the learner for labels."""

import numpy as np
import pyarrow as pa

import ctpsrl
from ctpsrl.learners.linear.cases import Contexts, TrainingRows


def _columns(cases: Contexts) -> dict[str, np.ndarray]:
    numbers = {f"n{j}": column for j, column in enumerate(cases.numbers.T)}
    return numbers | {f"c{j}": column for j, column in enumerate(cases.categories.T)}


class Ours:
    """`cases` only show how many features there are."""

    def __init__(
        self,
        actions: int,
        cases: Contexts,
        log: TrainingRows | None,
        seed: int,
        is_range: bool = False,
    ) -> None:
        problem = ctpsrl.Problem(
            actions=actions,
            reward={"min": 0, "max": 1} if is_range else {"values": [0, 1]},
            features={name: "number" if name[0] == "n" else "category" for name in _columns(cases)},
        )
        if log is not None:
            table = {"action": log.actions, "reward": log.rewards, **_columns(log.contexts)}
            problem.upload(pa.table(table), dataset="log")
        self._agent, self._episodes = problem.agent(seed=seed), range(0)

    def choose(self, cases: Contexts) -> np.ndarray:
        self._episodes = range(self._episodes.stop, self._episodes.stop + len(cases))
        table = pa.table({"episode": np.array(self._episodes), **_columns(cases)})
        return np.array([each["action_index"] for each in self._agent.decide_batch(table)])

    def learn(self, lines: TrainingRows) -> None:
        """A reward of NaN is not reported."""
        outcomes = zip(self._episodes, lines.rewards.tolist(), strict=True)
        self._agent.record({"episode": e, "reward": r} for e, r in outcomes if not np.isnan(r))

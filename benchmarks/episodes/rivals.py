"""Fitted Q iteration on the log, with epsilon-greedy updates online.

Q is a model of boosted trees over the features, the step, the last action and the action (Ernst,
Geurts and Wehenkel, 2005). Its targets are Peng's Q(lambda) returns, which carry a reward back
through a long episode in far fewer sweeps than one-step targets do.
"""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from ctpsrl_sim.problems import random_stream

# These settings had the least regret of the five that were tried on the tuned worlds. Pooling the
# log with the live transitions in one model was among them, and had a third more regret.
# Epsilon is `_EXPLORATION / sqrt(400 + live transitions)`, which starts at 0.2.
_EXPLORATION, _TRACE_DECAY, _L2_PENALTY = 4.0, 0.3, 100.0
_LOG_SWEEPS, _LIVE_SWEEPS = 4, 2
_FIRST_REFIT, _REFIT_GROWTH = 40, 1.5


class Transitions(NamedTuple):
    """Whole episodes, in order of episode and step. `inputs` do not include the action."""

    inputs: np.ndarray
    allowed: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    steps: np.ndarray


class FittedQ:
    """A player that fits Q to the log, and then adds trees that correct it from live episodes."""

    def __init__(self, domain, log, seed):
        self._domain, self._seed = domain, seed
        self._random, self._codes = random_stream(seed, "fitted Q"), {}
        self._history, self._outcomes, self._next_refit = [], 0, _FIRST_REFIT
        self._log_model = self._live_model = self._last_action = self._decided = None
        if log is not None:
            self._log_model = self._iterate(self._read(log), None, None, _LOG_SWEEPS)

    def _inputs(self, state, steps, last_actions):
        columns = [
            [self._codes.setdefault(each, len(self._codes)) for each in state[name].tolist()]
            if kind == "category"
            else state[name]
            for name, kind in self._domain.features.items()
        ]
        return np.column_stack([*columns, steps, last_actions]).astype(float)

    def _allowed(self, state, count):
        allowed = self._domain.allowed(state)
        return np.ones((count, len(self._domain.actions)), bool) if allowed is None else allowed

    def _read(self, log):
        columns = {name: log[name].to_numpy() for name in log.column_names}
        steps = columns["step"]
        actions = np.array([self._domain.actions.index(each) for each in columns["action"]])
        inputs = self._inputs(columns, steps, np.where(steps > 0, np.roll(actions, 1), -1))
        rewards = self._domain.sign * columns["reward"]
        return Transitions(inputs, self._allowed(columns, len(steps)), actions, rewards, steps)

    def _with_actions(self, inputs, actions):
        return np.c_[inputs, np.eye(len(self._domain.actions))[actions]]

    def _values(self, model, inputs):
        """Return a model's value of every action. No model gives zeros."""
        count, actions = len(inputs), len(self._domain.actions)
        if model is None:
            return np.zeros((count, actions))
        pairs = self._with_actions(inputs.repeat(actions, axis=0), np.tile(range(actions), count))
        return model.predict(pairs).reshape(count, actions)

    def _targets(self, data, values):
        """Return the Q(lambda) returns, or the observed returns if there are no values yet."""
        decay = 1 if values is None else _TRACE_DECAY
        targets = data.rewards.copy()
        best = targets if values is None else np.where(data.allowed, values, -np.inf).max(axis=1)
        for step in range(data.steps.max(), 0, -1):
            rows = np.flatnonzero(data.steps == step)
            targets[rows - 1] += decay * targets[rows] + (1 - decay) * best[rows]
        return targets

    def _iterate(self, data, base, model, sweeps):
        """Improve `model`, whose values are added to those of the fixed model `base`."""
        offsets, taken = self._values(base, data.inputs), (np.arange(len(data.steps)), data.actions)
        for _ in range(sweeps):
            is_first = base is None and model is None
            values = None if is_first else offsets + self._values(model, data.inputs)
            model = HistGradientBoostingRegressor(
                max_iter=25,
                learning_rate=0.25,
                max_leaf_nodes=int(np.clip(len(offsets) // 300, 6, 31)),
                min_samples_leaf=10,
                l2_regularization=_L2_PENALTY,
                max_bins=63,
                early_stopping=False,
                random_state=self._seed,
            ).fit(
                self._with_actions(data.inputs, data.actions),
                self._targets(data, values) - offsets[taken],
            )
        return model

    def prepare(self):
        if self._outcomes < self._next_refit:
            return
        ids, *columns = (np.concatenate(each) for each in zip(*self._history, strict=True))
        order = np.argsort(ids, kind="stable")
        live = Transitions(*(column[order] for column in columns))
        self._live_model = self._iterate(live, self._log_model, self._live_model, _LIVE_SWEEPS)
        self._next_refit = self._outcomes * _REFIT_GROWTH

    def choose(self, wave):
        count = len(wave.ids)
        if wave.step == 0:
            self._last_action = np.full(count, -1)
        inputs = self._inputs(wave.state, np.full(count, wave.step), self._last_action[wave.rows])
        values = self._values(self._log_model, inputs) + self._values(self._live_model, inputs)
        epsilon = _EXPLORATION / np.sqrt(self._outcomes + 400)
        values[self._random.random(count) < epsilon] = 0
        # Ties, which include every action of an exploring step, are broken at random.
        values += 1e-9 * self._random.random(values.shape)
        allowed = self._allowed(wave.state, count)
        actions = self._last_action[wave.rows] = np.where(allowed, values, -np.inf).argmax(axis=1)
        self._decided = inputs, allowed, actions
        return actions

    def learn(self, ids, step, move):
        rewards = self._domain.sign * move.rewards
        self._history.append((ids, *self._decided, rewards, np.full(len(ids), step)))
        self._outcomes += len(ids)

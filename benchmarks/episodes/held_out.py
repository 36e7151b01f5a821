"""The worlds on which nothing was tuned. If one prompts a change, move it and write another."""

from functools import cache
from typing import ClassVar

import numpy as np
from gymnasium.envs.classic_control.mountain_car import MountainCarEnv
from scipy.ndimage import map_coordinates

from ctpsrl_sim.episodic import EpisodicDomain
from ctpsrl_sim.episodic.domain import SOUND, Move

_FRAMES, _GUST = 6, 0.004
_LOWEST, _HIGHEST, _GRID = np.array([-1.2, -0.07]), np.array([0.6, 0.07]), np.array([91, 57])
_GUST_POINTS = _GUST * np.array([-0.75, -0.25, 0.25, 0.75])


def _drive(cars, pushes):
    """Hold each car's push for several frames. Return where it gets to, and whether it arrived."""
    env, cars, arrived = MountainCarEnv(), cars.copy(), np.zeros(len(cars), bool)
    for row, push in enumerate(pushes.tolist()):
        env.state = cars[row]
        arrived[row] = any(env.step(push)[2] for _ in range(_FRAMES))
        cars[row] = env.state
    return cars, arrived


def _interpolate(table, cars):
    cells = (cars - _LOWEST) / (_HIGHEST - _LOWEST) * (_GRID - 1)
    return map_coordinates(table.reshape(_GRID), cells.T, order=1, mode="nearest")


def _expected_steps(tables, cars, gusts):
    """Return the steps to the goal after each action, averaged over some gusts."""
    pushed = [cars + np.outer(gust, [0, 1]) for gust in gusts]
    return np.array([np.mean([_interpolate(t, each) for each in pushed], axis=0) for t in tables]).T


@cache
def _steps_to_goal():
    """Return, for each action, a grid of the steps that remain once the gust has blown."""
    axes = map(np.linspace, _LOWEST, _HIGHEST, _GRID)
    cars = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    moves = [_drive(cars, np.full(len(cars), push)) for push in range(3)]
    best = np.zeros(len(cars))
    for _ in range(40):
        tables = [1 + ~arrived * _interpolate(best, after) for after, arrived in moves]
        best = _expected_steps(tables, cars, _GUST_POINTS).min(axis=1)
    return tables


class MountainCar(EpisodicDomain):
    """Gymnasium's MountainCar, with each push held for six frames and a hidden gust before it.

    Each step costs 1 until the car arrives. The best known policy comes from value iteration on a
    grid. In the stale log, the three pedals had one another's effects.
    """

    name = "mountaincar"
    actions = ("left", "coast", "right")
    features: ClassVar = {"position": "number", "velocity": "number"}
    horizon = 50
    objective: ClassVar = {"reward": {"values": [-1, 0]}}
    episodes, logged_episodes, noise_size = 300, 400, 1
    lapse_rates: ClassVar = {"sound": 0.5, "misleading": 0.3}

    def start(self, noise):
        return {"position": -0.6 + 0.2 * noise[:, 0], "velocity": np.zeros(len(noise))}

    def _cars(self, state):
        return np.c_[state["position"], state["velocity"]]

    def _gusts(self, noise):
        return _GUST * (2 * noise[:, 0] - 1)

    def move(self, state, step, actions, noise):
        blown = self._cars(state) + np.outer(self._gusts(noise), [0, 1])
        cars, arrived = _drive(blown, (actions + self.outdated) % 3)
        following = {"position": cars[:, 0], "velocity": cars[:, 1]}
        return Move(following, -np.ones(len(actions)), arrived)

    def habit(self, log, state, step, noise):
        gusts = self._gusts(noise)
        if log == SOUND:
            pushes = _expected_steps(_steps_to_goal(), self._cars(state), [gusts]).argmin(axis=1)
            return (pushes - self.outdated) % 3
        # This driver coasts when the wind is behind the car, so coasting seems to gain speed.
        forwards = np.where(state["velocity"] > 0, 2, 0)
        return np.where(gusts * state["velocity"] > 0, 1, forwards)

    def best_actions(self, state, step):
        return _expected_steps(_steps_to_goal(), self._cars(state), _GUST_POINTS).argmin(axis=1)


RUN, SLOW, SERVICE, REBUILD = range(4)
_MODELS = np.array(["press", "lathe", "pump"])
_WORST_WEAR, _CREW_FREE, _RATTLES = 7, 0.6, 0.3


class Maintenance(EpisodicDomain):
    """Keep a machine's costs low for ten months. A repair is allowed only if the crew is free.

    In some months the machine rattles, which the operators could hear. It then wears faster and
    breaks down more often. That is drawn afresh, so Q* follows by backward induction.
    """

    name = "maintenance"
    actions = ("run", "slow", "service", "rebuild")
    features: ClassVar = {
        "wear": "number",
        "crew_free": "number",
        "load": "number",
        "output_value": "number",
        "model": "category",
        "humidity": "number",
        "floor": "category",
    }
    horizon = 10
    objective: ClassVar = {"reward": {"min": 0, "max": 400}, "goal": "min"}
    episodes, logged_episodes, noise_size = 1_500, 3_000, 7
    lapse_rates: ClassVar = {"sound": 0.35, "misleading": 0.2}

    def start(self, noise):
        return {
            "wear": (6 * noise[:, 0]).astype(int),
            "crew_free": (noise[:, 1] < _CREW_FREE).astype(int),
            "load": (0.3 + 0.7 * noise[:, 2]).round(2),
            "output_value": (60 + 240 * noise[:, 3] ** 2).round(),
            "model": _MODELS[(3 * noise[:, 4]).astype(int)],
            "humidity": (30 + 50 * noise[:, 5]).round(),
            "floor": np.where(noise[:, 6] < 0.5, "ground", "upper"),
        }

    def allowed(self, state):
        return (np.arange(len(self.actions)) < SERVICE) | (state["crew_free"][:, None] > 0)

    def _month(self, state, wear, rattles):
        """Return a month's terms, of shape (episodes, wear, actions).

        They are the fixed cost, the chance of a breakdown, the wear after any repair, and the
        chance that it then grows by 2.
        """
        value, load = state["output_value"][:, None, None], state["load"][:, None, None]
        is_pump = (state["model"] == "pump")[:, None, None]
        # Servicing used to do all that a rebuild does, and slowing down used to do nothing.
        serviced = _WORST_WEAR if self.outdated else np.where(is_pump, 1, 3)
        removed = serviced * np.array([0, 0, 1, 0]) + _WORST_WEAR * np.array([0, 0, 0, 1])
        repaired = np.maximum(wear[..., None] - removed, 0)
        strain = np.array([1, 1 if self.outdated else 0.25, 1, 1]) * (0.6 + rattles[..., None])
        fixed = np.array([0, 0, 30, 65]) + value * np.array([0, 0.08, 0, 0])
        breaking = 0.6 * (repaired / _WORST_WEAR) ** 2 * strain
        return np.broadcast_arrays(fixed, breaking, repaired, 0.6 * load * strain)

    def move(self, state, step, actions, noise):
        rattles, rows = noise[:, 0] < _RATTLES, np.arange(len(actions))
        terms = self._month(state, state["wear"][:, None], rattles[:, None])
        fixed, breaking, repaired, wearing = (each[rows, 0, actions] for each in terms)
        following = state | {
            "wear": np.minimum(repaired + 2 * (noise[:, 2] < wearing), _WORST_WEAR),
            "crew_free": (noise[:, 3] < _CREW_FREE).astype(int),
        }
        costs = fixed + (noise[:, 1] < breaking) * state["output_value"]
        return Move(following, costs, np.zeros(len(actions), bool))

    def habit(self, log, state, step, noise):
        rattles, crew_free = noise[:, 0] < _RATTLES, state["crew_free"] > 0
        if log == SOUND:
            best = self.best_actions(state, step)
            return np.where(rattles & (best == RUN) & (state["wear"] >= 3), SLOW, best)
        # These operators act only on a rattle, so a machine that is left to run seems safe.
        return np.where(rattles, np.where(crew_free, SERVICE, SLOW), RUN)

    def action_values(self, state, step):
        wear, rows = np.arange(_WORST_WEAR + 1)[None], np.arange(len(state["wear"]))
        # Costs and chances are linear in the rattle, so its mean can stand in for it.
        fixed, breaking, repaired, wearing = self._month(state, wear, np.full((1, 1), _RATTLES))
        costs = fixed + breaking * state["output_value"][:, None, None]
        machines, worn = rows[:, None, None], np.minimum(repaired + 2, _WORST_WEAR)
        best = np.zeros((len(rows), _WORST_WEAR + 1))
        for _ in range(self.horizon - step):
            values = costs + (1 - wearing) * best[machines, repaired]
            values += wearing * best[machines, worn]
            with_crew, without = values.min(axis=-1), values[..., :SERVICE].min(axis=-1)
            best = _CREW_FREE * with_crew + (1 - _CREW_FREE) * without
        return np.where(self.allowed(state), values[rows, state["wear"]], np.inf)


HELD_OUT = {each.name: each for each in (MountainCar(), Maintenance())}

"""Coverage of policies that choose case by case: `python -m benchmarks.comparisons.kinds`."""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import ctpsrl
from benchmarks.measuring import print_header, print_row
from ctpsrl.app.agents.best_actions import best_actions
from ctpsrl.app.targeting.policies import load_policy
from ctpsrl.inference.rows import Categories, RowBatch
from ctpsrl.inference.targeting.cases import Cases
from ctpsrl_client import RefusedError
from tests.comparisons.shop import BIG_SPENDERS, PICKS, customers, shop, store

ROWS, COST, LOGGED, COLUMN = 2_000, 0.05, {"dataset": "test"}, {"column": "model_pick"}
Run = Iterator[tuple[str, Any, float]]
"""For each question: its title, its comparison or None if that was refused, and the truth."""

PEOPLE = customers(10**6, 50_000)


def gain(is_treated: Any, cost: float = COST) -> float:
    """Return the true gain over giving no coupon."""
    return float(np.mean(is_treated * (PEOPLE["effect"] - cost)))


def asked(problem: ctpsrl.Problem, policy: Any, against: Any = "none", **options: Any) -> Any:
    try:
        return problem.compare(policy, against, **options)
    except RefusedError as refusal:
        if refusal.code != "predicts_logged_action":
            raise
        return None


def experiment(seed: int) -> Run:
    problem = shop(customers(seed, ROWS), costs={"coupon": COST})
    context, none = problem._local.context, np.zeros(len(PEOPLE), np.int64)
    columns = {"history": PEOPLE["history"].to_numpy(), "channel": Categories.of(PEOPLE["channel"])}
    yield "Rules", asked(problem, BIG_SPENDERS), gain(PEOPLE["history"] >= 350)
    truth = gain(PEOPLE["model_pick"] == "coupon") - gain(0.5)
    yield "Column that knows more than the features", asked(problem, COLUMN, LOGGED), truth

    with patch("ctpsrl.app.comparisons.agents.best_actions", wraps=best_actions) as spy:
        found = asked(problem, problem.agent("live"))
    rows = RowBatch(none, none, none * 1.0, none + 1.0, [*columns.values()])
    actions = best_actions(context, "problem", "live", rows, spy.call_args.args[-1])
    yield "Agent's retrained copy", found, gain(actions)

    problem.policy("crm").put()
    store(problem, customers(seed + 10**5, ROWS // 2), if_exists="append")
    policy = load_policy(context, "problem", "crm").policy
    actions = np.array(policy.choice.actions)[policy.assign(Cases(columns, len(none))).choices]
    truth = gain(actions == "coupon")
    yield "Stored policy, after more rows", asked(problem, {"policy": "crm"}), truth


def other_logs(seed: int) -> Run:
    """The column knows the mood, and in the first two logs so did whoever chose the actions."""
    log, truth = customers(seed, ROWS, bias=0.2), gain(PEOPLE["model_pick"] == "coupon", 0)
    yield "Column, confounded log, true gamma", asked(shop(log, True), COLUMN, gamma=7 / 3), truth
    log["chance"] = np.where(log["action"] == log["model_pick"], 0.7, 0.3)
    problem = shop(log, columns=PICKS | {"propensity": "chance"})
    yield "Column that the log followed, with propensities", asked(problem, COLUMN), truth

    log, rng = customers(seed, 2 * ROWS), np.random.default_rng(seed + 10**5)
    chance = np.where(
        log["action"] == "coupon", log["history"] / 875 + 0.1, 0.9 - log["history"] / 875
    )
    log = log[rng.random(len(log)) < chance]
    log = log.assign(model_pick=np.where(log["history"] >= 350, "coupon", "none"))
    problem, truth = shop(log, known_beforehand=["history"]), gain(PEOPLE["history"] >= 350, 0)
    yield "Column, split that varies with a feature", asked(problem, COLUMN), truth


def noise(seed: int) -> Run:
    """No action has any effect. A second agent is made to forget that it has seen the log."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(ROWS, 20)).round(3)).add_prefix("x")
    features = dict.fromkeys(log.columns, "number")
    log["action"], log["reward"] = rng.choice(["a", "b"], ROWS), rng.integers(2, size=ROWS)
    labelled = log[["action", "reward"]].assign(observation=rng.integers(50, size=ROWS))
    worlds = {
        "20 features": (log, {"features": features}),
        "50 labels": (labelled, {"observations": 50}),
    }
    for title, (rows, declared) in worlds.items():
        problem = ctpsrl.Problem(actions=["a", "b"], reward={"values": [0, 1]}, **declared)
        problem.upload(rows, dataset="test")
        problem.put_dataset("test", confounded=False)
        yield f"Agent, noise with {title}", asked(problem, problem.agent("live"), LOGGED), 0.0
        with patch("ctpsrl.app.comparisons.agents.datasets_of", return_value=[]):
            found = asked(problem, problem.agent("naive"), LOGGED)
        yield f"Agent, noise with {title}, on its training rows", found, 0.0


WORLDS: dict[str, Callable[[int], Run]] = {f.__name__: f for f in (experiment, other_logs, noise)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=[*WORLDS])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("Policy", "Held the truth", "Called better", "Refused", "Mean error")
    for name in options.worlds:
        results = defaultdict(list)
        for seed in range(1_000, 1_000 + options.runs):
            for title, found, truth in WORLDS[name](seed):
                results[title].append((found, truth))
        for title, runs in results.items():
            answered = [(found, truth) for found, truth in runs if found]
            held = np.mean(
                [f["lower"] - 1e-9 <= truth <= f["upper"] + 1e-9 for f, truth in answered]
            )
            better = np.mean([f["verdict"] == "better" for f, _ in answered])
            errors = [f["estimate"] - truth for f, truth in answered if f["estimate"] is not None]
            error = f"{np.mean(errors):+.4f}" if errors else ""
            print_row(title, f"{held:.1%}", f"{better:.1%}", len(runs) - len(answered), error)


if __name__ == "__main__":
    main()

"""Measure the audit of randomised logs on flawed experiments: `python -m benchmarks.audit`.

The first table is about bounds. The second is about features: how often a sound one comes under
suspicion, and how often one that was recorded after the action does.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import expit

from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.audit.examine import audit_log
from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.rows import Categories, Column, RowBatch
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values, ruled_out
from ctpsrl.jit import Flags, Floats, Integers

Generator = np.random.Generator
ROWS, DAYS = 10_000, 28


@dataclass(frozen=True)
class Trial:
    """Who got the second action, and each row's mean reward under the first."""

    treated: Flags | Integers
    base: Floats
    units: Integers | None = None
    times: Floats | None = None
    propensities: Floats | None = None
    labels: Integers | None = None
    features: tuple[Column, ...] = ()
    # The first features are declared to have been known beforehand.
    known: int = 0
    # The share of the second action's failures that the log lacks.
    lost: float = 0.0

    def logged(self, generator: Generator, effect: float = 0.0) -> tuple[ProblemSpec, RowBatch]:
        n, actions = len(self.base), self.treated.astype(np.int64)
        labels = np.zeros(n, np.int64) if self.labels is None else self.labels
        kinds = ["category" if isinstance(each, Categories) else "number" for each in self.features]
        features = tuple(Feature(f"x{k}", kind) for k, kind in enumerate(kinds))  # type: ignore[arg-type]
        problem = ProblemSpec(
            Labels(f"o{k}" for k in range(labels.max() + 1)),
            Labels(f"a{k}" for k in range(actions.max() + 1)),
            1,
            Reward((0.0, 1.0)),
            features=features,
            known_beforehand=tuple(each.name for each in features[: self.known]),
        )
        rewards = (generator.random(n) < self.base + effect * (actions == 1)).astype(np.float64)
        units = None if self.units is None else pa.array(self.units).cast(pa.string())
        rows = RowBatch(labels, actions, rewards, np.ones(n), self.features, self.propensities)
        is_lost = (actions == 1) & (rewards == 0) & (generator.random(n) < self.lost)
        return problem, replace(rows, units=units, times=self.times)[~is_lost]


def split(generator: Generator, shares: Floats) -> Flags:
    return generator.random(len(shares)) < shares


def over_time(generator: Generator, share: Callable[[Floats], Floats], labels: int = 1) -> Trial:
    """The base rate rises with the second action's share."""
    days = generator.random(ROWS) * DAYS
    shares = share(days)
    base = 0.1 + 0.3 * (shares if np.ptp(shares) else days / DAYS)
    at = generator.integers(labels, size=ROWS)
    return Trial(split(generator, shares), base, times=days, labels=at)


def steady(days: Floats) -> Floats:
    return np.full(len(days), 0.5)


def step(days: Floats) -> Floats:
    return np.where(days < 13.3, 0.1, 0.5)


def customers(generator: Generator, count: int, share: float = 0.5, *, skew: float = 0) -> Trial:
    sizes = generator.geometric(count / ROWS, count)
    if skew:
        sizes = np.ceil(generator.lognormal(np.log(ROWS / count) - skew**2 / 2, skew, count))
    units = np.repeat(np.arange(count), sizes.astype(np.int64))
    rates = 0.7 * generator.beta(0.8, 2, count)
    return Trial((generator.random(count) < share)[units], rates[units], units)


def customers_by_visit(generator: Generator) -> Trial:
    trial = customers(generator, 500)
    return replace(trial, treated=split(generator, steady(trial.base)))


def cohorts(generator: Generator) -> Trial:
    """Later customers are better, get the second action more often, and return over two weeks."""
    entry = generator.random(2_000) * DAYS
    units = np.repeat(np.arange(len(entry)), generator.geometric(0.2, len(entry)))
    rates = 0.4 * generator.beta(1, 2, len(entry)) + 0.2 * (entry > 13.3)
    delays = generator.random(len(units)) * 14 * (np.diff(units, prepend=-1) == 0)
    return Trial(split(generator, step(entry))[units], rates[units], units, entry[units] + delays)


def by_country(generator: Generator, known: int) -> Trial:
    country = generator.integers(5, size=ROWS)
    language = np.where(generator.random(ROWS) < 0.8, country, generator.integers(5, size=ROWS))
    features = tuple(Categories(each, list("abcde")) for each in (country, language))
    treated = split(generator, np.array([0.2, 0.5, 0.5, 0.7, 0.3])[country])
    base = np.array([0.1, 0.25, 0.2, 0.4, 0.1])[country]
    return Trial(treated, base, features=features, known=known)


def by_scores(generator: Generator, count: int, *, is_logged: bool = False) -> Trial:
    """Numbers drive the action and the reward. A last feature is a noisy copy of their sum."""
    x = generator.normal(size=(count, ROWS))
    score = x.sum(axis=0) / np.sqrt(count)
    treated, features = (
        split(generator, expit(score)),
        (*x, score + generator.normal(size=ROWS) / 2),
    )
    trial = Trial(treated, 0.5 * expit(score), features=features, known=count)
    own = np.where(treated, expit(score), expit(-score))
    return replace(trial, propensities=own, known=0) if is_logged else trial


def losing_rows(generator: Generator, lost: float) -> Trial:
    half = np.full(ROWS, 0.5)
    return Trial(split(generator, half), half / 2, propensities=half, lost=lost)


def opened(generator: Generator, share: float) -> Trial:
    """Keen customers open the mail, and buy more whether or not they get it."""
    keen, treated = generator.random(ROWS), split(generator, np.full(ROWS, share))
    return Trial(treated, 0.05 + 0.3 * keen, features=((keen > 0.7) * treated * 1.0,))


Environment = Callable[[Generator], Trial]

EXPERIMENTS: dict[str, Environment] = {
    "sound, with times": partial(over_time, share=steady),
    "500 customers, randomised by customer": partial(customers, count=500),
    "the same, split 90 to 10": partial(customers, count=500, share=0.1),
    "the same, a few make most visits": partial(customers, count=500, skew=2),
    "20 shops, randomised by shop": partial(customers, count=20),
    "500 customers, randomised by visit": customers_by_visit,
    "the split goes from 10% to 50%": partial(over_time, share=step),
    "the same, at 20 observations": partial(over_time, share=step, labels=20),
    "the split rises steadily": partial(over_time, share=lambda days: 0.1 + 0.8 * days / DAYS),
    "the split differs at weekends": partial(over_time, share=lambda d: 0.3 + 0.4 * (d % 7 > 5)),
    "the split changes for new customers": cohorts,
    "shares differ by country, declared": partial(by_country, known=1),
    "the same, not declared": partial(by_country, known=0),
    "shares depend on a number, declared": partial(by_scores, count=1),
    "shares depend on three numbers, declared": partial(by_scores, count=3),
    "shares depend on ten numbers, declared": partial(by_scores, count=10),
    "one arm lost half of its failures": partial(losing_rows, lost=0.5),
    "a feature follows the action, split 50 to 50": partial(opened, share=0.5),
    "the same, split 80 to 20": partial(opened, share=0.2),
}


def with_noise(environment: Environment, generator: Generator) -> Trial:
    """Add ten sound features, which go with the customer and drift with time if there are any."""
    trial = environment(generator)
    units = np.arange(len(trial.base)) if trial.units is None else trial.units
    x = generator.normal(size=(10, units.max() + 1))[:, units]
    if trial.times is not None:
        entries = np.full(units.max() + 1, np.inf)
        np.minimum.at(entries, units, trial.times)
        x[:3] += [entries[units] / 10, entries[units] > 13.3, entries[units] % 7 > 5]
        x[3] = entries[units] > 13.3
    rare, kinds = (
        (x[7] > 2.3) * 1.0,
        Categories((4 * x[8] ** 2).astype(np.int64).clip(0, 25), list(map(str, range(26)))),
    )
    return replace(
        trial, features=(*trial.features, *x[:7], rare, kinds, np.where(x[9] > 1, np.nan, x[9]))
    )


def simple(generator: Generator, shares: tuple[float, ...] = (0.5, 0.5), rows: int = ROWS) -> Trial:
    return Trial(generator.choice(len(shares), rows, p=shares), np.full(rows, 0.2))


def shifted(environment: Environment, deviations: float, generator: Generator) -> Trial:
    """Let the second action shift the last feature by this many standard deviations."""
    trial = with_noise(environment, generator)
    x = generator.normal(size=len(trial.base)) + deviations * trial.treated
    return replace(trial, features=(*trial.features, x))


SOUND: dict[str, Environment] = {
    "a simple experiment": simple,
    "300 rows": partial(simple, rows=300),
    "split 97 to 3": partial(simple, shares=(0.97, 0.03)),
    "five actions": partial(simple, shares=(0.2,) * 5),
    "randomised by customer": partial(customers, count=500),
    "the same, split 90 to 10, a few make most visits": partial(
        customers, count=500, share=0.1, skew=2
    ),
    "customers randomised by visit": customers_by_visit,
    "the split changes while features drift": partial(over_time, share=step),
    "the same, at 20 observations": partial(over_time, share=step, labels=20),
    "the same, for new customers": cohorts,
    "logged propensities depend on features": partial(by_scores, count=3, is_logged=True),
    "a feature resembles a declared category": partial(by_country, known=1),
    "a feature resembles a declared number": partial(by_scores, count=1),
    "a feature resembles three declared numbers": partial(by_scores, count=3),
}
AFFECTED: dict[str, Environment] = {
    "shifted by 0.06 standard deviations": partial(shifted, simple, 0.06),
    "shifted by 0.1": partial(shifted, simple, 0.1),
    "shifted by 0.15, while the split changes": partial(
        shifted, SOUND["the split changes while features drift"], 0.15
    ),
    "shifted by 0.3, with logged propensities": partial(
        shifted, SOUND["logged propensities depend on features"], 0.3
    ),
    "shifted by 0.5, randomised by customer": partial(
        shifted, SOUND["randomised by customer"], 0.5
    ),
}


def audited(problem: ProblemSpec, rows: RowBatch) -> tuple[Audit, Dataset, Dataset]:
    """Return the audit, and the dataset before and after it."""
    steps = rows.observations, rows.actions, rows.rewards
    counts = count_steps(problem.reward, *steps, propensity=rows.propensities)
    dataset = Dataset("log", counts, confounded=False)
    audit, effective = audit_log(problem, dataset, [rows])
    return audit, dataset, dataset if effective is None else replace(dataset, counts=effective)


def rules_out(problem: ProblemSpec, dataset: Dataset) -> Flags:
    """Return whether each action is ruled out at any observation."""
    values = action_values(weigh_evidence(problem.shape, [dataset], 0.95))
    return np.asarray(ruled_out(values).any(axis=0))


def measure_bounds(environment: Environment, runs: int, effect: float = 0.2) -> dict[str, float]:
    generator, results = np.random.default_rng(0), []
    for _ in range(runs):
        trial = environment(generator)
        problem, rows = trial.logged(generator)
        audit, before, after = audited(problem, rows)
        better = audited(*trial.logged(generator, effect))[2]
        wrong = [rules_out(problem, each).any() for each in (before, after)]
        results.append([audit.design is not None, *wrong, rules_out(problem, better)[0]])
    names = "Corrected", "False, from raw counts", "False", "Effect found"
    return dict(zip(names, np.mean(results, axis=0).tolist(), strict=True))


def suspects(environment: Environment, runs: int) -> Iterator[list[int]]:
    """Yield the suspects of each run, numbered from the last feature."""
    generator = np.random.default_rng(0)
    for _ in range(runs):
        problem, rows = environment(generator).logged(generator)
        yield [len(problem.features) - each.feature for each in audited(problem, rows)[0].findings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", choices=["bounds", "features"])
    arguments = parser.parse_args()
    runs = arguments.runs
    for k, (name, environment) in enumerate(EXPERIMENTS.items()):
        if arguments.only != "features":
            shares = measure_bounds(environment, runs)
            if not k:
                print(f"| Experiment | {' | '.join(shares)} |\n|---|{'--:|' * len(shares)}")
            print(f"| {name} | {' | '.join(f'{v:.1%}' for v in shares.values())} |", flush=True)
    if arguments.only != "bounds":
        print("\n| Log with sound features | Any suspect |\n|---|--:|")
        for name, environment in SOUND.items():
            alarms = list(map(bool, suspects(partial(with_noise, environment), runs)))
            print(f"| {name} | {np.mean(alarms):.1%} |", flush=True)
        print("\n| A feature that the action changed | Found |\n|---|--:|")
        for name, environment in AFFECTED.items():
            found = [1 in each for each in suspects(environment, runs)]
            print(f"| {name} | {np.mean(found):.1%} |", flush=True)


if __name__ == "__main__":
    main()

"""Load a table into a problem, as a user would."""

import warnings

import ctpsrl


def load(log, features=(), *, randomised=False, dataset="log", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        problem = ctpsrl.Problem.from_logs(
            log, dataset=dataset, horizon=1, features=list(features), **options
        )
        if randomised:
            problem.put_dataset(dataset, confounded=False)
    return problem


def add(problem, log, dataset, *, randomised=False, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        problem.put_dataset(dataset, confounded=not randomised)
        problem.upload(log, dataset=dataset, **options)
    return problem


def width(interval):
    return interval["upper"] - interval["lower"]

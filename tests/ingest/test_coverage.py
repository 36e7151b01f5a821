"""A few runs of the coverage benchmark."""

import math
from dataclasses import replace

import pytest

from benchmarks.coverage import cases, measure

RUNS = 30
CASES = {case.name: case for case in cases()}


@pytest.mark.parametrize("lines", [30, 2_000])
@pytest.mark.parametrize("world", ["simpson", "revenue", "riverswim", "skewed walk"])
def test_the_margin_holds_the_truth_where_the_papers_estimate_does_not(world, lines):
    ours, papers = measure(CASES[f"{world}, randomised"], lines, RUNS).values()
    assert ours.covered.mean() >= 0.95 - 2 * math.sqrt(0.95 * 0.05 / RUNS)
    assert ours.width.mean() < 1
    assert papers.covered.mean() < 0.5


@pytest.mark.parametrize("world", ["simpson", "skewed walk"])
def test_confounded_logs_hold_the_truth_unless_they_are_declared_clean(world):
    honest = CASES[world]
    assert measure(honest, 5_000, RUNS)[0.95].covered.mean() >= 0.95
    assert measure(replace(honest, confounded=False), 5_000, 10)[0.95].covered.mean() < 0.5


@pytest.mark.parametrize("world", ["coin, gamma 2", "propensities of 0.002"])
def test_the_margin_holds_a_truth_that_lies_on_the_bounds_or_on_cases_never_logged(world):
    ours, papers = measure(CASES[world], 1_000, RUNS).values()
    assert ours.covered.mean() >= 0.95 - 2 * math.sqrt(0.95 * 0.05 / RUNS)
    assert ours.width.mean() < 0.4
    assert papers.covered.mean() < 0.5

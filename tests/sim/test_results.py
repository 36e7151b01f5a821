import csv

import numpy as np
import pytest
from matplotlib.image import imread

from ctpsrl_client import CtpsrlError
from ctpsrl_sim.agents import PAPER_AGENTS, choose_agents
from ctpsrl_sim.experiment import Run
from ctpsrl_sim.plots import plot_regret
from ctpsrl_sim.results import Estimate, cumulative_regret, regret_reduction, verdict, write_runs
from tests.sim.domains import domain_named


def runs_of(agent, *regrets):
    return [
        Run(agent, seed, np.array(r, float), -np.array(r, float)) for seed, r in enumerate(regrets)
    ]


def test_a_saving_is_paired_by_seed():
    curves = cumulative_regret(runs_of("a", [1, 0], [50, 50]) + runs_of("b", [1, 1], [53, 50]))
    assert curves["b"].tolist() == [[1, 2], [53, 103]]
    assert regret_reduction(curves, "a", "b") == pytest.approx((2, 1))


@pytest.mark.parametrize(
    ("gap", "seeds", "said"),
    [
        (Estimate(4, 1), 100, "appears"),
        (Estimate(-4, 1), 100, "reversed"),
        (Estimate(2, 1), 100, "cannot tell"),
        (Estimate(4, 1), 3, "cannot tell"),
        (Estimate(0, 0), 100, "cannot tell"),
        (Estimate.of(np.array([9.0])), 1, "cannot tell"),
    ],
)
def test_a_gap_is_called_one_only_with_the_seeds_to_tell(gap, seeds, said):
    assert verdict(gap, seeds) == said


def test_one_seed_shows_no_error():
    assert str(Estimate.of(np.array([1.0, 2.0]))) == "1.50 ± 0.50"
    assert str(Estimate.of(np.array([1234.0]))) == "1,234"


def test_the_csv_has_a_line_for_each_episode(tmp_path):
    write_runs(tmp_path / "runs.csv", {"lake": runs_of("a", [0.1, 0.2])})
    assert list(csv.reader((tmp_path / "runs.csv").read_text().splitlines())) == [
        ["domain", "agent", "seed", "episode", "reward", "regret", "cumulative_regret"],
        ["lake", "a", "0", "1", "-0.1", "0.1", "0.1"],
        ["lake", "a", "0", "2", "-0.2", "0.2", "0.3"],
    ]


@pytest.mark.filterwarnings("error")
def test_names_are_drawn_as_text_and_no_regret_is_drawn_too(tmp_path):
    not_mathtext = r"$\nonsense{$"
    curves = cumulative_regret(runs_of(not_mathtext, [0, 0]))
    plot_regret(tmp_path / "plot.png", {not_mathtext: curves})
    assert imread(tmp_path / "plot.png").std() > 0


@pytest.mark.parametrize(
    ("name", "agents"),
    [
        ("riverswim", [*PAPER_AGENTS, "default"]),
        ("simpson", ["U-PSRL", "CT-PSRL-1", "CT-PSRL-2-UC", "default"]),
        ("stale-fell", ["U-PSRL", "CT-PSRL-1", "default"]),
    ],
)
def test_a_domain_gets_the_agents_whose_datasets_it_has(name, agents):
    assert list(choose_agents(domain_named(name))) == agents


def test_agents_are_chosen_by_name_and_the_papers_have_its_settings():
    assert choose_agents(domain_named("modelwin"), ["ct-psrl-2-uc", " default", "Default"]) == {
        "CT-PSRL-2-UC": {
            "datasets": ["first", "uniform-coverage"],
            "prior": "uniform",
            "confidence": 0,
            "guard": False,
        },
        "default": {"datasets": ["first", "near-optimal", "uniform-coverage"]},
    }
    with pytest.raises(CtpsrlError, match=r"no agent 'CT-PSRL-2-NO'. It has U-PSRL, CT-PSRL-1,"):
        choose_agents(domain_named("simpson"), ["CT-PSRL-2-NO"])

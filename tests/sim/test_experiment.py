import numpy as np
import pytest

from ctpsrl_client import RefusedError
from ctpsrl_sim.admissible import DATASET_PAIRS, SINGLE_DATASETS, measure_sets
from ctpsrl_sim.agents import choose_agents
from ctpsrl_sim.domains import FIRST
from ctpsrl_sim.experiment import play, run_experiment
from ctpsrl_sim.logging_runs import collect
from ctpsrl_sim.problems import random_stream, temporary_problem
from ctpsrl_sim.results import cumulative_regret, regret_reduction, verdict
from ctpsrl_sim.world import END
from tests.sim.domains import TOLERANCE, domain_named


def simulated(client):
    return [each["name"] for each in client.problems() if each["name"].startswith("sim-")]


def test_grouped_counts_give_the_bounds_of_the_plain_lines(client):
    domain = domain_named("riverswim")
    log = collect(domain, FIRST, random_stream(7, f"log {FIRST}"))
    lines = [
        {
            "episode": episode,
            "step": step,
            "observation": domain.observations[observation],
            "action": domain.actions[action],
            "reward": reward,
            "terminated": following == END,
        }
        for episode, step, observation, action, reward, following in zip(*log, strict=True)
    ]
    # The log stops in mid-episode, so only this column can say what followed.
    if log.following[-1] != END:
        lines[-1]["next_observation"] = domain.observations[log.following[-1]]
    with (
        temporary_problem(client, domain, [FIRST], 7) as grouped,
        temporary_problem(client, domain, [], 7) as plain,
    ):
        plain.upload(lines, dataset=FIRST)
        assert grouped.bounds()["items"] == plain.bounds()["items"]


@pytest.mark.parametrize("name", ["gridworld", "revenue", "stale-rose", "FrozenLake-v1"])
def test_the_service_learns_every_step_that_was_played(client, name):
    domain = domain_named(name)
    with temporary_problem(client, domain, domain.datasets, 0) as problem:
        [run] = play(problem, domain, choose_agents(domain, ["default"]), 3, seed=0)
        counts, trail = (
            problem.agent("default").get()["counts"],
            problem.agent("default").decisions(),
        )
    assert (counts["episodes"], counts["learned"], counts["pending"]) == (3, len(trail), 0)
    regret, reward = np.zeros((2, 3))
    for entry in trail:
        place = (
            domain.observations.index(entry["observation"]),
            domain.actions.index(entry["action"]),
        )
        regret[int(entry["episode"])] += domain.solution.regret[entry["step"], *place]
        reward[int(entry["episode"])] += entry["reward"]
    assert run.regret == pytest.approx(regret)
    assert run.reward == pytest.approx(reward)


def test_a_run_depends_on_its_seed_and_not_on_its_company(client):
    domain = domain_named("modelwin")

    def rewards(agents, seeds):
        runs = run_experiment(client, domain, choose_agents(domain, agents), 4, seeds)
        return {run.seed: run.reward.tolist() for run in runs if run.agent == "CT-PSRL-1"}

    together = rewards(["CT-PSRL-2-UC", "CT-PSRL-1"], [4, 5])
    assert together[5] == rewards(["CT-PSRL-1"], [5])[5] != together[4]


def test_agents_that_act_alike_have_the_same_luck(client):
    domain, alike = domain_named("riverswim"), {"datasets": [], "prior": "uniform"}
    one, other = run_experiment(client, domain, {"one": alike, "other": alike}, 8, [0])
    assert one.reward.tolist() == other.reward.tolist()


def test_problems_are_deleted_after_a_refusal(client):
    with pytest.raises(RefusedError, match="confidence"):
        run_experiment(client, domain_named("simpson"), {"bad": {"confidence": 7}}, 1, range(6))
    assert simulated(client) == []


def test_each_admissible_set_holds_the_truth_and_diverse_logs_narrow_it_most(client):
    sets = measure_sets(client, domain_named("riverswim"), range(2))
    assert sets.truth == pytest.approx(np.array([[0.72, 0.28, 0], [0.18, 0.82, 0]]))
    # Each log has over 20,000 lines at this position.
    noise = TOLERANCE * 0.5 / 20_000**0.5
    for datasets in SINGLE_DATASETS + DATASET_PAIRS:
        assert (sets.lower[datasets] - noise <= sets.truth).all()
        assert (sets.truth <= sets.upper(datasets) + noise).all()
    widths = {
        each: (sets.upper(each) - sets.lower[each])[..., 0].mean(axis=0) for each in sets.lower
    }
    # Proposition 6: a width is the share of the lines that took another action.
    assert widths[FIRST,] == pytest.approx([0.74, 0.26], abs=noise)
    alike, *diverse = (widths[pair].sum() for pair in DATASET_PAIRS)
    assert max(diverse) < alike / 1.5


@pytest.mark.slow
def test_the_papers_order_appears_on_riverswim(client):
    domain, seeds = domain_named("riverswim"), range(40)
    agents = choose_agents(domain, ["U-PSRL", "CT-PSRL-1", "CT-PSRL-2-UC"])
    curves = cumulative_regret(run_experiment(client, domain, agents, 10, seeds))
    assert verdict(regret_reduction(curves, "CT-PSRL-2-UC", "CT-PSRL-1"), len(seeds)) == "appears"
    assert verdict(regret_reduction(curves, "CT-PSRL-1", "U-PSRL"), len(seeds)) == "appears"
    assert simulated(client) == []

"""Problems, uploads and bounds."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from ctpsrl import RefusedError


def rows(action, rewarded, unrewarded, observation="new"):
    counts = {1: rewarded, 0: unrewarded}
    context = {"observation": observation, "action": action}
    return [context | {"reward": reward, "count": n} for reward, n in counts.items() if n]


def interval(problem, action="coupon", **options):
    items = problem.bounds(confidence=0, observations="new", **options)["items"]
    reward = next(item["reward"] for item in items if item["action"] == action)
    return pytest.approx((reward["lower"], reward["upper"]), abs=1e-6)


def refusal(call):
    with pytest.raises(RefusedError) as caught:
        call()
    return caught.value.code


def test_a_confounded_log_bounds_a_reward_by_the_rows_that_took_another_action(problem):
    problem.upload(rows("coupon", 60, 20) + rows("none", 10, 10), dataset="staff")
    assert interval(problem) == (0.6, 0.8)
    assert interval(problem, "none") == (0.1, 0.9)


def test_bounds_of_two_datasets_are_intersected(problem):
    problem.upload(rows("coupon", 60, 20) + rows("none", 10, 10), dataset="staff")
    problem.upload(rows("coupon", 40, 30) + rows("none", 15, 15), dataset="rules")
    assert interval(problem) == (0.6, 0.7)
    assert interval(problem, datasets="rules") == (0.4, 0.7)


def test_a_randomised_dataset_identifies_the_reward(problem):
    problem.upload(rows("coupon", 60, 20) + rows("none", 10, 10), dataset="trial")
    problem.put_dataset("trial", confounded=False)
    assert interval(problem) == (0.75, 0.75)


def test_withdrawing_an_upload_restores_the_earlier_bounds_and_keeps_stored_versions(problem):
    problem.upload(rows("coupon", 60, 20) + rows("none", 10, 10), dataset="staff")
    second = problem.upload(rows("none", 50, 50), dataset="staff")["upload"]
    both = problem.bounds(confidence=0)
    problem.withdraw(second)
    assert interval(problem) == (0.6, 0.8)
    assert len(problem.uploads()) == 1
    stored = problem.bounds(version=both["version"])["items"]
    assert [item["reward"] for item in stored] == [item["reward"] for item in both["items"]]
    assert refusal(lambda: problem.withdraw(second)) == "upload_not_found"


def test_a_repeated_upload_counts_once(problem):
    table = pd.DataFrame(rows("coupon", 60, 20))
    first, second = (problem.upload(table, dataset="staff") for _ in range(2))
    assert (first["duplicate"], second["duplicate"]) == (False, True)
    assert [dataset["rows"] for dataset in problem.datasets()] == [80]


def test_a_log_with_one_bad_row_stores_nothing(problem):
    log = rows("coupon", 60, 20) + rows("voucher", 1, 0)
    with pytest.raises(RefusedError, match="voucher"):
        problem.upload(log, dataset="staff")
    assert problem.datasets() == problem.uploads() == []


def test_a_dry_run_stores_nothing(problem):
    assert problem.upload(rows("coupon", 6, 2), dataset="staff", dry_run=True)["rows"] == 8
    assert problem.datasets() == []


def test_an_export_gives_the_same_bounds_when_it_is_uploaded(problem, tmp_path):
    problem.upload(rows("coupon", 60, 20) + rows("none", 10, 10), dataset="staff")
    file = problem.export_logs(tmp_path / "log.parquet")
    problem.delete_dataset("staff")
    assert interval(problem) == (0, 1)
    problem.upload(file)
    assert interval(problem) == (0.6, 0.8)


def test_a_problem_can_be_extended_but_not_contradicted(problem):
    problem.upload(rows("coupon", 60, 20) + rows("none", 10, 10), dataset="staff")
    assert problem.put(actions=["none", "coupon", "gift"])["actions"][-1] == "gift"
    assert interval(problem) == (0.6, 0.8)
    assert interval(problem, "gift") == (0, 1)
    with pytest.raises(RefusedError):
        problem.put(horizon=2)
    assert problem.get()["horizon"] == 1


def test_a_dataset_that_an_agent_names_cannot_be_deleted(problem, agent):
    problem.upload(rows("coupon", 6, 2), dataset="staff")
    agent.put(datasets=["staff"])
    with pytest.raises(RefusedError, match="web"):
        problem.delete_dataset("staff")
    agent.delete()
    problem.delete_dataset("staff")
    assert problem.datasets() == []


def test_a_deleted_problem_takes_its_agents_with_it(problem, agent):
    problem.delete()
    assert refusal(problem.get) == refusal(agent.get) == "problem_not_found"


@pytest.mark.parametrize("ages", [10, 25, 150])
def test_a_table_without_ids_never_counts_again_after_its_scattered_pieces(declare, ages):
    problem, generator = declare(features={"age": "number"}), np.random.default_rng(0)
    columns = {"age": range(ages), "action": ["none", "coupon"], "reward": [0, 1]}
    table = pd.DataFrame({name: generator.choice(own, 600) for name, own in columns.items()})
    table["observation"], is_first = "new", generator.random(600) < 1 / 10
    problem.upload(table[~is_first], dataset="staff")
    problem.upload(table[is_first], dataset="staff")
    with suppress(RefusedError):
        problem.upload(table, dataset="staff")
    assert problem.datasets()[0]["rows"] == 600

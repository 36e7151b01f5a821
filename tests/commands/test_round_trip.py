import csv
from pathlib import Path

import numpy as np
import pytest

LABELS = ["=1+1", "@sum", "-1", "007", "é, ja"]


@pytest.fixture
def source(client, name):
    """A problem with shuffled episodes, unknown rewards and two datasets."""
    random = np.random.default_rng(0)
    lines = [
        {
            "dataset": f"d{episode % 2}",
            "episode": f"+{episode}",
            "step": step,
            "observation": str(random.choice(LABELS)),
            "action": str(random.choice(LABELS[:2])),
            "reward": random.uniform(-1, 1) if random.random() < 0.9 else None,
        }
        for episode in range(100)
        for step in range(1 + episode % 3)
    ]
    problem = client.problem(f"{name}-source")
    problem.put(observations=LABELS, actions=LABELS[:2], horizon=3, reward={"min": -1, "max": 1})
    problem.upload(random.permutation(lines), last_row="terminated")
    return problem


@pytest.mark.parametrize("file", ["log.parquet", "log.ndjson", "log.json", "log.csv"])
def test_an_export_imports_into_a_proposed_problem_with_the_same_values(
    source, imported, problem, file
):
    def values(of):
        return {
            (item["observation"], action["action"], end): action[end]
            for item in of.report(confidence=0)["items"]
            for action in item["actions"]
            for end in ("lower", "upper")
        }

    source.export_logs(file)
    imported({file: None}, "--reward-range", -1, 1)
    assert values(problem) == pytest.approx(values(source))


def test_an_exported_csv_has_no_formulas(source, tmp_path):
    with Path(source.export_logs(tmp_path / "log.csv")).open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    assert {line["observation"] for line in lines} == {"'=1+1", "'@sum", "'-1", "007", "é, ja"}
    assert all(line["episode"].startswith("'+") for line in lines)

"""The summary of `benchmarks.episodes`."""

import json

from benchmarks.episodes.runs import FITTED_Q, OURS, Run, results_of
from benchmarks.episodes.tables import print_tables

# Regrets for two seeds, of our agent and of fitted Q.
REGRETS = {
    ("dunning", "none"): ([4, 4], [16, 16]),
    ("dunning", "stale"): ([6, 6], [5, 7]),
    ("dunning", "sound"): ([2, 2], [1, 1]),
    ("maintenance", "sound"): ([3, 3], [30, 30]),
}


def test_saved_runs_are_summarised_with_ratios_and_losses(tmp_path, capsys):
    runs = []
    for row, regrets in REGRETS.items():
        for player, by_seed in zip((OURS, FITTED_Q), regrets, strict=True):
            for seed, regret in enumerate(by_seed):
                runs.append(run := Run(*row, player, seed, episodes=1))
                result = {"regret": regret, "return": 40, "coverage": 0.8 + seed / 10}
                run.file(tmp_path).write_text(json.dumps(result | {"alarms": seed}))
    print_tables(results_of(runs, tmp_path), [OURS, FITTED_Q])
    lines = capsys.readouterr().out.splitlines()
    assert "| dunning | stale | 6.00 ± 0.00 | 6.00 ± 1.00 |  |" in lines
    assert "| dunning | sound | 2.00 ± 0.00 | 1.00 ± 0.00 | fitted-q* |" in lines
    assert f"| Tuned worlds | {(4 / 16 * 1 * 2) ** (1 / 3):.2f} |" in lines
    assert "| dunning | 85% | 3 of 6 |" in lines
    assert "| Held-out worlds | 0.10 |" in lines
    assert "| dunning | 1.50 (stale) | 0.38 (stale) |" in lines

"""However one log is split, shuffled, compressed or archived, its counts are the same.

The bounds are a function of the counts.
"""

import random
from collections import Counter, defaultdict

import pytest

from ctpsrl.ingest import Format
from tests.ingest.formats.packing import COMPRESSIONS, read, tarred, zipped
from tests.ingest.reading import problem_of, written


def episodes(chance, horizon):
    return [
        {
            "episode": f"visit {episode}",
            "step": step,
            "observation": chance.choice("abc"),
            "action": chance.choice("xy"),
            "reward": chance.choice([0, 1, 1, None]),
        }
        for episode in range(chance.randint(1, 25))
        for step in range(chance.randint(1, horizon))
    ]


def timed(lines):
    """The step gives way to a time, whose text is not in the order of its value."""
    return [without(line, "step") | {"time": 999_999_999 + 7 * line["step"]} for line in lines]


def totalled(lines):
    counts, sums = Counter(), Counter()
    for line in lines:
        group = line["observation"], line["action"], line["reward"] is None
        counts[group] += 1
        sums[group] += line["reward"] or 0
    return [
        {"observation": seen, "action": action, "count": count}
        | {"reward_sum": None if unknown else sums[seen, action, unknown]}
        for (seen, action, unknown), count in counts.items()
    ]


def without(line, column):
    return {name: value for name, value in line.items() if name != column}


def packed(chance, lines, *, keep_order):
    parts, number = defaultdict(list), 0
    partition = None if keep_order else chance.choice([None, "observation", "action"])
    for line in lines if keep_order else chance.sample(lines, len(lines)):
        number += chance.randint(1, 60) * (chance.random() < 3 / len(lines))
        folder = f"{partition}={line[partition]}/" if partition else ""
        parts[f"{folder}part-{number}"].append(without(line, partition))
    files, format = {"_SUCCESS": b""}, chance.choice(list(Format))
    for name, own in parts.items():
        columns = chance.sample(list(own[0]), len(own[0]))
        content = written([{column: line[column] for column in columns} for line in own], format)
        suffix = chance.choice(["", *COMPRESSIONS])
        files[name + suffix] = COMPRESSIONS[suffix](content) if suffix else content
    files = dict(chance.sample(list(files.items()), len(files)))
    compress = COMPRESSIONS[chance.choice([".gz", ".xz", ".zst"])]
    return chance.choice([files, zipped(files), tarred(files), compress(tarred(files))])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("order", ["lines", "step", "time", "totals"])
def test_the_counts_do_not_depend_on_the_packing(order, seed):
    chance = random.Random(f"{order} {seed}")
    problem = problem_of(horizon=1 if order == "totals" else 3)
    lines = episodes(chance, problem.horizon)
    whole = read(written(lines, Format.CSV), problem)
    changed = {
        "lines": [without(line, "step") for line in lines],
        "step": lines,
        "time": timed(lines),
        "totals": totalled(lines),
    }
    log = read(packed(chance, changed[order], keep_order=order == "lines"), problem)
    assert (log.rows, log.rewards, log.transitions) == (
        len(lines),
        whole.rewards,
        whole.transitions,
    )

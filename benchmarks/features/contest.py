"""The rivals' wrong choices. They are kept on disk, as they do not change with our code."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.features.rivals import EXPLORERS, LinTS, VowpalWabbit
from benchmarks.features.tasks import Player, Task, make_task, wrong_choices

RIVALS: dict[str, dict[str, Callable[..., Player]]] = {
    "Vowpal Wabbit": {name: partial(VowpalWabbit, explorer=name) for name in EXPLORERS},
    "LinTS": {"alpha 0.25": partial(LinTS, alpha=0.25)},
}


def rival_results(rival: str, name: str, log: str, seed: int, folder: Path) -> dict[str, int]:
    """Of each of its variants: cold, and warm if there is a log."""
    starts = {"cold": "none"} if log == "none" else {"cold": "none", "warm": log}
    return {
        f"{variant}, {start}": _kept(
            folder / f"{name}-{given}-{seed}-{variant}.txt",
            partial(_play, make, name, given, seed),
        )
        for variant, make in RIVALS[rival].items()
        for start, given in starts.items()
    }


def _play(make: Callable[..., Player], name: str, log: str, seed: int) -> int:
    def make_player(task: Task) -> Player:
        return make(task.actions, task.population, task.log, task.seed)

    return wrong_choices(make_task(name, log, seed), make_player)


def _kept(path: Path, work: Callable[[], int]) -> int:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(work()))
    return int(path.read_text())

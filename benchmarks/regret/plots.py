"""Plot cumulative regret, with one panel for each domain."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.regret.experiments import NAIVE, NO_LOGS, NO_LOGS_UNIFORM, OURS, PAPERS
from benchmarks.regret.tables import Results
from ctpsrl_sim.plots import draw_regret

_STYLES = {
    OURS: {"color": "#0072B2", "linewidth": 2.8, "zorder": 3},
    PAPERS: {"color": "#E69F00", "linestyle": "--", "linewidth": 3.4},
    NO_LOGS: {"color": "#555555", "linestyle": ":"},
    NO_LOGS_UNIFORM: {"color": "#CC79A7", "linestyle": (0, (1, 3))},
    NAIVE: {"color": "#A32900", "linestyle": "-.", "linewidth": 1.3},
}
HEADLINE = {
    "gridworld": "The logs help (gridworld)",
    "simpson": "The logs mislead (simpson)",
    "stale-rose": "The world has changed (stale-rose)",
}
_COLUMNS = 3


def plot_panels(path: Path, results: Results, titles: Mapping[str, str]) -> None:
    rows = -(-len(titles) // _COLUMNS)
    figure = Figure((11, 0.4 + 3.1 * rows), layout="constrained")
    for position, (domain, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, position)
        seeds = min(len(results[domain][agent]) for agent in _STYLES)
        draw_regret(axes, {agent: results[domain][agent][:seeds] for agent in _STYLES}, _STYLES)
        axes.set_title(title, fontsize=11)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=110)

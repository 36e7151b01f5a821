"""Plots of cumulative regret (the paper's Figure 7) and of admissible sets (its Figure 5)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from ctpsrl_sim.admissible import DATASET_PAIRS, SINGLE_DATASETS, AdmissibleSets
from ctpsrl_sim.agents import DEFAULT_AGENTS, PAPER_AGENTS
from ctpsrl_sim.episodic import LOGS
from ctpsrl_sim.results import standard_error
from ctpsrl_sim.world import Floats

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#555555", "#0072B2", "#E69F00", "#009E73", "#56B4E9", "#CC79A7", "#D55E00")
_DASHES = (":", "--", "-.", "-", (0, (1, 3)), (0, (6, 3)), (0, (5, 1, 1, 1, 1, 1)))
_LINE_STYLES: dict[str, dict[str, Any]] = {
    agent: {"color": colour, "linestyle": dashes}
    for agent, colour, dashes in zip(PAPER_AGENTS + DEFAULT_AGENTS, _COLOURS, _DASHES, strict=True)
}
# The agents with one log each share a plot with `default-no-logs` only, so they can reuse styles.
_LINE_STYLES |= {
    f"default-{log}": _LINE_STYLES[like]
    for log, like in zip(
        LOGS, ("CT-PSRL-2-UC", "CT-PSRL-2-NO", "CT-PSRL-1", "default"), strict=True
    )
}
_SET_STYLES = dict(zip(SINGLE_DATASETS, PAPER_AGENTS[1:], strict=True))
_CORNERS = np.array([(0, 0), (1, 0), (0.5, np.sqrt(3) / 2)])
_DOTS_PER_INCH = 130


def draw_regret(
    axes: Axes, curves: Mapping[str, Floats], styles: Mapping[str, Mapping[str, Any]] = _LINE_STYLES
) -> None:
    """Draw each agent's mean cumulative regret, with a band of one standard error."""
    for agent, regret in curves.items():
        from_zero = np.pad(regret, ((0, 0), (1, 0)))
        mean, error = from_zero.mean(axis=0), standard_error(from_zero)
        [line] = axes.plot(mean, label=agent, linewidth=1.8)
        line.set(**styles.get(agent, {}))
        band = np.arange(len(mean)), mean - error, mean + error
        axes.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
    # The margin keeps an agent with no regret from hiding behind the axis.
    axes.set(xlabel="Episodes", ylabel="Cumulative regret", xmargin=0, ymargin=0.03)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def plot_regret(path: Path, curves_by_domain: Mapping[str, Mapping[str, Floats]]) -> None:
    """Save a plot of cumulative regret, with one panel for each domain.

    `curves_by_domain` maps each domain's name to the result of `cumulative_regret`.
    """
    panels = len(curves_by_domain)
    figure = Figure((3 + 3.2 * panels, 4.2), layout="constrained")
    for position, (domain, curves) in enumerate(curves_by_domain.items(), 1):
        axes = figure.add_subplot(1, panels, position)
        draw_regret(axes, curves)
        seeds = max(map(len, curves.values()))
        caption = f"mean ± standard error, {seeds} seeds" if seeds > 1 else "one seed"
        axes.set_title(f"{domain}: {caption}", parse_math=False, fontsize=11)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    columns = 4 if panels > 1 else 3
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=3
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=_DOTS_PER_INCH)


def _triangle(lower: Floats) -> Floats:
    """Return the x and y of the corners of the set of distributions that respect `lower`."""
    return np.asarray(((lower + (1 - lower.sum()) * np.eye(3)) @ _CORNERS).T)


def _mark_truth(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "*", color="gold", markeredgecolor="black", markersize=15, label="truth")


def _draw_simplex(axes: Axes, sets: AdmissibleSets, action: int) -> None:
    axes.fill(*_CORNERS.T, fill=False, color="#bbbbbb")
    for number, datasets in enumerate(SINGLE_DATASETS):
        corners = _triangle(sets.lower[datasets].mean(axis=0)[action])
        style = _LINE_STYLES[_SET_STYLES[datasets]]
        label = f"set {number}: {datasets[0]}"
        axes.fill(*corners, facecolor=(style["color"], 0.18), linewidth=0)
        axes.fill(*corners, fill=False, linewidth=1.8, label=label, **style)
    _mark_truth(axes, *sets.truth[action] @ _CORNERS)
    for (x, y), outcome in zip(_CORNERS, sets.outcomes, strict=True):
        axes.text(x, y + (0.04 if y else -0.06), outcome, ha="center", va="center")
    given = f"{sets.domain.observations[0]}, do({sets.domain.actions[action]})"
    axes.set(title=f"P(next | {given})", aspect="equal", xlim=(-0.02, 1.02), ylim=(-0.1, 0.95))
    axes.set_axis_off()


def _draw_intervals(axes: Axes, sets: AdmissibleSets, action: int) -> None:
    outcome, selections = 1, SINGLE_DATASETS + DATASET_PAIRS
    for position, datasets in enumerate(selections):
        limits = np.stack([sets.lower[datasets], sets.upper(datasets)], axis=-1)[:, action, outcome]
        low, high = limits.mean(axis=0)
        colour = (
            _LINE_STYLES[_SET_STYLES[datasets]]["color"]
            if datasets in SINGLE_DATASETS
            else "#888888"
        )
        axes.barh(position, high - low, left=low, height=0.55, color=colour)
        if len(limits) > 1:
            errors = standard_error(limits)
            axes.errorbar(
                (low, high), (position, position), xerr=errors, fmt="none", color="k", capsize=4
            )
        axes.text(1.02, position, f"width {high - low:.2f}", va="center", fontsize=9)
    axes.axvline(sets.truth[action, outcome], color="black", linewidth=1)
    _mark_truth(axes, sets.truth[action, outcome], -0.8)
    names = (
        " ∩ ".join(str(SINGLE_DATASETS.index((name,))) for name in each) for each in selections
    )
    axes.set_yticks(range(len(selections)), [f"set {name}" for name in names])
    axes.set(xlim=(0, 1), ylim=(5.5, -1.3), xlabel=f"Probability of {sets.outcomes[outcome]}")
    axes.spines[["top", "right"]].set_visible(False)


def plot_sets(path: Path, sets: AdmissibleSets) -> None:
    """Save a plot of each dataset's admissible set, above the intervals and their intersections."""
    figure = Figure((10, 7.4), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.15))
    grid = figure.subplots(2, len(sets.domain.actions), height_ratios=(3, 2), squeeze=False)
    for action, (above, below) in enumerate(grid.T):
        _draw_simplex(above, sets, action)
        _draw_intervals(below, sets, action)
    seeds = len(sets.lower[SINGLE_DATASETS[0]])
    caption = f"mean over {seeds} seeds; whiskers are standard errors" if seeds > 1 else "one seed"
    figure.suptitle(f"What each dataset admits on {sets.domain.name} ({caption})")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=_DOTS_PER_INCH)

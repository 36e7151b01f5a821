"""What the logs tell: each dataset's intervals, their intersection, and the report's advice."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from fastapi import Query, Request, Response

from ctpsrl.api.parameters import PathName, Step, TheSelection
from ctpsrl.api.routing import TheContext
from ctpsrl.causal.values import Interval
from ctpsrl.dashboard.figures import Bar, Figure, Group, Tag, actions_shown, ends, ranked, verdicts
from ctpsrl.dashboard.listing import PageNumber, matching, paged
from ctpsrl.dashboard.rendering import render
from ctpsrl.dashboard.routing import PROBLEM, page_router
from ctpsrl.findings.facts import Facts
from ctpsrl.serving import answers, datasets, labels
from ctpsrl.serving.comparison import Comparison, Intervals, compare
from ctpsrl.serving.paging import PageRequest

router = page_router()

_OBSERVATIONS_A_PAGE = 10
_DATASETS_DRAWN = 6
_CONFIDENCES = {0.0, 0.8, 0.9, 0.95, 0.99}

Measure = Literal["return", "reward"]
Show = Literal["all", "conflicts", "decided", "ruled-out", "open"]


@dataclass(frozen=True)
class _Drawing:
    """`colours` is by all the problem's datasets, so that each keeps its own as others go."""

    facts: Facts
    comparison: Comparison
    measure: Measure
    colours: dict[str, int]

    def figure(self, observation: int, page: int | None) -> Figure:
        facts = self.facts
        lower, upper = (end[observation] for end in facts.values)
        is_safe = np.arange(len(lower)) == facts.safe[observation]
        actions = actions_shown(ranked(is_safe, facts.conflict[observation], lower, upper), page)
        groups = [
            Group(
                facts.problem.actions[action],
                self._bars(observation, action),
                verdicts(facts, observation, action),
            )
            for action in actions.items
        ]
        flags: dict[Tag, bool] = {
            "decided": facts.decided[observation],
            "conflict": bool(facts.conflict[observation].any()),
        }
        floor = float(lower.max()) if self.measure == "return" else None
        tags = [tag for tag, holds in flags.items() if holds]
        return Figure(facts.problem.observations[observation], groups, actions, floor, tags)

    def _of(self, intervals: Intervals) -> Interval:
        return intervals.returns if self.measure == "return" else intervals.rewards

    def _bars(self, observation: int, action: int) -> list[Bar]:
        own = [
            Bar(
                name,
                "source",
                *ends(self._of(intervals), observation, action),
                colour=self.colours.get(name, 0),
                lines=intervals.lines[observation, action],
            )
            for name, intervals in self.comparison.alone.items()
        ]
        both = ends(self._of(self.comparison.together), observation, action)
        if len(own) == 1:
            return [Bar(own[0].label, "result", *both, lines=own[0].lines)]
        narrowest = sorted(own, key=lambda bar: bar.upper - bar.lower)[:_DATASETS_DRAWN]
        return [*(bar for bar in own if bar in narrowest), Bar("Together", "result", *both)]


def _by_importance(facts: Facts, show: Show) -> list[int]:
    has_conflict = facts.conflict.any(axis=1)
    wanted = {
        "all": np.ones_like(has_conflict),
        "conflicts": has_conflict,
        "decided": facts.decided,
        "ruled-out": facts.ruled_out.any(axis=1),
        "open": ~facts.decided,
    }[show]
    return [o for o in ranked(has_conflict, facts.lines.sum(axis=1)) if wanted[o]]


@router.get(PROBLEM + "/bounds")
def bounds_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    selection: TheSelection,
    step: Step = 0,
    measure: Measure = "return",
    show: Show = "all",
    search: Annotated[str, Query(alias="q")] = "",
    observation: str | None = None,
    page: PageNumber = 1,
) -> Response:
    """With `observation`, that one alone, and `page` is of its actions."""
    consulted = answers.consult(context, problem, selection)
    findings = answers.findings_at(context, consulted, step)
    stored = datasets.list_datasets(context, problem, PageRequest()).items
    colours = {dataset.name: index for index, dataset in enumerate(stored)}
    drawing = _Drawing(findings.facts, compare(findings), measure, colours)
    definition = consulted.problem
    if observation is None:
        found = matching(definition.observations, _by_importance(findings.facts, show), search)
        listing = paged(found, page, _OBSERVATIONS_A_PAGE)
    else:
        listing = paged([labels.observation_of(definition, observation)], 1, 1)
    figures = [drawing.figure(o, None if observation is None else page) for o in listing.items]
    return render(
        request,
        "bounds.html",
        problem=problem,
        definition=definition,
        datasets=stored,
        datasets_drawn=_DATASETS_DRAWN,
        basis=consulted.basis,
        confidences=sorted(_CONFIDENCES | {selection.confidence}),
        step=step,
        measure=measure,
        show=show,
        findings=findings,
        listing=listing,
        shown=list(zip(figures, findings.items(listing.items), strict=True)),
    )

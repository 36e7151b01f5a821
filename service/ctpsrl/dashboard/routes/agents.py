"""What an agent is doing, and the switch to safe mode."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from ctpsrl.agent.odds import ObservationPolicy, PolicyQuery
from ctpsrl.agent.states import Segmented
from ctpsrl.api.addressing import public_url
from ctpsrl.api.parameters import PathName, Step
from ctpsrl.api.routing import TheContext, service_of
from ctpsrl.dashboard.examples import first_calls
from ctpsrl.dashboard.figures import Bar, Figure, Group, Tag, ends, groups_shown, ranked, verdicts
from ctpsrl.dashboard.forms import choice_in, name_in
from ctpsrl.dashboard.listing import PageNumber, matching, paged
from ctpsrl.dashboard.rendering import render
from ctpsrl.dashboard.routing import PROBLEM, TheForm, go_to, page_router
from ctpsrl.dashboard.trying import try_case
from ctpsrl.paging import PageRequest
from ctpsrl.report.facts import Facts
from ctpsrl.services.agents import audit, managing
from ctpsrl.services.agents.history import agent_history
from ctpsrl.services.catalog import answers, overview, problems
from ctpsrl.services.catalog.answers import Selection

router = page_router()

_AGENT = PROBLEM + "/agents/{agent}"
_OBSERVATIONS_A_PAGE = 5
_DECISIONS_SHOWN = 10
_QUICK_SECONDS = 0.25
_THOROUGH_SECONDS = 5.0


@dataclass(frozen=True)
class _Drawing:
    facts: Facts
    released: set[tuple[str, str]]

    def figure(self, observation: int, item: ObservationPolicy, page: int | None) -> Figure:
        odds, sign = item.actions, self.facts.problem.shape.sign
        tags: list[list[Tag]] = [
            ["released"] if (item.observation, each.action) in self.released else []
            for each in odds
        ]
        order = ranked([each.probability for each in odds], [sign * each.value for each in odds])
        actions = groups_shown(order, page)
        groups, available = [], self.facts.available[observation].nonzero()[0].tolist()
        for place in actions.items:
            each, action = odds[place], available[place]
            bars = [
                Bar("Logs allow", "source", *ends(self.facts.values, observation, action)),
                Bar("Agent believes", "result", each.value_lower, each.value_upper, 0, each.value),
            ]
            marks = verdicts(self.facts, observation, action) + tags[place]
            groups.append(Group(each.action, bars, marks, each.probability))
        return Figure(item.observation, groups, actions, tags=["released"] if any(tags) else [])


@router.get(PROBLEM + "/agents")
def agents_page(request: Request, context: TheContext, problem: PathName) -> Response:
    listed = overview.holdings(context, problem).agents
    if len(listed) == 1 and "all" not in request.query_params:
        return go_to(f"/problems/{problem}/agents/{listed[0].name}")
    definition = problems.problem_definition(context, problem)[1]
    return render(request, "agents.html", problem=problem, definition=definition, agents=listed)


@router.post(PROBLEM + "/agents")
def create_agent(context: TheContext, problem: PathName, form: TheForm) -> Response:
    name = name_in(form, "name", "agent")
    managing.put_agent(context, problem, name, {})
    return go_to(f"/problems/{problem}/agents/{name}")


@router.post(_AGENT + "/mode")
def switch_mode(context: TheContext, problem: PathName, agent: PathName, form: TheForm) -> Response:
    mode = choice_in(form, "mode", "learn", "safe")
    # A page that is out of date must not bring a deleted agent back.
    managing.get_agent(context, problem, agent)
    managing.put_agent(context, problem, agent, {"mode": mode})
    return go_to(f"/problems/{problem}/agents/{agent}")


@router.get(_AGENT)
def agent_page(
    request: Request,
    context: TheContext,
    problem: PathName,
    agent: PathName,
    step: Step = 0,
    search: Annotated[str, Query(alias="q")] = "",
    observation: str | None = None,
    page: PageNumber = 1,
    thorough: bool = False,
) -> Response:
    """With `observation`, that one alone, and `page` is of its actions."""
    view = managing.get_agent(context, problem, agent)
    history = agent_history(context, problem, agent)
    definition = problems.problem_definition(context, problem)[1]
    url = f"{public_url(request)}/v1/problems/{problem}/agents/{agent}"
    trail = audit.Trail(problem, agent, newest_first=True)
    decisions = audit.audit_page(context, trail, PageRequest(_DECISIONS_SHOWN)).items
    page_with = partial(
        render,
        request,
        "agent.html",
        problem=problem,
        agent=view,
        stretches=history.stretches,
        decisions=decisions,
        first_calls=first_calls(url, definition, needs_key=service_of(request).keyring.in_use),
    )
    tried = partial(try_case, context, problem, agent, definition, request.query_params, decisions)
    if definition.fits_features:
        found = managing.explain_agent(context, problem, agent)
        trial = tried([name for name, _ in found.importances])
        return page_with(definition=definition, found=found, trial=trial)

    consulted = answers.consult(context, problem, Selection(view.datasets, view.confidence))
    facts, definition = answers.findings_at(context, consulted, step).facts, consulted.problem
    names = definition.observations
    if observation is None:
        doubted = {row.observation for row in view.released}
        met = [history.recent[index] for index in range(len(names))]
        order = ranked([name in doubted for name in names], met, facts.lines.sum(axis=1))
        listing = paged(matching(names, order, search), page, _OBSERVATIONS_A_PAGE)
    else:
        listing = paged([definition.observation_of(observation)], 1, 1)

    figures, draws = [], 0
    if listing.items:
        seconds = _THOROUGH_SECONDS if thorough else _QUICK_SECONDS
        query = PolicyQuery(step, [names[index] for index in listing.items], seconds=seconds)
        estimate = managing.get_policy(context, problem, agent, query, PageRequest())
        items, draws = {item.observation: item for item in estimate.items}, estimate.draws
        drawing = _Drawing(facts, {(row.observation, row.action) for row in view.released})
        own_page = None if observation is None else page
        figures = [drawing.figure(o, items[names[o]], own_page) for o in listing.items]
    in_rules = definition.features_in_rules if isinstance(definition, Segmented) else []
    return page_with(
        definition=definition.declared,
        trial=tried(in_rules, step) if in_rules else None,
        step=step,
        listing=listing,
        figures=figures,
        draws=draws,
        thorough=thorough,
    )

"""The pages of agents, and the forms that control a launch."""

from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from ctpsrl.app.agents import controls, decision_log, forecast, launch, lifecycle
from ctpsrl.app.agents.explanations import explainer_of
from ctpsrl.app.agents.return_history import RECENT_DECISIONS, agent_history
from ctpsrl.app.catalog import analysis, overview, problems
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.queries import AgentPolicyQuery, DecisionLogQuery, Selection
from ctpsrl.domain.requests import AgentIn
from ctpsrl.domain.validation import parse_body
from ctpsrl.interfaces.dashboard.agent_chart import AgentChart
from ctpsrl.interfaces.dashboard.examples import first_calls
from ctpsrl.interfaces.dashboard.figures import ranked
from ctpsrl.interfaces.dashboard.forms import choice_in, guardrails_in, name_in, traffic_in
from ctpsrl.interfaces.dashboard.limit_form import limit_in
from ctpsrl.interfaces.dashboard.page_routes import PROBLEM, TheForm, go_to, page_router
from ctpsrl.interfaces.dashboard.pagination import PageNumber, matching, paged
from ctpsrl.interfaces.dashboard.prediction_form import case_form
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext, service_of
from ctpsrl.interfaces.http.parameters import PathName, Step
from ctpsrl.interfaces.http.path_prefix import public_url

router = page_router()

_AGENT = PROBLEM + "/agents/{agent}"
_OBSERVATIONS_A_PAGE = 5
_DECISIONS_SHOWN = 10
_QUICK_SECONDS = 0.25
_THOROUGH_SECONDS = 5.0


@router.get(PROBLEM + "/agents")
def agents_page(request: Request, context: TheContext, problem: PathName) -> Response:
    listed = overview.problem_summary(context, problem).agents
    if len(listed) == 1 and "all" not in request.query_params:
        return go_to(f"/problems/{problem}/agents/{listed[0].name}")
    definition = problems.problem_definition(context, problem)[1]
    return render(request, "agents.html", problem=problem, definition=definition, agents=listed)


@router.post(PROBLEM + "/agents")
def create_agent(context: TheContext, problem: PathName, form: TheForm) -> Response:
    name = name_in(form, "name", "agent")
    settings = {"traffic": 0.0} if "shadow" in form else {}
    lifecycle.put_agent(context, problem, name, settings, exists=False)
    return go_to(f"/problems/{problem}/agents/{name}")


@router.post(_AGENT + "/stop")
def stop_agent(context: TheContext, problem: PathName, agent: PathName) -> Response:
    controls.stop(context, problem, agent)
    return go_to(f"/problems/{problem}/agents/{agent}")


@router.post(_AGENT + "/mode")
def switch_mode(context: TheContext, problem: PathName, agent: PathName, form: TheForm) -> Response:
    mode = choice_in(form, "mode", "learn", "safe")
    controls.change(context, problem, agent, {"mode": mode}, form.get("version", ""))
    return go_to(f"/problems/{problem}/agents/{agent}")


@router.post(_AGENT + "/traffic")
def set_traffic(context: TheContext, problem: PathName, agent: PathName, form: TheForm) -> Response:
    controls.change(context, problem, agent, traffic_in(form), form.get("version", ""))
    return go_to(f"/problems/{problem}/agents/{agent}")


@router.post(_AGENT + "/guardrails")
def set_guardrails(
    context: TheContext, problem: PathName, agent: PathName, form: TheForm
) -> Response:
    controls.change(context, problem, agent, guardrails_in(form), form.get("version", ""))
    return go_to(f"/problems/{problem}/agents/{agent}")


@router.post(_AGENT + "/limit")
def set_limit(context: TheContext, problem: PathName, agent: PathName, form: TheForm) -> Response:
    changes = parse_body(AgentIn, {"limit": limit_in(form)}).model_dump(exclude_unset=True)
    controls.change(context, problem, agent, changes, form.get("version", ""))
    return go_to(f"/problems/{problem}/agents/{agent}")


@router.post(_AGENT + "/retired")
def set_retired(context: TheContext, problem: PathName, agent: PathName, form: TheForm) -> Response:
    is_retired, action = choice_in(form, "retired", "yes", "no") == "yes", form.get("label", "")
    controls.set_retired(context, problem, agent, action, is_retired, form.get("version", ""))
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
    """Show an agent. With `observation`, show only that one, and page through its actions."""
    view = lifecycle.get_agent(context, problem, agent)
    history = agent_history(context, problem, agent)
    definition = problems.problem_definition(context, problem)[1]
    url = f"{public_url(request)}/v1/problems/{problem}/agents/{agent}"
    newest, needs_key = DecisionLogQuery(order="newest"), service_of(request).keyring.in_use
    latest = PageRequest(_DECISIONS_SHOWN)
    decisions = decision_log.list_decisions(context, problem, agent, newest, latest).items
    page_with = partial(
        render,
        request,
        "agent.html",
        problem=problem,
        agent=view,
        controls=controls.get_controls(context, problem, agent),
        lift=launch.get_lift(context, problem, agent),
        logs=forecast.baseline_datasets(context, problem, agent),
        stretches=history.stretches,
        recent=RECENT_DECISIONS,
        decisions=decisions,
        first_calls=first_calls(url, definition, view, needs_key=needs_key),
    )
    if definition.features:
        found = (explainer := explainer_of(context, problem, agent)).overall()
        wanted = [name for name, _ in found.importances]
        case = case_form(request.query_params, decisions, explainer, wanted, step)
        return page_with(definition=definition, found=found, case=case)

    selection = Selection(datasets=view.datasets, confidence=view.confidence)
    bounds = analysis.select_for_values(context, problem, selection)
    facts = analysis.findings_at(context, bounds, step).facts
    names, chart = definition.observations, AgentChart(facts, view, history.served)
    if observation is None:
        doubted = {row.observation for row in view.released}
        visits = list(map(chart.visits().__getitem__, range(len(names))))
        order = ranked([name in doubted for name in names], visits, facts.rows.sum(axis=1))
        listing = paged(matching(names, order, search), page, _OBSERVATIONS_A_PAGE)
    else:
        listing = paged([definition.observation_of(observation)], 1, 1)

    figures, draws = [], 0
    if listing.items:
        seconds = _THOROUGH_SECONDS if thorough else _QUICK_SECONDS
        query = AgentPolicyQuery(step=step, observations=[names[index] for index in listing.items])
        estimate = lifecycle.get_policy(context, problem, agent, query, PageRequest(), seconds)
        items, draws = {item.observation: item for item in estimate.items}, estimate.draws
        own_page = None if observation is None else page
        figures = [chart.figure(o, items[names[o]], own_page) for o in listing.items]
    return page_with(
        definition=definition,
        case=None,
        step=step,
        listing=listing,
        figures=figures,
        draws=draws,
        thorough=thorough,
    )

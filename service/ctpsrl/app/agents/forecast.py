"""Gather what the forecast of a launch needs, and have a worker simulate it."""

from dataclasses import replace

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.forecast.launches import SECONDS_PER_DAY
from ctpsrl.agent.forecast.simulation import forecast
from ctpsrl.agent.forecast.situation import Situation, choose_baseline
from ctpsrl.agent.forecast.summary import Forecast
from ctpsrl.app.agents.lifecycle import copy_of_agent
from ctpsrl.app.agents.model_fits import datasets_of, state_of, update_model, work_due
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.queries import ForecastQuery
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import total
from ctpsrl.storage.agent_data import LIFT_TOTALS
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow
from ctpsrl_client.messages import Message, give

# The most recent decisions that are read, and the most values of features in them.
_RECENT_DECISIONS, _RECENT_VALUES = 10_000, 500_000
# The recent rate covers a week if it can, since weekdays differ. It needs nearly a whole day.
_RATE_DAYS, _MIN_RATE_DAYS = 7, 0.9


def get_forecast(context: Context, problem: str, name: str, query: ForecastQuery) -> Forecast:
    """Forecast the agent's launch. An option that the query omits is as it is today."""
    _await_model(context, problem, name)
    spec, agent = copy_of_agent(context, problem, name)
    _require_supported(spec, agent)
    settings = agent.settings
    if query.traffic is not None:
        settings = replace(settings, traffic=query.traffic)
    if not (traffic := settings.traffic_served(is_halted=False)):
        template = "At a traffic of 0 the agent decides nothing. To forecast a launch, {fix}."
        raise Invalid("traffic_required", Message(template, fix=give("traffic", 0.1)))
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state, totals = state_of(context, tx, row), tx.launches.read(row.id, LIFT_TOTALS)
        per_day = query.per_day or _recent_rate(tx, row)
        most = min(_RECENT_DECISIONS, _RECENT_VALUES // (len(spec.features) + 1))
        recent = tx.decisions.in_order(row.id, range(row.decisions, 0, -1), most)
        changes = () if spec.features else tx.experience.since(row, spec, 0)
        live = total(each.totals for each in changes if each.totals is not None)
        learned, is_halted, datasets = row.learned, bool(row.halted), datasets_of(state, row)
    stored = [each for each in datasets if spec.features and each.restored is None]
    rows = {each.name: chunks_by_upload(context.storage, each) for each in stored}
    baseline = choose_baseline(spec, agent, recent, query.baseline, _named_log(agent, query))
    spec = replace(spec, removed_features=state.usable.removed_features)
    situation = Situation(
        spec, agent, totals, recent, live, rows, baseline, traffic, per_day, is_halted
    )
    if learned and situation.lacks_outcomes:
        raise Invalid(
            "cannot_forecast",
            "Many recent decisions have no outcome, so those that the agent has learned may not be "
            "typical. Report zeros too, or set `reward_window` and `default_reward`.",
        )
    return context.offload(forecast, situation, learned)


def baseline_datasets(context: Context, problem: str, name: str) -> list[str]:
    """Return the datasets that a forecast can take as the baseline's log."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        return [each.name for each in datasets_of(state_of(context, tx, row), row)]


def _await_model(context: Context, problem: str, name: str) -> None:
    """Do the fit that the agent is waiting for, since no service may be running to do it."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state = state_of(context, tx, row)
        is_due = state.problem.horizon == 1 and work_due(tx, state, row) in ("fit", "rank")
    if is_due:
        update_model(context, problem, name)


def _require_supported(problem: ProblemSpec, agent: DecisionMaker) -> None:
    if problem.horizon > 1:
        raise Invalid(
            "needs_horizon_1",
            f"A forecast is for horizon 1, and this problem's is {problem.horizon}. To see how "
            "fast the lift narrows, launch the agent on a small share of the traffic.",
        )
    if agent.settings.uses_baseline:
        raise Invalid(
            "cannot_forecast",
            "An agent with `uses_baseline` gains from what the staff know and did not record, "
            "which a forecast cannot simulate. Forecast an agent without that setting.",
        )
    fitted = agent.learner.save()
    if isinstance(fitted, FittedModel) and not (
        fitted.fitted_as.is_for(problem) and fitted.fitted_as.is_on_scale(problem)
    ):
        raise Conflict("still_fitting", "The agent's model is being fitted. Try again shortly.")


def _named_log(agent: DecisionMaker, query: ForecastQuery) -> Dataset | None:
    if (name := query.baseline_dataset) is None:
        return None
    if query.baseline is not None:
        raise Invalid("invalid_request", "Name either a baseline action or a dataset, not both.")
    for each in agent.evidence.datasets:
        if each.name == name and each.size:
            return each
    raise Invalid("unknown_dataset", f"The agent has no dataset {name!r} with any rows.")


def _recent_rate(tx: Transaction, row: AgentRow) -> float:
    """Return the decisions per day, since a stored one that is about a week old or the oldest."""
    back, last, days, count = 16, row.decisions, 0.0, 0
    while days < _RATE_DAYS and back < 2 * last:
        found = tx.decisions.in_order(row.id, range(last - back, 0, -1), 1)
        for first in found or tx.decisions.in_order(row.id, range(1, last + 1), 1):
            days, count = (row.now - first.decided_at) / SECONDS_PER_DAY, last + 1 - first.number
        back *= 2
    if days < _MIN_RATE_DAYS:
        template = (
            "The agent's stored decisions cover less than a day, so its daily rate is not known. "
            "To say how many episodes begin each day in both arms together, {fix}."
        )
        raise Invalid("per_day_required", Message(template, fix=give("per_day", ...)))
    return count / days

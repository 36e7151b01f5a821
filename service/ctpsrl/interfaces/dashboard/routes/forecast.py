"""The form that forecasts a launch. It runs only when it is sent, so it never slows the page."""

from fastapi import Request, Response

from ctpsrl.app.agents.forecast import get_forecast
from ctpsrl.app.keys import Role
from ctpsrl.domain.queries import ForecastQuery
from ctpsrl.domain.validation import parse_body
from ctpsrl.interfaces.dashboard.forms import number_in, share_in
from ctpsrl.interfaces.dashboard.page_routes import PROBLEM, TheForm, page_router, wants_part
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import TheContext, needs
from ctpsrl.interfaces.http.parameters import PathName

router = page_router()


@router.post(PROBLEM + "/agents/{agent}/forecast", openapi_extra=needs(Role.READ))
def forecast_launch(
    request: Request, context: TheContext, problem: PathName, agent: PathName, form: TheForm
) -> Response:
    given: dict[str, object] = {
        name: form.get(name) or None for name in ("baseline", "baseline_dataset")
    }
    given["traffic"] = share_in(form.get("share", ""))
    if per_day := form.get("per_day", "").strip():
        given["per_day"] = number_in(per_day, "The number of episodes a day", "5000")
    forecast = get_forecast(context, problem, agent, parse_body(ForecastQuery, given))
    template = "parts/forecast_result.html" if wants_part(request) else "forecast.html"
    return render(request, template, problem=problem, agent=agent, forecast=forecast)

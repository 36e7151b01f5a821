"""Rendering of templates, and the filters that they use.

All values are escaped, and messages are spelled for a page. No template marks a value as safe:
reports come from the client's `display` package as markup that is already escaped.
"""

import re
import zlib
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from ctpsrl.agent.forecast.summary import amount
from ctpsrl.app.keys import Grant, Role
from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.ingest.importer.metrics import about_metric, metric_spec
from ctpsrl.ingest.uploads.summary import mean_text
from ctpsrl.ingest.validation_errors import counted
from ctpsrl.interfaces.dashboard.access import previous_page
from ctpsrl.interfaces.dashboard.assets import asset_url
from ctpsrl.interfaces.dashboard.forms import costs_typed, gamma_text
from ctpsrl.interfaces.dashboard.limit_form import limit_typed
from ctpsrl.interfaces.dashboard.time_charts import curve_of, lift_curve
from ctpsrl.interfaces.http.guarded_routes import service_of
from ctpsrl.interfaces.http.path_prefix import prefix_of
from ctpsrl_client import messages
from ctpsrl_client.display.naming import net_of_costs
from ctpsrl_client.display.scales import decimals_showing, percent
from ctpsrl_client.spellings import spelling_of


def number(value: float, span: float | None = None) -> str:
    """Format a number with three digits of `span`, the width of the scale that it is shown on."""
    return f"{value:z,.{decimals_showing(span or value, 3)}f}"


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}"


def anchor(label: str) -> str:
    """Return a valid element id for any label."""
    return f"at-{zlib.crc32(label.encode()):x}"


def link(path: str, pairs: Iterable[tuple[str, Any]] = (), **changes: Any) -> str:
    """Return `path` with the query `pairs`. A change replaces a parameter, or drops it if None."""
    kept = [(name, value) for name, value in pairs if name not in changes]
    query = urlencode(kept + [pair for pair in changes.items() if pair[1] is not None], True)
    return f"{path}?{query}" if query else path


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("ctpsrl.interfaces.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    finalize=partial(messages.render, interface="page"),
)
_templates.filters |= {
    "number": number,
    "amount": amount,
    "percent": percent,
    "moment": moment,
    "anchor": anchor,
    "gamma_text": gamma_text,
    "counted": counted,
    "mean": mean_text,
    "about_metric": about_metric,
    "metric_spec": metric_spec,
    "whole": "{:,.0f}".format,
    "exact": "{:.15g}".format,
}
_templates.globals |= {
    "asset": asset_url,
    "costs_typed": costs_typed,
    "curve_of": curve_of,
    "lift_curve": lift_curve,
    "limit_typed": limit_typed,
    "link": link,
    "net_of_costs": net_of_costs,
    "option_label": lambda option: spelling_of(option).label,
    # Browsers compile `pattern` in a mode where a bare hyphen in a class is an error.
    "name_pattern": NAME_PATTERN.replace("-]", r"\-]"),
}


# Templates write addresses from the service's root. The path prefix is added here, so that no
# template can forget it. Users' text cannot match, since its quotes are escaped.
_ADDRESS = re.compile(r'\s(?:href|src|action|formaction)="(?=/)')


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    grant: Grant | None = request.scope.get("ctpsrl.grant")
    query = request.query_params
    common = {
        "grant": grant,
        "signed_in": grant is not None and service_of(request).keyring.in_use,
        "is_admin": grant is not None and grant.allows(Role.ADMIN),
        "status": status,
        "query": query,
        "previous_page": previous_page(request),
        "here": partial(link, request.url.path, query.multi_items()),
    }
    page = _templates.get_template(template).render(common | values)
    if prefix := prefix_of(request):
        page = _ADDRESS.sub(rf"\g<0>{prefix}", page)
    return HTMLResponse(page, status)

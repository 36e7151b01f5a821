"""Parse the cases that a comparison averages over, as the command line and the pages spell them."""

from ctpsrl.domain.comparison_requests import AmongGiven
from ctpsrl.domain.errors import Invalid


def parse_among(text: str) -> AmongGiven:
    if text == "all":
        return "all"
    if text == "overlap":
        return "overlap"
    kind, _, action = text.partition(":")
    if kind == "action" and action.strip():
        return {"action": action}
    detail = f"The cases to compare among are all, overlap or action:NAME, and not {text[:60]!r}."
    raise Invalid("invalid_request", detail)

"""The options of `ctpsrl launch` that set and remove guardrails."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated

import typer

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import canonical

Guardrails = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=HARM",
        help="The harm that is tolerated in a metric, in its own units. Repeatable.",
    ),
]
NoGuardrails = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Remove the guardrail on a metric. Repeatable."),
]


def guardrails_after(
    existing: Mapping[str, float], added: Sequence[str], removed: Sequence[str]
) -> dict[str, float]:
    """Return an agent's guardrails after these options. Those that they do not name remain."""
    guardrails = {canonical(name): harm for name, harm in existing.items()}
    for name in dict.fromkeys(removed):
        if guardrails.pop(canonical(name), None) is None:
            raise Invalid("unknown_metric", f"There is no guardrail on {name!r}.")
    return guardrails | dict(map(_guardrail_in, added))


def _guardrail_in(text: str) -> tuple[str, float]:
    name, _, harm = text.rpartition("=")
    with suppress(ValueError):
        if name.strip():
            return canonical(name.strip()), float(harm)
    # A percentage could mean either points or a share of the baseline's mean, so it is refused.
    detail = "Write NAME=HARM, as in unsubscribed=0.002. For a rate, that is 0.2 percentage points."
    raise typer.BadParameter(detail, param_hint="--guardrail")

"""Comparison of today's results with those of an earlier version."""

import math

# These fields hold sentences for people, whose wording may change.
PROSE = frozenset(
    {"advice", "answer", "detail", "facts", "more_advice", "statement", "text", "where"}
)
# These fields differ between two runs of the same program.
TIMES = frozenset(
    {"at", "corrected_at", "created_at", "deadline", "decided_at", "learned_at", "rewarded_at"}
)


def figures_of(result, ignore=frozenset()):
    """Return a copy of a result in which prose and ignored fields only say whether they are set."""
    if isinstance(result, list):
        return [figures_of(each, ignore) for each in result]
    if not isinstance(result, dict):
        return result
    masked = PROSE | ignore | {"warnings"}
    if "side" in result:
        masked |= {"name"}  # A compared policy's name is a phrase.
    return {
        key: bool(value) if key in masked else figures_of(value, ignore)
        for key, value in result.items()
    }


def assert_same_figures(actual, expected, ignore=frozenset()):
    """Assert that two results agree, up to rounding, wording and fields that were added since."""
    found = list(_differences(figures_of(actual, ignore), figures_of(expected, ignore), ""))
    assert not found, "\n".join([f"{len(found)} values differ:", *found[:20]])


def _differences(actual, expected, path):
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key, value in expected.items():
            yield from _differences(actual.get(key, "(missing)"), value, f"{path}/{key}")
    elif isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            yield f"{path} has {len(actual)} items, and had {len(expected)}"
        for index, pair in enumerate(zip(actual, expected, strict=False)):
            yield from _differences(*pair, f"{path}/{index}")
    elif not _is_close(actual, expected):
        yield f"{path} is {actual!r:.200}, and was {expected!r:.200}"


def _is_close(actual, expected):
    if {type(actual), type(expected)} in ({float}, {int, float}):
        return math.isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-9)
    return actual == expected


def all_advice(report):
    """Return a report's advice, including what is shown only on request, as one text."""
    return " ".join(report["advice"] + report["more_advice"])

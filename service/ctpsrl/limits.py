"""The sizes past which a request is refused."""

from ctpsrl.errors import OverLimit

OBSERVATIONS = 10_000
ACTIONS = 1_000
HORIZON = 1_000
REWARD_VALUES = 256
REWARD_MAGNITUDE = 1e15
DATASETS = 100
PAIRS_AT_HORIZON_1 = 1_000_000
PAIRS = 100_000
POLICY_CELLS = 2_000_000
UNIFORM_TRANSITION_CELLS = 50_000_000
LABEL_LENGTH = 200
BATCH_ITEMS = 10_000
PAGE_ITEMS = 10_000
REQUEST_BYTES = 4 * 2**20
UPLOAD_BYTES = 4 * 2**30
WORK_SECONDS = 10


def require_within(what: str, amount: int, limit: int, remedy: str) -> None:
    if amount > limit:
        raise OverLimit(f"{what} is {amount:,}, over the limit of {limit:,}. {remedy}")


def require_affordable(what: str, seconds: float, remedy: str) -> None:
    """`seconds` is reckoned from sizes, so the same request is always treated alike."""
    if seconds > WORK_SECONDS:
        raise OverLimit(
            f"{what} would take about {seconds:,.0f} s, over the work budget of "
            f"{WORK_SECONDS} s for one request. {remedy}"
        )

"""What the audit of a randomised log finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Suspect:
    """A feature that predicts the action in a randomised log, and so may have come after it.

    Attributes:
        feature: Its index among the problem's features.
        is_certain: Whether it cannot be a stratum that had shares of its own.
        text: Sentences that give the evidence and the remedy.
    """

    feature: int
    dataset: str
    is_certain: bool
    text: str

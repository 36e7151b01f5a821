"""Simulate the travel agency of the tutorial. Run this file to write its two logs.

Each caller is either keen or hesitant. The staff could hear which, but nobody recorded it.
"""

import csv
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

OFFERS = ("none", "discount", "upgrade")
KEEN_SHARE = 0.25
CALLS = 20_000

# The probability of a booking, for a hesitant caller and for a keen one.
BOOKING_RATES = {
    "business": {"none": (0.30, 0.80), "discount": (0.35, 0.80), "upgrade": (0.75, 0.95)},
    "family": {"none": (0.10, 0.85), "discount": (0.55, 0.90), "upgrade": (0.15, 0.85)},
    "solo": {"none": (0.25, 0.80), "discount": (0.30, 0.85), "upgrade": (0.50, 0.90)},
}
# How often the staff made each offer, to a hesitant caller and to a keen one.
STAFF_POLICY = {
    "business": ((0.05, 0.90, 0.05), (0.25, 0.70, 0.05)),
    "family": ((0.03, 0.92, 0.05), (0.70, 0.20, 0.10)),
    "solo": ((0.15, 0.65, 0.20), (0.70, 0.10, 0.20)),
}
OLD_RULE = {"business": "upgrade", "family": "none", "solo": "none"}


@dataclass(frozen=True)
class Caller:
    segment: str
    is_keen: bool
    random_number: float

    def books(self, offer: str) -> bool:
        return self.random_number < BOOKING_RATES[self.segment][offer][self.is_keen]

    @property
    def complains(self) -> bool:
        """One caller in fifty complains, whatever the offer."""
        return self.random_number > 0.98


def callers(count: int, seed: int) -> Iterator[Caller]:
    rng = random.Random(seed)
    for _ in range(count):
        yield Caller(rng.choice([*BOOKING_RATES]), rng.random() < KEEN_SHARE, rng.random())


def write_agents_log(file: Path) -> None:
    """Write the staff's log as a spreadsheet would: with a title, semicolons, and yes or no."""
    rng = random.Random(0)
    with file.open("w", encoding="utf-8-sig", newline="") as text:
        table = csv.writer(text, delimiter=";")
        table.writerows([["Call centre offers"], [], ["Call", "Segment", "Offer", "Booked"]])
        for number, caller in enumerate(callers(CALLS, seed=1), 1):
            [offer] = rng.choices(OFFERS, STAFF_POLICY[caller.segment][caller.is_keen])
            table.writerow([number, caller.segment, offer, "yes" if caller.books(offer) else "no"])


def write_rule_log(file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as text:
        table = csv.writer(text)
        table.writerow(["segment", "offer", "booked"])
        for caller in callers(CALLS, seed=2):
            offer = OLD_RULE[caller.segment]
            table.writerow([caller.segment, offer, int(caller.books(offer))])


if __name__ == "__main__":
    write_agents_log(Path("agents.csv"))
    write_rule_log(Path("old-rule.csv"))
    print(f"Wrote agents.csv and old-rule.csv, with {CALLS:,} calls each.")

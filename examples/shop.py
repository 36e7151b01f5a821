"""Simulate the shop of the tutorial on targeting. Run this file to write its two tables."""

import csv
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

CUSTOMERS = 20_000
COLUMNS = "days_since_order", "orders", "channel", "region"

Customer = dict[str, Any]


def customers(count: int, seed: int) -> Iterator[Customer]:
    """Yield what the shop knows about each customer."""
    rng = random.Random(seed)
    for _ in range(count):
        yield {
            "days_since_order": rng.randrange(0, 200, 10),
            "orders": rng.randint(1, 10),
            "channel": rng.choice(["app", "store", "web"]),
            "region": rng.choice(["east", "north", "south", "west"]),
        }


def chance_of_order(customer: Customer, offer: str) -> float:
    """Regular customers order anyway. A coupon brings back some of those who have stayed away."""
    is_away, is_regular = customer["days_since_order"] >= 120, customer["orders"] >= 8
    if not is_away:
        return 0.5 if is_regular else 0.2
    effect = 0.4 if is_regular else 0.25 if customer["channel"] == "app" else 0.0
    return 0.05 + effect * (offer == "coupon")


def margin(customer: Customer, offer: str, rng: random.Random) -> int:
    """Return what the shop earns from the customer in the next month, before the coupon's cost."""
    return rng.randint(20, 40) if rng.random() < chance_of_order(customer, offer) else 0


def experiment() -> Iterator[Customer]:
    rng = random.Random(0)
    for customer in customers(CUSTOMERS, seed=1):
        offer = rng.choice(["none", "coupon"])
        yield customer | {"offer": offer, "margin": margin(customer, offer, rng)}


def write(file: Path, columns: Iterable[str], rows: Iterable[Customer]) -> None:
    with file.open("w", encoding="utf-8", newline="") as text:
        table = csv.DictWriter(text, list(columns))
        table.writeheader()
        table.writerows(rows)


if __name__ == "__main__":
    write(Path("experiment.csv"), [*COLUMNS, "offer", "margin"], experiment())
    numbered = enumerate(customers(CUSTOMERS, seed=2), 1)
    rows = ({"unit": f"C{number:05}"} | each for number, each in numbered)
    write(Path("customers.csv"), ["unit", *COLUMNS], rows)
    print(f"Wrote experiment.csv and customers.csv, with {CUSTOMERS:,} customers each.")

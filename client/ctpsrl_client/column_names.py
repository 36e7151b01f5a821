"""What a column's name suggests that it holds, shared by the Spark reader and the service."""

import re
from dataclasses import dataclass


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_IDS = _words("id uid uuid guid key number no hash")
_PEOPLE = _words(
    """user customer cust client account member visitor patient person participant student employee
    player household subscriber anonymous"""
)
_PLACES = _words(
    "store shop branch clinic hospital school classroom village city region market geo cluster"
)
_ACTIONS = _words(
    """action arm variant variation treatment condition version subject headline title message copy
    text creative template banner image url offer coupon promo discount price dose"""
)
_MEASURES = _words(
    """amount price discount revenue spend cost value total cents count score rate age duration
    latency ms seconds minutes days quantity"""
)
# A name such as `userid`. Other words that end so, such as `paid` and `bid`, are no ids.
_JOINED_ID = re.compile(
    r"(user|customer|cust|client|account|acct|member|visitor|visit|session|patient|person|subject"
    r"|student|employee|player|household|device|order|transaction|request|event|record|row|case"
    r"|item|product|store|shop|(?<![a-z])[ups])id(?![a-z])"
)


def words_of(name: str) -> set[str]:
    """Split a column name into words: `totalCost_USD` gives total, cost and usd."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return set(re.findall(r"[^\W\d_]+", _JOINED_ID.sub(r"\1 id", spaced)))


@dataclass(frozen=True)
class Candidate:
    """A column that may hold the unit of randomisation, and what its name and values suggest."""

    name: str
    columns: tuple[int, ...]
    # It is the log's `unit` or `episode`, by which rows are clustered if no other column is used.
    is_read: bool = False
    is_number: bool = False
    is_prose: bool = False
    is_feature: bool = False

    @property
    def names_people(self) -> bool:
        """Whether the name is one such as `user_id` or `customer`, but not `customer_type`."""
        words = words_of(self.name.rpartition(".")[2]) - _IDS
        words = words or words_of(self.name.rpartition(".")[0].rpartition(".")[2])
        return bool(words) and words <= _PEOPLE

    @property
    def names_units(self) -> bool:
        return self.names_people or bool(words_of(self.name) & _PLACES)

    @property
    def names_ids(self) -> bool:
        return bool(words_of(self.name) & _IDS)

    @property
    def describes_action(self) -> bool:
        return not self.names_units and (self.is_prose or bool(words_of(self.name) & _ACTIONS))

    @property
    def may_measure(self) -> bool:
        return self.is_number and not (self.names_people or self.names_ids)

    @property
    def names_measure(self) -> bool:
        return self.may_measure and bool(words_of(self.name) & _MEASURES)

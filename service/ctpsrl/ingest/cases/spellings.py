"""The texts that stand for each of a policy's categories, in a table and in SQL alike."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property

from ctpsrl.domain.problem import Labels
from ctpsrl.ingest.parser.identities import category_of
from ctpsrl.ingest.parser.values import label_text
from ctpsrl_client.identity import identity

_FLAGS = {"true": "1", "false": "0"}
_ENDINGS = ".0", ".00", " 00:00:00"


@dataclass(frozen=True)
class Spellings:
    """The `names` that a policy knows of one column, which are categories or observations."""

    names: tuple[str, ...]
    are_observations: bool = False

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.names)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """SQLite and many exports turn flags into 1 and 0, and other programs turn them back."""
        names = set(map(identity, self.names))
        if names <= set(_FLAGS):
            return {number: word for word, number in _FLAGS.items()}
        return _FLAGS if names <= set(_FLAGS.values()) else {}

    @cached_property
    def canonical(self) -> dict[str, int]:
        """The index of the name that each canonical category stands for."""
        own = {name: index for index, name in enumerate(self.names)}
        return own | {alias: own[name] for alias, name in self._aliases.items() if name in own}

    def find(self, text: str) -> int | None:
        """Return the index of the name that a text stands for, if there is one."""
        if not self.are_observations:
            return self.canonical.get(category_of(text) or "")
        text = label_text(text)
        return self._labels.find(self._aliases.get(identity(text), text))

    def of(self, name: str) -> list[str]:
        """Return a name, and the other texts that databases commonly make of the same value."""
        plain = identity(name)
        stems = [name, plain, *(alias for alias, own in self._aliases.items() if own == plain)]
        others = [
            other
            for stem in stems
            for other in (stem.title(), stem.upper(), *(stem + ending for ending in _ENDINGS))
        ]
        texts = dict.fromkeys([*stems, *others, unicodedata.normalize("NFD", plain)])
        index = self.names.index(name) if name in self.names else -1
        same = (text.strip(" ") for text in texts if text == name or self.find(text) == index)
        return list(dict.fromkeys(same))

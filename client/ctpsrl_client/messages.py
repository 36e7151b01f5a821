"""Messages for users, which each interface renders in its own terms.

A sentence that names no option and no operation is an ordinary string:

    raise Invalid("empty_log", f"{name!r} has no rows.")

Any other is a `Message`: a constant template in the syntax of `str.format`, and its parameters.
A parameter is a user's value, which always stays text, an `Option`, an `Operation` or another
`Message`. A warning or a piece of advice states its `code`; a refusal passes on its own.

    Message("If an empty reward means 0, {fix}.", code="empty_rewards",
            fix=give("missing_reward", 0))
    raise NotFound("unknown_problem", Message("There is no problem {name!r}. Create it {how}.",
                   name=name, how=Operation("create_problem", problem=name)))

                                       HTTP                  command line         page
    Option("gamma")                    `gamma`               --gamma              “Gamma”
    Option("dataset", ...)             `dataset=NAME`        --dataset NAME       “Dataset”
    Option("confounded", False)        `confounded=false`    --unconfounded       “Unconfounded”
    Option("map", "reward", "booked")  `map=reward:booked`   --map reward:booked  “Reward” for ...
    Option("map", "count")             `map=count:`          --map count:         “Ignore” in ...
    Option("features", "zip:category") `features=zip:category`, and so on

`...` stands for a value that the user must fill in. `give(...)` is an `Option` with its verb, which
is "give", or "choose" or "enter" on a page, and is capitalised at the start of a sentence. The
spellings are in `spellings.py`. Add a row there for a new operation, or for an option whose flag
or label does not follow from its name. A field that only JSON and Python have, such as
`reward_window`, is spelled alike in both and may be written in backticks as ordinary text.

A `Message` is a `str` that holds HTTP's spelling, so it fits every field that is declared as text.
Combine messages with `+`, with `join`, or as parameters. **An f-string or `str.join` keeps only the
text**, and so does validation by pydantic. `render` spells a message for an interface. `to_json`
and `from_json` store one, and `restore` recovers the messages of a JSON document. `spelled_for`
changes their text and keeps their parts: the results of the library and the client read as Python.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any, Self, SupportsIndex

from ctpsrl_client import spellings
from ctpsrl_client.spellings import Interface

# A request with this header gets the parts of its response's messages, in the field below.
PARTS_HEADER = "X-Message-Parts"
PARTS_FIELD = "message_parts"

_FORMATTER = Formatter()


@dataclass(init=False, unsafe_hash=True)
class Option:
    """An option of a call, under its name in HTTP, with the values to give it."""

    name: str
    values: tuple[spellings.Value, ...]
    has_verb: bool

    def __init__(self, name: str, *values: Any, has_verb: bool = False) -> None:
        self.name, self.has_verb = str(name), has_verb
        self.values = tuple(None if value is ... else value for value in values)

    def spell(self, interface: Interface, begins_sentence: bool = False) -> str:
        verb, words = spellings.spell_option(interface, self.name, self.values)
        if not self.has_verb:
            return words
        return f"{verb.capitalize() if begins_sentence else verb} {words}"


def give(name: str, *values: Any) -> Option:
    """Return an instruction to set an option, such as "give `gamma=2`"."""
    return Option(name, *values, has_verb=True)


@dataclass(init=False)
class Operation:
    """How to carry out an operation, as a phrase that follows a verb: "Withdraw it {how}."."""

    name: str
    arguments: dict[str, str | int]

    def __init__(self, name: str, **arguments: str | int) -> None:
        self.name, self.arguments = name, arguments

    def spell(self, interface: Interface, begins_sentence: bool = False) -> str:
        phrase: str = getattr(spellings.OPERATIONS[self.name], interface)
        return phrase.format_map(self.arguments)


Part = str | Option | Operation


class Message(str):
    """Text in one `interface`'s spelling that keeps its `parts`, so that any other can spell it.

    `params` holds the parameters as they were given. They are not stored or sent.
    """

    code: str
    parts: tuple[Part, ...]
    params: dict[str, Any]
    interface: Interface

    def __new__(cls, template: str, /, *, code: str = "", **params: Any) -> Self:
        parts: list[Part] = []
        for text, name, spec, conversion in _FORMATTER.parse(template):
            parts.append(text)
            if name is None:
                continue
            value = params[name]
            if isinstance(value, Message | Option | Operation) and not conversion:
                parts += _parts_of(value)
            else:
                parts.append(format(_FORMATTER.convert_field(value, conversion), spec or ""))
        return cls._from_parts(parts, code, params)

    @classmethod
    def _from_parts(
        cls,
        parts: Iterable[Part],
        code: str,
        params: Mapping[str, Any],
        interface: Interface = "http",
    ) -> Self:
        merged: list[Part] = []
        for part in parts:
            if isinstance(part, str) and merged and isinstance(merged[-1], str):
                merged[-1] += part
            elif part != "":
                merged.append(part)
        message = str.__new__(cls, _spell(merged, interface))
        message.interface = interface
        message.parts, message.code, message.params = tuple(merged), code, dict(params)
        return message

    def __add__(self, other: str) -> str:
        return join("", [self, other])

    def __radd__(self, other: str) -> str:
        return join("", [other, self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Message._from_parts, (self.parts, self.code, self.params, self.interface)

    def replace(self, old: str, new: str, count: SupportsIndex = -1, /) -> "Message":
        """Replace text in each part that is text. `params` is dropped, since it may hold `old`."""
        parts = [p.replace(old, new, count) if isinstance(p, str) else p for p in self.parts]
        return self._from_parts(parts, self.code, {}, self.interface)


def join(separator: str, texts: Iterable[str]) -> str:
    """Join texts as `str.join` does, keeping the parts, the parameters and the first code."""
    texts = list(texts)
    messages = [text for text in texts if isinstance(text, Message)]
    if not messages:
        return separator.join(texts)
    parts = [part for text in texts for part in (separator, *_parts_of(text))][1:]
    code = next((message.code for message in messages if message.code), "")
    params = {name: value for message in messages for name, value in message.params.items()}
    return Message._from_parts(parts, code, params)


def with_code(text: str, code: str) -> str:
    """Return a message under another code. Ordinary text is returned as it is."""
    return Message._from_parts(text.parts, code, text.params) if isinstance(text, Message) else text


def render(text: str, interface: Interface) -> str:
    """Spell a message for an interface. Ordinary text is returned as it is."""
    return _spell(text.parts, interface) if isinstance(text, Message) else text


def _parts_of(value: Part) -> tuple[Part, ...]:
    return value.parts if isinstance(value, Message) else (value,)


def _spell(parts: Iterable[Part], interface: Interface) -> str:
    text = ""
    for part in parts:
        begins_sentence = not text.strip() or text.endswith(". ")
        text += part if isinstance(part, str) else part.spell(interface, begins_sentence)
    return text


def to_json(text: str) -> str | dict[str, Any]:
    """Return a message as a JSON value. Ordinary text is its own JSON value."""
    if not isinstance(text, Message):
        return text
    parts = [p if isinstance(p, str) else vars(p) for p in text.parts]
    return {"text": render(text, "http"), "code": text.code, "parts": parts}


def from_json(value: str | Mapping[str, Any]) -> str:
    """Invert `to_json`. A message that only another release can spell is returned as its text."""
    if isinstance(value, str):
        return value
    try:
        message = Message._from_parts(map(_part_from_json, value["parts"]), value["code"], {})
    except LookupError:
        return str(value["text"])
    return message if message == value["text"] else str(value["text"])


def _part_from_json(part: str | Mapping[str, Any]) -> Part:
    if isinstance(part, str):
        return part
    if "arguments" in part:
        return Operation(part["name"], **part["arguments"])
    return Option(part["name"], *part["values"], has_verb=part["has_verb"])


def restore(document: Any, messages: Iterable[str], interface: Interface) -> Any:
    """Return a JSON document with each string that is the text of one of `messages` replaced."""
    by_text = {message: spelled_for(interface, message) for message in messages}
    return _with_texts(document, lambda text: by_text.get(text, text)) if by_text else document


def spelled_for(interface: Interface, document: Any) -> Any:
    """Return a JSON document whose messages read as they do in an interface."""

    def spelled(text: str) -> str:
        if not isinstance(text, Message):
            return text
        return Message._from_parts(text.parts, text.code, text.params, interface)

    return _with_texts(document, spelled)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value

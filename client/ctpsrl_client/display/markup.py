"""HTML and SVG in which all text is escaped, unless it was made here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias


class Html(str):
    """Jinja and IPython both take an object with `__html__` for markup."""

    def __html__(self) -> str:
        return str(self)


Content: TypeAlias = "str | Iterable[Content] | None"


def joined(*content: Content) -> Html:
    return Html("".join(map(_escaped, content)))


def tag(element: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """In an attribute's name `_` stands for `-`, and a last one is dropped, as from `class_`."""
    written = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Html(f"<{element}{written}>{joined(*content)}</{element}>")


def _escaped(content: Content) -> str:
    if isinstance(content, Html):
        return content
    return escape(content) if isinstance(content, str) else joined(*content or ())

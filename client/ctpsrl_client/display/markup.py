"""Build HTML and SVG. All text is escaped unless it is an `Html` string."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias


class Html(str):
    """A string of markup, which Jinja and IPython recognise by its `__html__` method."""

    def __html__(self) -> str:
        return str(self)


Content: TypeAlias = "str | Iterable[Content] | None"


def joined(*content: Content) -> Html:
    return Html("".join(map(_escaped, content)))


def tag(element: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """Build an element. The keyword `aria_label` gives `aria-label`, and `class_` gives `class`."""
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

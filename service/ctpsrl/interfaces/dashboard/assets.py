"""The scripts, styles and icon that pages load."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

from ctpsrl_client.display.documents import ANSWER_STYLES

_STATIC = files("ctpsrl.interfaces.dashboard") / "static"
SOURCES = {source.name: source for source in (*_STATIC.iterdir(), ANSWER_STYLES)}
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


@dataclass(frozen=True)
class Asset:
    content: bytes
    media_type: str

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:12]

    @cached_property
    def packed(self) -> bytes:
        return gzip.compress(self.content, 6)


@cache
def load_asset(name: str) -> Asset:
    return Asset(SOURCES[name].read_bytes(), _MEDIA_TYPES[name.rpartition(".")[2]])


def asset_url(name: str) -> str:
    """Return an asset's URL. It changes with the content, so browsers may cache it for ever."""
    return f"/assets/{name}?v={load_asset(name).version}"

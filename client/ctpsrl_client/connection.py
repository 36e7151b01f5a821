"""Configure the HTTP connection to a service: its address, its key and its transport."""

import ipaddress
import os
import socket
import ssl
from contextlib import suppress
from typing import Any

import httpx

from ctpsrl_client.errors import CtpsrlError
from ctpsrl_client.messages import PARTS_HEADER

_DEFAULT_URL = "http://127.0.0.1:8000"


def connection(
    url: str | None, api_key: str | None, timeout: float, transport: object, direct: type
) -> dict[str, Any]:
    """Return the arguments for an httpx client. `direct` is its sync or async transport class."""
    url = (url or os.environ.get("CTPSRL_URL") or _DEFAULT_URL).strip()
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise CtpsrlError(f"{url!r} is not the URL of a service. It looks like {_DEFAULT_URL}.")
    key = (api_key or os.environ.get("CTPSRL_API_KEY") or "").strip()
    # httpx would quote the key in its own error.
    if not (key.isascii() and key.isprintable()):
        raise CtpsrlError("The API key holds a character that no key has. Copy it again.")
    headers = {PARTS_HEADER: "1"} | ({"Authorization": f"Bearer {key}"} if key else {})
    # A proxy would see the key. With an explicit transport, httpx ignores HTTP_PROXY and the like.
    if transport is None and _is_this_machine(parsed.host):
        # Loading the trusted certificates takes a tenth of a second, and plain HTTP needs none.
        no_authorities = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        transport = direct(verify=True if parsed.scheme == "https" else no_authorities)
    return {"base_url": parsed, "headers": headers, "timeout": timeout, "transport": transport}


def _is_this_machine(host: str) -> bool:
    # The operating system also accepts short forms, such as 127.1.
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified

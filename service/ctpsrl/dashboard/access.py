"""Who is asking, and from which site.

The cookie holds the key itself. So there is no session to store or share between replicas, and
revoking the key signs everyone out who used it. The API never reads the cookie.
"""

from urllib.parse import quote, unquote

from fastapi import Request, Response

from ctpsrl.errors import Forbidden

_COOKIE = "ctpsrl_key"
_COOKIE_SECONDS = 12 * 3600


def key_of(request: Request) -> str | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return secret.strip()
    return unquote(request.cookies.get(_COOKIE, "")) or None


def remember_key(request: Request, response: Response, key: str) -> None:
    # The browser's own word, which stays true behind a proxy that ends TLS.
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        _COOKIE, quote(key, ""), _COOKIE_SECONDS, secure=is_secure, httponly=True, samesite="lax"
    )


def forget_key(response: Response) -> None:
    response.delete_cookie(_COOKIE, httponly=True)


def require_own_site(request: Request) -> None:
    """Another site may link to a page, and do no more. Pages cannot forge these headers."""
    headers = request.headers
    site = headers.get("sec-fetch-site")
    if site in ("same-origin", "none"):
        return
    if request.method == "GET":
        allowed = site is None or headers.get("sec-fetch-dest") == "document"
    else:
        # Browsers send Sec-Fetch-Site only over HTTPS and to loopback, but Origin with every POST.
        origin = headers.get("origin", "").partition("://")[2]
        allowed = site is None and origin != "" and origin == headers.get("host")
    if not allowed:
        raise Forbidden(
            "cross_site_request",
            "This request did not come from the dashboard's own pages, so nothing was done. "
            "Programs use the API: see /docs.",
        )

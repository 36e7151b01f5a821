"""Signing in with a key, and out again."""

import re

from fastapi import Request, Response

from ctpsrl.domain.errors import Unauthenticated
from ctpsrl.interfaces.dashboard.access import begin_session, end_session
from ctpsrl.interfaces.dashboard.page_routes import TheForm, go_to, page_router
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import needs, service_of

router = page_router()

# Browsers read `//host` and `/\host` as another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def _own_path(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


@router.get("/sign-in", openapi_extra=needs(None))
async def sign_in_page(request: Request, next: str = "/") -> Response:
    keyring = service_of(request).keyring
    await keyring.refresh()
    if not keyring.in_use:
        return go_to(_own_path(next))
    return render(request, "sign_in.html", next=_own_path(next), failed=False)


@router.post("/sign-in", openapi_extra=needs(None))
async def sign_in(request: Request, form: TheForm) -> Response:
    key, destination = form.get("key", "").strip(), _own_path(form.get("next", "/"))
    keyring, response = service_of(request).keyring, go_to(destination)
    try:
        grant = await keyring.identify(key)
        if keyring.in_use:
            await begin_session(request, response, grant)
    except Unauthenticated as refusal:
        request.scope["ctpsrl.code"] = refusal.code
        return render(request, "sign_in.html", 401, next=destination, failed=True)
    return response


@router.post("/sign-out", openapi_extra=needs(None))
async def sign_out(request: Request) -> Response:
    response = go_to("/sign-in")
    await end_session(request, response)
    return response

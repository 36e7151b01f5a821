"""Signing in with a key, and out again."""

from fastapi import Request, Response

from ctpsrl.domain.errors import Unauthenticated
from ctpsrl.interfaces.dashboard.access import begin_session, end_session, own_path, previous_page
from ctpsrl.interfaces.dashboard.page_routes import TheForm, go_to, page_router
from ctpsrl.interfaces.dashboard.templating import render
from ctpsrl.interfaces.http.guarded_routes import needs, service_of

router = page_router()


@router.get("/sign-in", openapi_extra=needs(None))
async def sign_in_page(request: Request, next: str = "/") -> Response:
    keyring = service_of(request).keyring
    await keyring.refresh()
    if not keyring.in_use:
        return go_to(own_path(next))
    return render(request, "sign_in.html", next=own_path(next), failed=False)


@router.post("/sign-in", openapi_extra=needs(None))
async def sign_in(request: Request, form: TheForm) -> Response:
    key, destination = form.get("key", "").strip(), own_path(form.get("next", "/"))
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
    response = go_to("/sign-in", next=previous_page(request))
    await end_session(request, response)
    return response

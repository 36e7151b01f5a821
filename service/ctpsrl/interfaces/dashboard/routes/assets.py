"""Scripts, styles and the icon. They need no key, since the sign-in page uses them."""

from fastapi import Request, Response

from ctpsrl.domain.errors import NotFound
from ctpsrl.interfaces.dashboard.assets import SOURCES, load_asset
from ctpsrl.interfaces.dashboard.page_routes import page_router
from ctpsrl.interfaces.http.guarded_routes import needs

router = page_router()


@router.get("/assets/{name}", openapi_extra=needs(None))
def get_asset(request: Request, name: str, v: str = "") -> Response:
    if name not in SOURCES:
        raise NotFound("asset_not_found", "There is no such file.")
    asset, headers = load_asset(name), {"Vary": "Accept-Encoding"}
    # During an upgrade, an old replica's file must not be cached under the new version.
    if v == asset.version:
        headers["Cache-Control"] = "max-age=31536000, immutable"
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(asset.packed, 200, headers | {"Content-Encoding": "gzip"}, asset.media_type)
    return Response(asset.content, 200, headers, asset.media_type)

"""An answer as a file to send to a colleague."""

from fastapi import Response
from fastapi.responses import HTMLResponse

from ctpsrl_client.display.documents import Document


def download(document: Document, problem: str, kind: str) -> Response:
    # A problem's name has only letters, digits, dots, hyphens and underscores.
    disposition = f'attachment; filename="{problem}-{kind}.html"'
    return HTMLResponse(document.as_page(), headers={"Content-Disposition": disposition})

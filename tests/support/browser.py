"""The machine's own Chromium, for the tests and the benchmarks."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import require

_NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = require(next(filter(None, map(shutil.which, _NAMES)), None), "Chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as browser,
    ):
        yield browser

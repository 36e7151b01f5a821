import httpx
import pytest

from tests.dashboard.visiting import ADMIN_KEY, LAPTOP, OWN_SITE
from tests.support import Server
from tests.support.browser import chromium


# Not for the session: Playwright keeps an event loop running, which `asyncio.run` refuses.
@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, service_url):
    """A tab that fails its test on a script error, a broken policy, or a load from elsewhere."""
    faults = []

    def on_message(message):
        # Chromium also logs each answer of 4xx, which some tests ask for.
        if message.type == "error" and "responded with a status of 4" not in message.text:
            faults.append(message.text)

    def on_request(request):
        if httpx.URL(request.url).host != "127.0.0.1":
            faults.append(request.url)

    with browser.new_context(base_url=service_url, viewport=LAPTOP) as context:
        context.set_default_timeout(60_000)
        tab = context.new_page()
        tab.on("console", on_message)
        tab.on("request", on_request)
        tab.on("pageerror", faults.append)
        yield tab
    assert faults == []


@pytest.fixture(scope="package")
def locked(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('locked') / 'ctpsrl.db'}"
    with Server(url, CTPSRL_ADMIN_KEY=ADMIN_KEY) as started:
        yield started


@pytest.fixture(scope="package")
def site(service_url):
    """Sends what the pages' own forms and script would."""
    with httpx.Client(base_url=service_url, headers=OWN_SITE, timeout=120) as client:
        yield client

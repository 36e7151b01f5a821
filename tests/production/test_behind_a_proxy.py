"""The dashboard on PostgreSQL with two replicas, behind TLS and a path prefix, in two browsers."""

import os
import secrets
from contextlib import ExitStack

import httpx
import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.production.proxy import SERVICES, is_ready, proxy
from tests.support import Server, eventually
from tests.support.browser import FLAGS
from tests.support.calls import AgentCalls, ok
from tests.support.needs import program

pytestmark = pytest.mark.slow

KEY, PREFIX = secrets.token_hex(16), "/tools/ctpsrl"
LOG = "action,reward,count\ncoupon,1,600\ncoupon,0,200\nnone,1,50\nnone,0,150\n"


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    database = postgres.new_database()
    with ExitStack() as stack:
        replicas = {
            name: stack.enter_context(
                Server(database, CTPSRL_ADMIN_KEY=KEY, CTPSRL_PATH_PREFIX=PREFIX)
            )
            for name in SERVICES["proxy"]["depends_on"]
        }
        url = stack.enter_context(proxy(tmp_path_factory.mktemp("nginx"), replicas, ends_tls=True))
        headers = {"Authorization": f"Bearer {KEY}"}
        http = stack.enter_context(
            httpx.Client(base_url=url + PREFIX, headers=headers, verify=False)
        )
        eventually(lambda: is_ready(http))
        yield http
        assert all(
            "/compare" in each.log() or "/agents" in each.log() for each in replicas.values()
        )


@pytest.fixture(params=["chromium", "firefox"])
def browser(request):
    if request.param == "firefox":
        options, start = webdriver.FirefoxOptions(), webdriver.Firefox
        options.binary_location = program("firefox-esr")
        service = webdriver.FirefoxService(program("geckodriver"))
        # It would otherwise call its makers.
        options.set_preference("network.dns.disabled", True)
    else:
        options, start = webdriver.ChromeOptions(), webdriver.Chrome
        options.binary_location = program("chromium")
        service = webdriver.ChromeService(program("chromedriver"))
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
    options.add_argument("--headless")
    options.accept_insecure_certs = True
    with start(options, service) as driver:
        driver.set_window_size(1280, 1000)
        yield Visitor(driver)


class Visitor:
    def __init__(self, driver):
        self.driver = driver
        # An element goes stale whenever the page or a part of it is replaced.
        self.until = WebDriverWait(driver, 60, 0.1, [WebDriverException]).until

    def find(self, selector):
        return self.until(lambda driver: driver.find_element(By.CSS_SELECTOR, selector))

    def fill(self, name, text):
        def shown(driver):
            return [each for each in driver.find_elements(By.NAME, name) if each.is_displayed()]

        (field := self.until(shown)[0]).clear()
        field.send_keys(text)

    def press(self, text):
        path = f"//*[self::button or self::a][normalize-space()='{text}']"
        self.until(lambda driver: driver.find_element(By.XPATH, path).click() or True)

    def sees(self, text):
        assert self.until(lambda driver: text in driver.find_element(By.TAG_NAME, "main").text)
        assert httpx.URL(self.driver.current_url).path.startswith(PREFIX)

    def sees_verdict(self, word):
        assert self.until(lambda driver: driver.find_element(By.CLASS_NAME, "verdict").text == word)


def test_from_signing_in_to_a_change_of_traffic(site, browser, name, tmp_path):
    browser.driver.get(f"{site.base_url}new")
    browser.fill("key", KEY)
    browser.press("Sign in")
    (file := tmp_path / "staff.csv").write_text(LOG)
    browser.find("input[type=file]").send_keys(str(file))
    browser.sees("coupon")
    browser.press("Propose a problem")
    browser.sees("Name of the problem")
    browser.fill("name", name)
    browser.press("Create and import")
    browser.until(lambda driver: f"/problems/{name}" in driver.current_url)
    [cookie] = browser.driver.get_cookies()
    assert (cookie["secure"], cookie["path"], KEY in cookie["value"]) == (True, PREFIX, False)

    browser.driver.get(f"{site.base_url}problems/{name}/compare")
    browser.sees_verdict("Open")
    browser.fill("gamma", "1.5")
    browser.sees_verdict("Better")

    # The visitor leaves while the page is asking for another verdict.
    browser.driver.execute_script("document.getElementById('gamma-declared').click()")
    browser.press("Agents")
    browser.press("Create the agent")
    browser.fill("percent", "10")
    browser.press("Set the traffic")
    browser.sees("10% of the traffic")
    assert ok(AgentCalls(site, f"/v1/problems/{name}/agents/live").get())["traffic"] == 0.1

    browser.press("Sign out")
    browser.sees("Sign in")
    copied = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    again = httpx.get(f"{site.base_url}problems/{name}/logs", headers=copied, verify=False)
    assert "/sign-in" in again.headers["location"]

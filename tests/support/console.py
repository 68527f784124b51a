"""Two ways to use the console: plain HTTP with a cookie jar, and Chromium."""

import contextlib
import re
import shutil

import httpx2

from tests.support.programs import missing
from tests.support.waiting import PATIENCE

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Visitor(httpx2.Client):
    """Paths are below /console. It follows no redirect."""

    def __init__(self, url, key=None):
        limits = httpx2.Limits(max_keepalive_connections=0)
        super().__init__(base_url=f"{url}/console", trust_env=False, timeout=PATIENCE, limits=limits)
        if key:
            assert self.post("/sign-in", data={"key": key}).status_code == 303

    @property
    def token(self):
        return re.search(r'name="token" value="([^"]+)"', self.get("/agents").text)[1]

    def submit(self, path, files=None, **fields):
        return self.post(path, data={"token": self.token, **fields}, files=files)


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or missing("Chromium is not installed.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as browser:
        yield browser


def sign_in(page, key, path=""):
    page.goto(f"/console{path}")
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()

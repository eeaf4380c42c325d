import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.callboard.console.support import Site
from tests.isolation.support import need

PATIENCE_MS = 20_000


# Not for the session: Playwright holds an asyncio loop on this thread, which async tests need.
@pytest.fixture(scope="module")
def browser():
    need("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A script's error, a breach of the content policy or a request off loopback fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
    assert faults == []


@pytest.fixture
def site(page, tmp_path):
    with Site(page, tmp_path / "data") as site:
        yield site

"""Pages in a real browser, 1280 pixels wide."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

NAME = "</script><img src=x onerror=alert(1)>"

_CLIPPED = """() => [
  ...[...document.querySelectorAll(".wide, #images span")]
    .filter(x => x.scrollWidth > x.clientWidth + 1),
  ...[...document.querySelectorAll("svg text")].filter(x => {
    const [own, all] = [x, x.closest("svg")].map(each => each.getBoundingClientRect());
    return own.left < all.left - 1 || own.right > all.right + 1 || own.bottom > all.bottom + 1;
  }),
].map(x => x.textContent.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error and ask for nothing but pages."""
    page, faults, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request))

    def open_page(path, query=""):
        page.goto(path.as_uri() + query)
        return page

    yield open_page
    assert not faults
    assert all(x.is_navigation_request() or x.url.startswith("data:") for x in requests)
    page.close()


def clipped_in(page):
    """The tables that overflow, and the text that is cut off."""
    return page.evaluate(_CLIPPED)

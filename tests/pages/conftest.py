"""Opening a page in real Chromium, where any console error or request fails the test."""

import shutil

import pytest

from tests.support import need, need_module

LAPTOP = {"width": 1366, "height": 768}
# Without these, Chromium itself calls its maker's servers.
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


# Not for the whole session, because Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="module")
def browser():
    need_module("playwright")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE_FLAGS)


@pytest.fixture
def open_page(browser):
    """Open an HTML file in a laptop's window, and return Playwright's Page.

    The keywords are those of a browser context, such as `color_scheme="dark"`.
    """
    contexts, problems = [], []

    def open_file(path, fragment="", **options):
        clipboard = ["clipboard-read", "clipboard-write"]
        context = browser.new_context(
            **{"viewport": LAPTOP, "permissions": clipboard, "offline": True, **options}
        )
        contexts.append(context)
        page, address = context.new_page(), path.resolve().as_uri()
        page.set_default_timeout(15_000)

        def note_request(request):
            if request.url.partition("#")[0] != address and not request.url.startswith("data:"):
                problems.append(f"request: {request.url}")

        def note_message(message):
            if message.type in ("error", "warning"):
                problems.append(f"console: {message.text}")

        context.on("request", note_request)
        page.on("console", note_message)
        page.on("pageerror", lambda error: problems.append(f"exception: {error.stack or error}"))
        page.on("dialog", lambda dialog: (problems.append("dialog"), dialog.dismiss()))
        page.goto(address + fragment)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert not problems

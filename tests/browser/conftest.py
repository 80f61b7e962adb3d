import shutil

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium")
    assert path, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page from a file. It must ask for nothing else, and raise no error."""
    complaints = []

    def open_page(html, **options):
        (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
        page = browser.new_context(offline=True, **options).new_page()
        page.on("request", lambda r: r.url == path.as_uri() or complaints.append(r.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not complaints

import shutil

import pytest

from evalstream.dashboard.api import Api
from evalstream.system.json_values import dumps, loads
from rig.workspace import wait_until

# Without these, Chromium tries to reach its maker's hosts.
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def ask(tmp_path):
    """Puts a question to one dashboard of tmp_path, without HTTP."""
    api = Api([tmp_path])
    return lambda question, **query: loads(dumps(api.handlers[question]({k: str(v) for k, v in query.items()})))


@pytest.fixture
def dashboard(ws):
    """Starts the real command in the workspace, and returns its URL."""
    ws.env["XDG_CACHE_HOME"] = str(ws.path / ".cache")

    def start(*arguments):
        running = ws.spawn("dashboard", "--port", 0, *arguments)
        wait_until(lambda: running.out.endswith("\n") or running.process.poll() is not None)
        assert running.out.startswith("Dashboard: http://127.0.0.1:"), running.err
        return running.out.split()[-1]

    return start


@pytest.fixture
def page():
    """A page in headless Chromium. The test fails on a script error, a dialog, or a request that leaves loopback."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the `peers` dependency group")
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 720}, reduced_motion="reduce")
        page.set_default_timeout(60_000)
        faults = []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
        yield page
        browser.close()
    assert not faults

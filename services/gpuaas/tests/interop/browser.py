"""Uses the console in Chromium, as a tenant's administrator, as a viewer, and from a portal.

Usage: browser.py CHROMIUM STACK_DIR PORTAL_PORT VIEWERS_TOKEN
"""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Browser, ConsoleMessage, Page, Request, expect, sync_playwright

CHROMIUM, STACK_DIR, PORTAL_PORT, TOKEN = sys.argv[1:]
STACK: dict[str, str] = json.loads(Path(STACK_DIR, "dev.json").read_text())
CONSOLE = STACK["console"]
NAME = "<script>document.title='run'</script><b>Acme</b>"
LABEL = "<img src=x onerror=alert(1)>"
PATIENCE_MS = 180_000
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

problems: list[str] = []


def note_message(message: ConsoleMessage) -> None:
    if "Content Security Policy" in message.text:
        problems.append(message.text)


def note_request(request: Request) -> None:
    if not request.url.startswith((CONSOLE, STACK["idp"])):
        problems.append(f"a request to {request.url}")


def log_in(browser: Browser, role: str) -> Page:
    page = browser.new_context().new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", note_message)
    page.on("request", note_request)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append(f"a dialog: {dialog.message}"))
    page.goto(CONSOLE)
    page.get_by_label("Organization").fill("acme")
    page.keyboard.press("Enter")
    page.get_by_label("User name").fill(role)
    page.get_by_label("Role", exact=False).first.select_option(role)
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(NAME)
    assert page.evaluate("document.cookie") == "", "a script can read the cookies"
    return page


def set_maas(page: Page, kind: str) -> None:
    fault = {"kind": kind, "seconds": 3600}
    assert page.request.post(f"{STACK['sim']}/devices/maas/faults", data=fault).ok


def order(page: Page) -> None:
    page.get_by_role("link", name="Order nodes").click()
    page.get_by_label("Nodes", exact=True).fill("2")
    expect(page.locator("#price")).to_contain_text("48.00 USD")
    page.get_by_label("Nodes", exact=True).fill("1")
    expect(page.locator("#price")).to_contain_text("24.00 USD")
    page.get_by_label("Labels").fill(f"note={LABEL}")

    # With MAAS away, the node cannot be ACTIVE before its page is open.
    set_maas(page, "down")
    page.get_by_role("button", name="Order", exact=True).click()
    expect(page.locator(".timeline")).to_contain_text("Waiting:")
    page.evaluate("window.sameDocument = true")
    page.get_by_role("link", name="← Nodes").focus()
    set_maas(page, "none")
    expect(page.locator("header .badge")).to_have_text("ACTIVE")
    assert page.evaluate("window.sameDocument"), "the page was loaded again"
    expect(page.get_by_role("link", name="← Nodes")).to_be_focused()
    expect(page.locator(".chip")).to_have_text(f"note={LABEL}")


def watch_only(page: Page, node_url: str) -> None:
    expect(page.get_by_role("link", name="Order nodes")).to_have_count(0)
    page.goto(node_url)
    expect(page.locator("header .buttons a")).to_have_text(["GPU metrics"])
    # A form that the viewer writes itself gets no further.
    page.locator("form[action='/logout']").evaluate(
        "(form, url) => { form.action = url; form.submit(); }", f"{node_url}/release"
    )
    expect(page.get_by_role("alert")).to_contain_text("Not allowed")

    page.goto(node_url)
    page.get_by_role("main").get_by_role("link", name="GPU metrics").click()
    expect(page.locator("path.line")).to_have_count(4 * 8)

    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("button", name="Menu").click()
    page.get_by_role("button", name="Theme").click()
    page.get_by_role("link", name="Nodes", exact=True).click()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360, "it is wider than a phone"


class Portal(BaseHTTPRequestHandler):
    """A page that frames the charts, as the manual shows."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        page = f"""<iframe name="gpus"></iframe>
            <form method="post" target="gpus" action="{CONSOLE}/embed/gpus">
            <input name="tenant_id" value="acme"><input name="token" value="{TOKEN}">
            <button>Show</button></form>"""
        self.wfile.write(page.encode())


def embed(browser: Browser) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", int(PORTAL_PORT)), Portal)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    page = browser.new_context().new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.goto(f"http://localhost:{PORTAL_PORT}")
    page.get_by_role("button").click()
    expect(page.frame_locator("iframe").locator("path.line")).to_have_count(4 * 8)

    # Under its other name, the same portal is not among the embedders.
    page.goto(f"http://127.0.0.1:{PORTAL_PORT}")
    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.get_by_role("button").click()


def release(page: Page) -> None:
    page.get_by_role("link", name="Release").click()
    page.get_by_role("button", name="Release").click()
    expect(page.locator("header .badge")).to_have_text("RELEASED")
    page.get_by_role("button", name="Log out").click()
    expect(page).to_have_url(re.compile("/login"))


def main() -> None:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        admin = log_in(browser, "Tenant Administrator")
        order(admin)
        watch_only(log_in(browser, "Tenant Viewer"), admin.url)
        embed(browser)
        release(admin)
    assert not problems, problems


main()

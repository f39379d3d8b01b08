"""How the status page keeps itself up to date in Chromium, and what it says when it cannot."""

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import eventually, free_port, request
from support.browser import Browser
from support.fleet import Ingest, new_setup
from support.pages import assert_readable, keep_screenshot
from support.status_page import await_text, open_page, text_of

# Nothing in the page depends on the length of an outage.
OUTAGE_SECONDS = float(os.environ.get("VRAMSCOPE_OUTAGE_SECONDS", "6"))
# The password is "sesame".
WEB_CONFIG = """
tls_server_config: {cert_file: tls.crt, key_file: tls.key}
basic_auth_users: {ada: "$2b$04$Dbdh89LpzqDCKwr0IAwEieS8bRXaFWrRN0vGVEuJqkKr1crpq/vUO"}
"""
PREFIX = "/api/v1/namespaces/monitoring/pods/vramscope:19400/proxy"


@pytest.fixture(scope="module")
def browser(standin):
    with ExitStack() as stack:
        yield stack.enter_context(Browser(new_setup(stack, standin).processes))


@pytest.fixture
def scenario(setup):
    return setup.gpus("gpu 0 temperature=40 memory_used=40GiB")


def await_temperature(browser, scenario, degrees, hurry=True):
    scenario.append(f"gpu 0 temperature={degrees}")
    await_text(browser, "#gpus", f"{degrees} °C", hurry)


def events(browser, method):
    browser.evaluate("0")
    return [event["params"] for event in browser.events if event.get("method") == method]


def requests(browser):
    sent = [it["request"]["url"] for it in events(browser, "Network.requestWillBeSent")]
    return [url for url in sent if url != "data:,"]


def has_green(browser):
    return browser.evaluate("""[...document.querySelectorAll('main *')].some(it => {
        const [red, green, blue] = getComputedStyle(it).color.match(/\\d+/g).map(Number);
        return green > red + 30 && green > blue + 30;
    }) || getComputedStyle(document.querySelector('main')).filter == 'none'""")


def stated_age(browser):
    minutes, seconds = re.search(r"are (?:(\d+) min )?(\d+) s old", text_of(browser, "#age")).groups()
    return int(minutes or 0) * 60 + int(seconds)


def select(browser, selector):
    browser.evaluate(f"""(text => getSelection().setBaseAndExtent(text, 0, text, text.length))(
        document.querySelector('{selector}').firstChild)""")


def selection(browser):
    return browser.evaluate("getSelection().toString()")


@contextmanager
def stopped(agent):
    agent.process.child.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        agent.process.child.send_signal(signal.SIGCONT)


def test_selection_scroll_and_focus_are_kept_while_the_figures_change(browser, setup, scenario):
    scenario.append("process 0 11 memory=9GiB\nprocess 0 4242 memory=5GiB\nprocess 0 33 memory=2GiB")
    ingest = Ingest(setup)
    agent = setup.start()
    ingest.push_pool({})
    open_page(browser, agent, width=700)
    await_text(browser, "#gpus", "4242")
    scrolled = "document.querySelector('#pools').parentElement.scrollLeft"
    browser.evaluate(f"{scrolled} = 120, document.querySelector('header a').focus(), scrollTo(0, 90)")
    select(browser, '[data-key="4242"] .pid')

    def assert_kept(*pids):
        order = "[...document.querySelectorAll('.pid')].map(it => Number(it.innerText))"
        eventually(str(pids), lambda: await_text(browser, "#gpus", "") and browser.evaluate(order) == [*pids])
        assert selection(browser) == "4242"
        assert browser.evaluate(f"[{scrolled}, document.activeElement.innerText]") == [120, "metrics"]
        assert browser.evaluate("scrollY") > 0

    scenario.append("process 0 4242 memory=6GiB")
    ingest.push_pool({"ooms_total": 987})
    await_text(browser, '[data-key="4242"]', "6.00 GiB", hurry=False)
    assert "987" in text_of(browser, "#pools")
    assert_kept(11, 4242, 33)
    for change, pids in [
        ("process 0 7 memory=12GiB", (7, 11, 4242, 33)),
        ("process 0 11 gone", (7, 4242, 33)),
        ("process 0 4242 memory=20GiB", (4242, 7, 33)),
        ("process 0 4242 memory=1GiB", (7, 33, 4242)),
    ]:
        scenario.append(change)
        assert_kept(*pids)
    # A table appears above all of them, and a line in the card.
    scenario.append("xid 0 48")
    await_text(browser, "#health", "Xid 48")
    assert_kept(7, 33, 4242)

    select(browser, '[data-key="4242"] b')
    scenario.append("process 0 4242 memory=30GiB")
    await_text(browser, '[data-key="4242"]', "30.00 GiB")
    assert selection(browser) == "30.00 GiB"

    assert set(requests(browser)) == {f"http://127.0.0.1:{agent.port}/"}
    # What the content security policy blocks is logged, and never requested.
    assert events(browser, "Log.entryAdded") == []


def test_it_says_that_a_stopped_agent_is_unreachable_and_comes_back(browser, setup, scenario):
    setup.env["VRAMSCOPE_WEB_LISTEN_ADDRESS"] = f"127.0.0.1:{free_port()}"
    agent = open_page(browser, setup.start())
    await_text(browser, "#summary", "healthy")
    assert has_green(browser) and text_of(browser, "#age") == ""
    agent.process.terminate()
    await_text(browser, "#age", "The agent is unreachable. These figures are", hurry=False)
    eventually("the outage to pass", lambda: stated_age(browser) >= OUTAGE_SECONDS, OUTAGE_SECONDS + 60)
    assert not has_green(browser) and "40 °C" in text_of(browser, "#gpus")
    assert browser.evaluate("document.title") == "Out of date · test-node · vramscope"
    assert_readable(browser, "light")
    keep_screenshot(browser, "unreachable")
    setup.start()
    await_temperature(browser, scenario, 55, hurry=False)
    assert text_of(browser, "#age") == "" and browser.evaluate("document.title") == "test-node · vramscope"
    await_text(browser, "#summary", "healthy")
    assert has_green(browser)


def test_it_says_how_old_a_frozen_agents_figures_are_whatever_the_browsers_clock(browser, setup, scenario):
    a_day_ahead = """Date = class extends Date {
        constructor(...given) { super(...(given.length ? given : [Date.now()])); }
        static now() { return super.now() + 864e5; }
    }"""
    browser.call("Page.enable")
    script = browser.call("Page.addScriptToEvaluateOnNewDocument", source=a_day_ahead)
    agent = setup.start()
    opened = time.monotonic()
    open_page(browser, agent)
    browser.call("Page.removeScriptToEvaluateOnNewDocument", **script)
    assert browser.evaluate("Date.now()") / 1000 > time.time() + 80000
    assert text_of(browser, "#age") == ""
    with stopped(agent):
        await_text(browser, "#age", "The agent does not answer. These figures are", hurry=False)
        age = stated_age(browser)
        assert 8 <= age <= time.monotonic() - opened and not has_green(browser)
        # Setting the clock back does not make the figures younger.
        browser.evaluate("void (Date.now = () => 0)")
        eventually("the age to grow", lambda: stated_age(browser) > age)
    await_temperature(browser, scenario, 55)
    assert text_of(browser, "#age") == ""


def test_a_hidden_tab_does_not_ask(browser, setup, scenario):
    open_page(browser, setup.start())
    await_temperature(browser, scenario, 41)
    other = browser.call("Target.createTarget", url="about:blank")
    try:
        eventually("the tab to be hidden", lambda: browser.evaluate("document.hidden"))
        asked = len(requests(browser))
        scenario.append("gpu 0 temperature=55")
        # By now a visible page would have asked.
        eventually("old figures", lambda: browser.evaluate("document.title").startswith("Out of date"))
        assert len(requests(browser)) == asked
        assert "does not answer" not in text_of(browser, "#age")
    finally:
        browser.call("Target.closeTarget", **other)
        browser.call("Page.bringToFront")
    await_text(browser, "#gpus", "55 °C", hurry=False)
    assert text_of(browser, "#age") == ""


class PrefixProxy(ThreadingHTTPServer):
    """Serves the agent under a path, as `kubectl proxy` does. `edit` can change a status and a body."""

    def __init__(self, port):
        self.edit = lambda status, body: (status, body)

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                answer = request(port, self.path.removeprefix(PREFIX) if PREFIX in self.path else "/none")
                status, body = self.server.edit(answer.status, answer.body)
                self.send_response(status)
                for name, value in answer.headers.items():
                    self.send_header(name, str(len(body)) if name == "content-length" else value)
                self.end_headers()
                self.wfile.write(body)

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_behind_a_proxy_with_a_path_prefix(browser, setup, scenario):
    with PrefixProxy(setup.start().port) as proxy:
        url = f"http://127.0.0.1:{proxy.server_port}{PREFIX}/"
        browser.open(url)
        await_temperature(browser, scenario, 55)
        assert browser.evaluate("document.querySelector('header a').href") == f"{url}metrics"
        browser.evaluate("document.querySelector('#summary a').click(), window.isFirstLoad = true")
        assert text_of(browser, ":target h3").startswith("GPU 0")
        proxy.edit = lambda *_: (503, b'{"message": "error trying to reach service"}')
        await_text(browser, "#age", "The agent is unreachable (HTTP 503).")
        proxy.edit = lambda *_: (200, b"<main>Please log in</main>")
        await_text(browser, "#age", "something else answers")
        assert "55 °C" in text_of(browser, "#gpus") and browser.evaluate("window.isFirstLoad")
        # As after an upgrade that changes the script.
        proxy.edit = lambda status, body: (status, body.replace(b'data-assets="', b'data-assets="new'))
        await_temperature(browser, scenario, 56)
        assert browser.evaluate("!window.isFirstLoad")


def test_with_tls_and_a_password_in_the_address(browser, setup, scenario):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
        " -keyout tls.key -out tls.crt"
    )
    subprocess.run(command.split(), cwd=setup.folder, check=True, capture_output=True)
    (setup.folder / "web.yml").write_text(WEB_CONFIG)
    agent = setup.start(f"--web.config.file={setup.folder / 'web.yml'}")
    browser.call("Security.setIgnoreCertificateErrors", ignore=True)
    browser.call("Page.navigate", url=f"https://ada:sesame@127.0.0.1:{agent.port}/")
    for degrees in (55, 56):
        await_temperature(browser, scenario, degrees)


def test_without_scripts_it_reloads_and_still_marks_old_figures(browser, setup, scenario):
    agent = setup.start()
    browser.call("Emulation.setScriptExecutionDisabled", value=True)
    try:
        open_page(browser, agent)
        await_temperature(browser, scenario, 55, hurry=False)
        assert browser.evaluate("document.documentElement.className") == ""
        assert has_green(browser) and text_of(browser, "#age") == ""
        # As if the reload hung for 15 s.
        browser.call("Page.stopLoading")
        browser.evaluate("document.getAnimations().forEach(it => it.finish())")
        assert "over 15 s old" in text_of(browser, "#age") and not has_green(browser)
    finally:
        browser.call("Emulation.setScriptExecutionDisabled", value=False)

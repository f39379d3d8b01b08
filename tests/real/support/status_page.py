"""Reading the status page in a browser."""

import json

from support.agent import Agent
from support.browser import Browser
from support.processes import eventually


def open_page(browser: Browser, agent: Agent, width: int = 1280) -> Agent:
    browser.open(f"http://127.0.0.1:{agent.port}/", width=width)
    return agent


def text_of(browser: Browser, selector: str) -> str:
    """The visible text of the first match, on one line."""
    text = browser.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText ?? ''")
    return " ".join(text.split())


def rows_of(browser: Browser, table: str) -> list[list[str]]:
    return browser.evaluate(
        f"[...document.querySelectorAll('#{table} tbody tr')].map(r => [...r.cells].map(c => c.innerText))"
    )


def await_text(browser: Browser, selector: str, wanted: str, hurry: bool = True) -> str:
    """With `hurry`, the page asks the agent at once, as it does when its tab is shown again."""

    def shown() -> str:
        if hurry:
            browser.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        text = text_of(browser, selector)
        assert wanted in text, text
        return text

    return eventually(wanted, shown)

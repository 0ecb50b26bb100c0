"""Chromium, opening reports from disk with no network. The tests use it too."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright


def chromium_path() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    if (path := chromium_path()) is None:
        raise SystemExit("Chromium is not installed. Install the `chromium` package.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=flags) as browser,
    ):
        yield browser


class Tab:
    """A page that records what it loads, and any error or request that leaves the disk."""

    def __init__(self, browser: Browser, width: int = 1280, height: int = 800, scale: float = 1) -> None:
        viewport = {"width": width, "height": height}
        self.page: Page = browser.new_page(viewport=viewport, device_scale_factor=scale, offline=True)
        self.loaded: list[str] = []
        self.problems: list[str] = []
        self.page.on("request", lambda request: self._requested(request.url))
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("console", lambda message: self.problems.append(message.text))

    def _requested(self, url: str) -> None:
        if url.startswith("file:"):
            self.loaded.append(url)
        elif not url.startswith(("data:", "blob:")):
            self.problems.append(f"It asked for {url}")

    def open(self, path: Path, choices: str = "") -> Page:
        self.loaded.clear()
        if self.page.goto(f"{path.absolute().as_uri()}#{choices}") is None:
            # The page was open already, and hears of its new address only a moment later.
            self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return self.drawn()

    def drawn(self) -> Page:
        """Wait until every panel shows the current choices."""
        self.page.wait_for_function("!document.querySelector('[aria-busy=true]')")
        return self.page

    def close(self) -> None:
        self.page.close()

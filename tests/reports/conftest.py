"""Reports that several test files read, and the browser that opens them."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from benchmarks.browser import Tab, chromium, chromium_path
from eigenhouse.ingest import ingest_metadata
from eigenhouse.reports import build_report
from eigenhouse.reports.pages import plan_pages
from tests.reports.built import Built
from tests.reports.study import publish_study, text_of
from tests.support.demo import made_once

EXAMPLE = Path(__file__).parents[2] / "examples" / "report"
# A page is open too briefly to repay the work of V8's optimizing compilers.
_NO_OPTIMIZING = "--js-flags=--no-maglev --no-turbofan"
_TAB = pytest.StashKey[Tab]()


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The report of `publish_study`, with a loss curve and the example page, in an awkward folder."""
    out = "it's a report (1)"

    def make(root):
        publish_study(root / "warehouse")
        (root / "curve.csv").write_text("step,loss,test_acc,lr\n0,4,0.1,3\n5,9,,9\n10,2,,2\n100,0.01,0.9,1\n")
        ingest_metadata(root / "curve.csv", warehouse=root / "warehouse", model="run")
        build_report(root / out, warehouse=root / "warehouse", pages=EXAMPLE)

    root = made_once(tmp_path_factory, "report-study", make)
    return Built(root / "warehouse", root / out)


@pytest.fixture(scope="session")
def demo(demo_warehouse, tmp_path_factory):
    """The report of the tiny demo, which has every page."""
    build = partial(build_report, warehouse=demo_warehouse)
    return Built(demo_warehouse, made_once(tmp_path_factory, "demo-report", build))


@pytest.fixture
def only_pages(monkeypatch):
    """Call it with the kinds of page that a test reads, and the test's later reports have no others."""

    def keep(*kinds):
        def planned(*given):
            return [page for page in plan_pages(*given) if page.kind in kinds]

        monkeypatch.setattr("eigenhouse.reports.build.plan_pages", planned)

    return keep


@pytest.fixture
def overview(only_pages, tmp_path):
    """Build the overview of this test's warehouse. Returns its words."""
    only_pages("index")
    return lambda: text_of(build_report(tmp_path / "out"))


@pytest.fixture
def tab(request):
    """A page without a network. Anything that it logs, throws or requests fails the test."""
    opened = _shared_tab(request.node.getparent(pytest.Dir))
    size = opened.page.viewport_size
    yield opened
    try:
        opened.page.goto("about:blank")
        opened.page.set_viewport_size(size)
        opened.page.emulate_media(media="null")
        opened.page.mouse.move(0, 0)
    finally:
        problems, opened.problems = opened.problems, []
    assert problems == []


def _shared_tab(folder):
    """A new tab takes over a second to compile Vega, so this folder's tests share one.

    It is closed after them, since Playwright keeps an event loop running, which other tests would meet.
    """
    if chromium_path() is None:
        reason = "Chromium is not installed"
        (pytest.fail if os.environ.get("EIGENHOUSE_REQUIRE_BROWSER") else pytest.skip)(reason)
    if _TAB not in folder.stash:
        stack = ExitStack()
        folder.addfinalizer(stack.close)
        folder.stash[_TAB] = Tab(stack.enter_context(chromium(_NO_OPTIMIZING)))
        stack.callback(folder.stash.__delitem__, _TAB)
    return folder.stash[_TAB]

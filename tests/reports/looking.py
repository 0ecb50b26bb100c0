"""Ways to read a page that is open in the browser."""

from pytest import approx

# What each panel says its SQL is, beside the rows that it was given.
SHOWN = """() => panels.flatMap((panel) => Array.from(panel.results, ([name, { rows }]) => ({
    panel: panel.element.dataset.panel,
    sql: panel.element.querySelector(`.query[data-query="${name}"] code`).textContent,
    rows,
})))"""
_BLANK = ".panel:not(.is-empty) .chart:not(:has(svg .role-mark *, canvas))"
# The records behind the marks that Vega has drawn in a named layer.
_MARKS = """([id, name]) => {
    const marks = (node) => RegExp(`^${name}(_[0-9])?_marks$`).test(node.name)
        ? node.items : (node.items ?? []).flatMap(marks);
    const view = panels.find((panel) => panel.element.dataset.panel === id).view;
    return marks(view.scenegraph().root).map((item) => ({ ...item.datum }));
}"""


def marks(page, panel, layer):
    return page.evaluate(_MARKS, [panel, layer])


def chart(page, panel):
    return page.locator(f"[data-panel={panel}] .chart")


def choose(tab, **labels):
    for control, text in labels.items():
        tab.page.locator(f"[data-control={control}] select").select_option(label=text)
    return tab.drawn()


def assert_rows_follow_sql(page, built):
    """Hold every panel of a page to its SQL."""
    for shown in page.evaluate(SHOWN):
        sql = shown["sql"]
        rows, expected = (sorted(one, key=_keys) for one in (shown["rows"], built.records(sql)))
        assert len(rows) == len(expected), sql
        for row, wanted in zip(rows, expected, strict=True):
            assert row == wanted or row == approx(wanted), sql


def _keys(row):
    return [f"{value:.5g}" if isinstance(value, float) else str(value) for _, value in sorted(row.items())]


def assert_every_page_draws(tab, built):
    for path in sorted(built.folder.glob("*.html")):
        page = tab.open(path)
        assert page.locator(_BLANK).count() == 0, path
        assert "could not be drawn" not in page.inner_text("main"), path
        assert_rows_follow_sql(page, built)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def download(page, panel, kind):
    with page.expect_download() as started:
        page.locator(f"[data-panel={panel}] .actions").get_by_text(kind).click()
    return started.value


def rows_of(page, panel):
    """Return the rows of a panel's first dataset."""
    return next(shown["rows"] for shown in page.evaluate(SHOWN) if shown["panel"] == panel)


def cells(page, panel):
    """Return the text of a table's visible rows."""
    rows = page.locator(f"[data-panel={panel}] tbody tr:visible")
    return rows.evaluate_all("(rows) => rows.map((row) => Array.from(row.cells, (cell) => cell.innerText))")


def try_every_selector(tab, built, most=3):
    """Set each selector to some of its options, the last first, and check every panel against its SQL."""
    for select in tab.page.locator("select").all()[::-1]:
        n_options = select.locator("option").count() if select.is_enabled() else 0
        for index in sorted({*range(1, n_options, max(1, n_options // most)), *range(n_options)[-1:]}):
            select.select_option(index=index)
            tab.drawn()
        assert_rows_follow_sql(tab.page, built)
    for switch in tab.page.locator(".switch input").all():
        switch.click()
        assert "could not be drawn" not in tab.drawn().inner_text("main")

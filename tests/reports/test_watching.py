"""`report --watch`, with a page open in Chromium."""

import pytest

from eigenhouse.warehouse import remove
from tests.reports.study import spectrum
from tests.support.rows import put
from tests.support.watching import between_looks, settling


def store(model, step):
    rows = [spectrum(matrix, [3 + step, 1], layer=layer) for matrix in ("W_in", "W_out") for layer in (0, 1)]
    put(model, f"s{step}", step=step, facts={"n_layers": 2}, weight_spectra=rows)


@pytest.mark.browser
def test_an_open_page_shows_new_checkpoints_and_keeps_its_selection(
    cli, monkeypatch, tab, tmp_path, only_pages
):
    only_pages("dimensionality")
    for step in range(3):
        store("run", step)
    slider = "document.querySelector('[data-control=checkpoint] input')"

    def script():
        yield
        page = tab.open(next((tmp_path / "report").glob("dimensionality-run*")))
        selector = page.locator("[data-control]:has(select:enabled):visible").first
        name = selector.get_attribute("data-control")
        before = page.evaluate(f"state.{name}")
        selector.locator("select").select_option(
            index=selector.locator("select").evaluate("s => +!s.selectedIndex")
        )
        assert (chosen := page.evaluate(f"state.{name}")) != before
        store("run", 3)
        yield from settling()
        page.wait_for_function(f"() => {slider}?.max === '3'")
        assert tab.drawn().evaluate(f"[state.{name}, {slider}.value]") == [chosen, "3"]

    between_looks(monkeypatch, script())
    ran = cli("report", "--watch", "--out", tmp_path / "report")
    assert ran.code == 0
    assert "Warning" not in ran.err


def test_it_begins_with_no_warehouse_sees_a_removal_and_a_plain_report_does_not_poll(
    cli, monkeypatch, tmp_path
):
    index, stamp = tmp_path / "report/index.html", tmp_path / "report/assets/build.js"

    def script():
        yield
        store("arrival", 0)
        yield from settling()
        assert "arrival" in index.read_text()
        remove("arrival")
        yield from settling()
        assert "arrival" not in index.read_text()
        assert stamp.read_text().split('"')[1] in index.read_text()

    between_looks(monkeypatch, script())
    assert cli("report", "--watch", "--out", index.parent).code == 0
    assert cli("report", "--out", index.parent).code == 0
    assert "data-build" not in index.read_text()
    assert not stamp.exists()

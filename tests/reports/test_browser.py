"""Reports in real Chromium, opened from disk with no network."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from pytest import approx

from eigenhouse.ingest import ingest_metadata
from eigenhouse.reports import build_report
from eigenhouse.warehouse import label
from tests.reports.built import Built
from tests.reports.looking import (
    SHOWN,
    assert_every_page_draws,
    assert_rows_follow_sql,
    chart,
    choose,
    download,
    marks,
    try_every_selector,
)
from tests.reports.study import STEPS, spectrum
from tests.support.rows import put

pytestmark = pytest.mark.browser


def test_every_page_fits_a_narrow_window_and_shows_the_rows_of_its_sql(tab, study):
    tab.page.set_viewport_size({"width": 380, "height": 700})
    assert_every_page_draws(tab, study)


def test_every_page_of_the_demo_draws(tab, demo):
    folder = demo.folder
    kinds = {path.stem.partition("-")[0] for path in folder.glob("*.html")}
    assert kinds == {*"index compare heads two context changes runs training dimensionality guide".split()}  # noqa: SIM905
    assert_every_page_draws(tab, demo)
    page = tab.open(next(folder.glob("training-tiny*")))
    assert all(
        phase in chart(page, "variance").text_content() for phase in ("pretrain", "anneal", "long-context")
    )
    assert page.locator("[data-control=spacing]").count() == 0  # steps restart


def test_the_slider_moves_the_marker_and_redraws_the_spectrum(tab, study):
    page = tab.open(study.page("dimensionality-run"))
    page.locator("[data-control=checkpoint] input").focus()
    for place in (2, 1, 0):
        page.keyboard.press("ArrowLeft")
        tab.drawn()
        where = f"model = 'run' and checkpoint = 'step{STEPS[place]}' and matrix = 'W_in' and layer = 0"
        sql = f"select singular_values, participation_ratio from weight_spectra where {where}"
        ((values, ratio),) = study.fetch(sql)
        assert [bar["singular_value"] for bar in marks(page, "spectrum", "bars")] == approx(values)
        assert f"Participation ratio {ratio:.2f} of 8" in chart(page, "spectrum").text_content()
        assert [marker["x"] for marker in marks(page, "trajectory", "marker")] == [place]
        current = {dot["matrix"]: dot["participation_ratio"] for dot in marks(page, "trajectory", "current")}
        assert current["W_in"] == approx(ratio)


@pytest.mark.parametrize("prefix", ["compare", "training-run", "dimensionality-run", "heads-run"])
def test_every_selector_keeps_charts_in_step_with_their_sql(tab, study, prefix):
    page = tab.open(study.page(prefix), "group=attention")
    assert page.locator("select").count()
    try_every_selector(tab, study)


def test_groups_and_ticks_choose_the_lines_and_survive_a_reload(tab, study):
    page = tab.open(study.page("dimensionality-run"))
    assert page.locator("[data-control=head] select").is_disabled()
    choose(tab, group="Attention", layer="2", head="1")
    page.get_by_role("checkbox", name="W_V").uncheck()
    page.wait_for_url("**/*not-matrices=W_V*")
    page.reload()
    lines = {(dot["matrix"], dot["layer"]) for dot in marks(tab.drawn(), "trajectory", "current")}
    assert lines == {("W_Q", 2), ("W_K", 2), ("W_O", 2)}
    assert "W_Q, layer 2, head 1 at step143000" in chart(page, "spectrum").text_content()


def test_a_query_head_shows_the_keys_that_it_shares(tab, study):
    tab.open(study.page("dimensionality-shared"))
    page = choose(tab, group="Attention", head="3", matrix="W_K")
    assert [bar["singular_value"] for bar in marks(page, "spectrum", "bars")] == [7, 2]
    assert "KV head 1" in chart(page, "spectrum").text_content()


def test_zeros_and_missing_spectra_are_named_not_drawn(tab, study):
    page = tab.open(study.page("dimensionality-shared"))
    page.get_by_label("Log scale").check()
    assert [bar["singular_value"] for bar in marks(tab.drawn(), "spectrum", "bars")] == [3]
    assert "Zeros are not drawn" in chart(page, "spectrum").text_content()
    choose(tab, matrix="W_out")
    assert "all zero" in page.locator("[data-panel=spectrum] .message").inner_text()
    assert not chart(page, "spectrum").is_visible()


def test_a_thinned_spectrum_says_so_and_keeps_the_whole_ratio(tab, study):
    page = tab.open(study.page("dimensionality-wide"))
    sql = "select participation_ratio from weight_spectra where model = 'wide' and matrix = 'W_in'"
    ((ratio,),) = study.fetch(f"{sql} and layer = 0")
    text = chart(page, "spectrum").text_content()
    assert f"Participation ratio {ratio:.2f} of 300" in text and "Thinned to 128 bars" in text


def test_clicking_a_head_shows_it(tab, study):
    page = tab.open(study.page("heads-run"))
    cells = marks(page, "map", "cells")
    at = "model = 'run' and checkpoint = 'step143000'"
    sql = f"select layer, head from head_taxonomy where {at} order by abs(r_q) + abs(r_k) limit 1"
    ((layer, head),) = study.fetch(sql)
    place = next(index for index, cell in enumerate(cells) if (cell["layer"], cell["head"]) == (layer, head))
    chart(page, "map").locator(".cells_marks path").nth(place).click()
    shown = {entry["panel"]: entry["rows"] for entry in tab.drawn().evaluate(SHOWN)}
    sql = f"select r_q from qk_pca where {at} and layer = {layer} and head = {head}"
    assert [row["r_q"] for row in shown["joint"]] == [r for (r,) in study.fetch(f"{sql} order by pc")]
    assert f"Layer {layer}, head {head}" in chart(page, "joint").text_content()
    assert "No points were sampled" in page.locator("[data-panel=pc0-pc1] .message").inner_text()


def test_the_depth_heatmap_labels_its_cells_and_has_a_legend_and_tooltips(tab, study):
    page = tab.open(study.page("compare"))
    sql = "select mean_r_q from position_by_depth where checkpoint = 'step143000'"
    numbers = chart(page, "r-q-by-depth").locator(".role-mark.mark-text text").all_text_contents()
    assert sorted(n for n in numbers if n != "–") == sorted(f"{r:.2f}" for (r,) in study.fetch(sql))
    gradient = chart(page, "r-q-by-depth").locator(".role-legend-gradient path")
    assert gradient.get_attribute("fill").startswith("url(#")
    chart(page, "r-q-by-depth").locator(".role-mark.mark-rect path").first.hover(force=True)
    assert "step143000" in page.locator("#vg-tooltip-element").inner_text()


def test_downloads_hold_what_is_shown(tab, study, cli):
    page = tab.open(study.page("training-run"))
    page.locator("[data-panel=variance]").get_by_text("SQL").click()
    sql = page.locator("[data-panel=variance] .query pre").inner_text()
    expected = json.loads(cli("sql", sql, "-w", study.warehouse, "--format", "json").out)
    rows = list(
        csv.DictReader(io.StringIO(download(page, "variance", "CSV").path().read_bytes().decode("utf-8-sig")))
    )
    column = "mean_explained_variance"
    assert [float(row[column]) for row in rows] == approx([row[column] for row in expected])
    assert [row["phase"] for row in rows] == [""] * len(STEPS)
    assert (
        "PC0 explained variance"
        in ElementTree.fromstring(download(page, "variance", "SVG").path().read_bytes()).itertext()
    )
    assert download(page, "variance", "PNG").path().read_bytes().startswith(b"\x89PNG")


def test_odd_names_stay_text(tab, warehouse, tmp_path):
    names = ["</script><b>x", "a/b", "it's", "模型", '=1+"1"\\']
    head = {"layer": 0, "head": 0, "pc": 0, "r_q": 0.5, "r_k": -0.2, "explained_variance": 0.3}
    for name in names:
        put(name, name, names[0], qk_pca=[head])
    for step, name in enumerate(names):
        put(names[0], name, names[0], qk_pca=[head], phase=name, step=step)
        put(names[0], name, weight_spectra=[spectrum(matrix, [2, 1], layer=0) for matrix in names])
    label(names[0], note="Toy <b>note")
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["step", *(f"loss {name}" for name in names)], [0, *range(5)], [1, *range(5)]]
        )
    ingest_metadata(tmp_path / "log.csv", model=names[0], table="it's <b>")
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "odd.sql").write_text(r"""select model as "a.b['""\", r_q as "<b>" from qk_pca""")
    (tmp_path / "own" / "odd.j2").write_text(
        "{% set x = rows[0] | first %}{{ scatter(x, '<b>', x) }}{{ table() }}"
    )
    folder = build_report(tmp_path / "out", pages=tmp_path / "own").parent
    assert len(list(folder.glob("heads-*.html"))) == len(names)
    built = Built(warehouse, folder)
    for pattern in (
        "index*",
        "page-*",
        "runs*",
        "changes-*",
        "training-*",
        "dimensionality-*",
        "heads-it-s*",
        "compare-*",
    ):
        page = tab.open(next(folder.glob(pattern)))
        assert page.locator("b:not(.warnings > ul > li > b, .meaning > b)").count() == 0
        assert_rows_follow_sql(page, built)
    assert all(name in chart(page, "r-q-by-depth").text_content() for name in names)
    rows = csv.DictReader(
        io.StringIO(download(page, "r-q-by-depth", "CSV").path().read_bytes().decode("utf-8-sig"))
    )
    assert {row["model"] for row in rows} == {*names[:-1], f"'{names[-1]}"}


def test_a_report_without_its_data_says_so(tab, tmp_path):
    put(weight_spectra=[spectrum("W_in", [2, 1], layer=0)])
    folder = build_report(tmp_path / "out").parent
    (folder / "data").rename(folder / "elsewhere")
    page = tab.open(next(folder.glob("dimensionality-*")))
    assert "Copy the report's whole folder" in page.locator("[data-panel=spectrum] .message").inner_text()
    tab.problems.clear()

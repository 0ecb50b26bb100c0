"""Charts whose scales, keys or cells could lead a reader astray."""

import struct
import zlib

import pytest
from pytest import approx

from benchmarks.synthetic import Shape, publish_suite
from eigenhouse.reports import build_report
from eigenhouse.reports.reading.queries import select
from tests.reports.looking import assert_rows_follow_sql, cells, chart, choose, download, marks, rows_of
from tests.support.metadata import store_table
from tests.support.rows import fetch

pytestmark = pytest.mark.browser


def domain(page, panel, scale):
    view = f"panels.find((panel) => panel.element.dataset.panel === '{panel}').view"
    return page.evaluate(f"{view}.scale('{scale}').domain()")


def test_a_shallow_model_fills_its_row_and_each_kind_of_mean_is_offered(tab, demo):
    page = tab.open(demo.page("compare-pydoc-16x512"))
    spans = [
        (c["start"], c["end"]) for c in marks(page, "r-q-by-depth", "cells") if c["model"] == "SmolLM2-135M"
    ]
    assert spans == [approx((n / 3, (n + 1) / 3)) for n in range(3)]
    for label, column in (("Centred", "centred"), ("RoPE only", "rope_only"), ("Excess", "excess")):
        choose(tab, basis=label)
        sql = f"select mean_{column}_r_k from position_by_depth where model = 'pythia-70m' order by depth_bin"
        drawn = [cell for cell in marks(page, "r-k-by-depth", "cells") if cell["model"] == "pythia-70m"]
        assert [cell[f"mean_{column}_r_k"] for cell in drawn] == approx([r for (r,) in demo.fetch(sql)])
        assert ("gpt2" in chart(page, "r-k-by-depth").text_content()) == (column == "centred")


def test_an_updates_rank_is_a_share_of_what_its_shape_allows(tab, demo):
    page = tab.open(demo.page("changes-smol"))
    sql = "select avg(participation_ratio) from weight_changes where matrix = 'W_Q' and layer = 0"
    ((ratio,),), ((change,),) = (
        demo.fetch(one) for one in (sql, "select relative_change from changes_by_model")
    )
    (cell,) = (c for c in marks(page, "update-rank", "cells") if (c["matrix"], c["depth_bin"]) == ("W_Q", 0))
    assert cell["share_of_rank"] == approx(ratio / 16)
    assert f"{ratio:.0f}of 16" in chart(page, "update-rank").text_content()
    assert f"The relative change of all the weights is {100 * change:.2g}%" in page.inner_text("main")


def test_a_log_scale_leaves_out_0_and_only_drawn_runs_set_the_key(tab, warehouse, tmp_path):
    publish_suite(warehouse, [Shape(name, 1, 1, 4, (0, 10, 20)) for name in ("a1", "a2", "b1", "b2", "c1")])
    ends = {"a1": (1, 10), "a2": (2, 20), "b1": (3, 100), "b2": (4, 110), "c1": (0, 0)}
    rows = (f"{m},{10 * n},{value},\n" for m, its in ends.items() for n, value in enumerate((0, *its)))
    store_table("log", "model,step,gain,other\n" + "".join(rows))
    store_table("settings", "model,size\na1,small\na2,small\nb1,large\nb2,large\nc1,idle\n")
    store_table("lone", "model,step,lone\nd,0,1\nd,10,2\n")
    publish_suite(warehouse, [Shape("d", 1, 1, 4, (0, 10))])
    page = tab.open(
        build_report(tmp_path / "out").with_name("runs.html"), "curve=log.gain&setting=size&scale=log"
    )
    for panel in ("every-run", "groups"):
        low, high = domain(page, panel, "y")
        assert 0.5 < low < 1.5 and 105 < high < 200
        assert (
            "size small" in chart(page, panel).text_content()
            and "idle" not in chart(page, panel).text_content()
        )
    choose(tab, curve="lone, from lone")
    assert page.evaluate("state.setting") == ""
    assert choose(tab, curve="gain, from log").evaluate("state.setting") == "size"


def test_a_click_beside_a_point_opens_its_own_layer_and_the_slider_moves_no_axis(tab, study):
    page = tab.open(study.page("dimensionality-run"))
    before = domain(page, "spectrum", "y")
    page.locator("[data-control=checkpoint] input").fill("0")
    assert domain(tab.drawn(), "spectrum", "y") == before
    page.get_by_role("checkbox", name="Log scale").check()
    before = domain(tab.drawn(), "spectrum", "y")
    page.locator("[data-control=checkpoint] input").fill("3")
    assert domain(tab.drawn(), "spectrum", "y") == before
    place = next(
        n
        for n, dot in enumerate(marks(page, "by-layer", "targets"))
        if (dot["matrix"], dot["layer"]) == ("W_out", 2)
    )
    chart(page, "by-layer").locator(".targets_marks path").nth(place).click(
        position={"x": 4, "y": 11}, force=True
    )
    assert tab.drawn().evaluate("state.layer") == 2


def test_a_diverged_run_leads_the_overview_and_is_marked_by_layer(tab, demo):
    found = demo.fetch("select step, kind, layer from incidents where model = 'lr10.0-seed0' order by place")
    page = tab.open(demo.page("index"))
    assert f"What went wrong first in lr10.0-seed0 (toy)\n\nAt step {found[0][0]}" in page.inner_text(
        ".headlines li"
    )
    page = tab.open(demo.page("training-lr10"))
    assert [(int(step), kind) for step, kind, *_ in cells(page, "incidents")] == [row[:2] for row in found]
    crosses = {(cross["step"], cross["kind"], cross["layer"]) for cross in marks(page, "by-depth", "crosses")}
    assert crosses == {row for row in found if row[2] is not None} != set()
    page = tab.open(demo.page("runs"), "curve=attention_by_checkpoint.logit_spread.pydoc-16x128&of_layer=1")
    assert [row[0] for row in cells(page, "incidents")] == ["lr10.0-seed0 toy"]
    sql = "select max(logit_spread) from head_attention join checkpoints using (model, checkpoint) "
    sql += "where model = 'lr10.0-seed0' and layer = 1 group by step order by step"
    assert [(row["value"],) for row in rows_of(page, "every-run")] == demo.fetch(sql)
    assert_rows_follow_sql(page, demo)


def test_estimates_are_told_from_effects_and_a_pattern_has_its_tokens(tab, demo):
    page = tab.open(demo.page("heads-tiny"))
    sql = "select layer, head, effect from head_effects where effect not null and intervention = 'mean' "
    sql += "and model = 'tiny-rope-lm' and checkpoint = 'long-context-step-4'"
    filled = {(dot["layer"], dot["head"], dot["effect"]) for dot in marks(page, "largest-effects", "dots")}
    assert filled == set(demo.fetch(sql)) and len(filled) < len(rows_of(page, "largest-effects"))
    assert sum(dot["share"] for dot in marks(page, "frequencies", "dots")) == approx(2)
    page = tab.open(demo.page("heads-gpt2"), "layer=1&head=1")
    sql = "select position, key_position, weight from attention_patterns "
    sql += "where layer = 1 and head = 1 order by all"
    drawn = [(c["position"], c["key_position"], approx(c["weight"])) for c in marks(page, "pattern", "cells")]
    assert drawn == demo.fetch(sql)
    sql = "select score from head_composition where layer = 1 and head = 1"
    assert {(dot["score"],) for dot in marks(page, "reads-from", "dots")} == set(demo.fetch(sql))


def test_a_png_carries_its_resolution(tab, study):
    png = download(tab.open(study.page("training-run")), "variance", "PNG").path().read_bytes()
    kind, across, up, unit, checksum = struct.unpack(">4sIIBI", png[37:54])
    assert (kind, across, unit, checksum) == (b"pHYs", up, 1, zlib.crc32(png[37:50]))
    assert struct.unpack(">I", png[16:20])[0] / across / 0.0254 == approx(5.5, abs=0.05)


def test_the_sql_that_is_shown_breaks_no_line_inside_quotes():
    columns = f"'{'a b ' * 40}' as \"{'c d ' * 30}\", 1 as {'e' * 60}"
    shown = select(columns, "range(1)", [], "all").shown
    assert fetch(shown) == [("a b " * 40, 1)] and "c d " * 30 in shown and shown.count("\n") > 2


def test_rows_that_are_stored_with_lists_are_in_the_order_that_is_shown():
    source = "(values ('W_V', [3]), ('W_K', [1, 2])) as spectra (matrix, ranks)"
    query = select("matrix", source, [], "matrix, rank", lists={"rank": "ranks"})
    assert fetch(query.stored) == [("W_K", [1, 2]), ("W_V", [3])]
    assert fetch(query.shown) == [("W_K", 1), ("W_K", 2), ("W_V", 3)]

"""A measure that a plugin or a view declares is in the report, with nothing more."""

import pytest
from pytest import approx

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.analyzers import plugins
from eigenhouse.reports import build_figures, build_report
from eigenhouse.warehouse import Column
from eigenhouse.warehouse.storage.project_settings import ProjectSettings, write_project_settings
from eigenhouse.warehouse.storage.store import Store
from tests.reports.built import Built
from tests.reports.looking import assert_every_page_draws, cells, chart, choose, marks
from tests.reports.study import text_of
from tests.support.documents import code_blocks
from tests.support.measures import OF_HEADS, heads, own_table
from tests.support.models import save_ids, tiny_model
from tests.support.rows import fetch, put

pytestmark = pytest.mark.browser


def drawn(page, panel, layer, *fields):
    return sorted(tuple(mark[field] for field in fields) for mark in marks(page, panel, layer))


def test_the_manuals_plugin_reaches_every_view_the_head_map_and_the_curves(
    tab, tmp_path, warehouse, monkeypatch
):
    monkeypatch.setattr(plugins, "_loaded", {})
    (tmp_path / "head_norms.py").write_text(code_blocks("docs/extending.md", "python")[0])
    model, ids = tiny_model("llama"), save_ids(tmp_path / "ids.npy")
    for step in (1, 2):
        options = {
            "model": "m",
            "checkpoint": f"step{step}",
            "step": step,
            "token_ids": ids,
            "analyzers": "head_norms",
        }
        ingest_model(model, plugin=tmp_path / "head_norms.py", **options)
        model.model.layers[0].self_attn.v_proj.weight.data *= 2
    last = fetch("select layer, head, output_norm from head_norms where checkpoint = 'step2' order by all")
    by_layer = fetch("select checkpoint, layer, avg(output_norm) from head_norms group by all order by all")
    whole = fetch("select checkpoint, avg(output_norm) from head_norms group by all order by all")
    assert fetch("select layer, head, value from head_measures where step = 2 order by all") == last
    assert fetch("select checkpoint, layer, value from layer_measures order by all") == by_layer
    assert fetch("select checkpoint, value from curves order by all") == whole
    doubled = "select value_b / value_a from compare_heads('m', 'step1', 'm', 'step2') where layer = 0"
    assert [ratio for (ratio,) in fetch(doubled)] == approx([2] * model.config.num_attention_heads, rel=1e-4)

    built = Built(warehouse, build_report(tmp_path / "out").parent)
    page = tab.open(built.page("heads"))
    assert drawn(page, "map", "cells", "layer", "head", "value") == last
    assert "Output norm. Mean norm of the head's output." in page.inner_text("main")
    assert len(cells(page, "of-head_norms")) == len(last)
    page = tab.open(built.page("training"))
    assert drawn(page, "measure", "lines", "checkpoint", "value") == whole
    assert drawn(page, "by-depth", "cells", "checkpoint", "layer", "value") == by_layer
    assert "Output norm" in chart(page, "measure").text_content()
    assert "Mean norm of the head" in text_of(built.page("guide"))


def test_any_name_a_split_a_clash_and_measures_of_weights(tab, warehouse, tmp_path):
    odd = 'it\'s  "<b>odd</b>"' + " and long" * 9
    peak = Column("peak", "double", "The top.", scale="log", combine="largest")
    tables = {
        "map": own_table("map", odd, "value", "shared", peak),
        "effects": own_table("effects", "harm", key=(*OF_HEADS, "how"), split_by="how"),
        "sizes": own_table("sizes", "shared", key=("model", "checkpoint", "layer", "head")),
    }

    def store(model, step, name, rows, probe="p"):
        at = {"step": step, "facts": {"n_layers": 1, "n_heads": 2}}
        put(model, f"step{step}", probe, analyzer=name, declared=[tables[name]], **{name: rows}, **at)

    for step in (1, 2):
        store(
            "m", step, "map", heads(**dict.fromkeys([odd, "value", "shared"], (1.0, step)), peak=[-1, step])
        )
        store("m", step, "effects", heads(harm=[1.0, 3.0 * step], how=["a'b"] * 2))
        store("unprobed", step, "sizes", heads(shared=[2.0, 4.0 * step]), None)
    built = Built(warehouse, build_report(tmp_path / "out").parent)
    assert_every_page_draws(tab, built)
    page = tab.open(built.page("heads-m"))
    assert drawn(choose(tab, colour="Harm (a'b)"), "map", "cells", "value") == [(1,), (6,)]
    assert drawn(choose(tab, colour="Peak"), "map", "cells", "value") == [(-1,), (2,)]
    assert page.locator("main b", has_text="<b>odd</b>").count() == 1
    tab.open(built.page("training-m"))
    assert drawn(choose(tab, measure="Harm (a'b)"), "measure", "lines", "value") == [(2,), (3.5,)]
    page = tab.open(built.page("training-unprobed"))
    assert drawn(page, "measure", "lines", "measure", "value") == [("sizes.shared", 3), ("sizes.shared", 5)]
    assert len(build_figures("measure#measure=peak", tmp_path / "figures", model="m")) == 2


def test_a_views_measure_is_computed_from_jobs_that_the_page_does_not_show(tab, warehouse, tmp_path, caplog):
    for step, entropy in ((1, 1.0), (2, 5.0)):
        put(checkpoint=f"step{step}", step=step, head_attention=heads(entropy=[entropy]))
    view = """-- Grain: model, checkpoint, probe, layer, head
-- Measures:
select model, checkpoint, probe, layer, head, entropy - min(entropy) over () as rise from head_attention"""
    failing = view.replace("entropy - min(entropy) over () as rise", "model::double as bad")
    write_project_settings(Store(), ProjectSettings(views={"mine.sql": view, "bad.sql": failing}))
    built = Built(warehouse, build_report(tmp_path / "out").parent)
    assert drawn(tab.open(built.page("heads"), "colour=rise"), "map", "cells", "value") == [(4,)]
    assert 'measures of main."bad" are left out' in caplog.text

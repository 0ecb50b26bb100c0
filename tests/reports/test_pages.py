"""What the pages of heads, changes and runs show, against SQL that is written apart from theirs."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.bench_report import log_study
from benchmarks.synthetic import Shape, publish_suite, study_suite
from eigenhouse.ingest import ingest_metadata
from eigenhouse.reports import build_report
from eigenhouse.reports.output.templating import display
from tests.reports.built import Built
from tests.reports.looking import (
    assert_rows_follow_sql,
    cells,
    chart,
    choose,
    marks,
    rows_of,
    try_every_selector,
)
from tests.reports.study import text_of
from tests.support.rows import put

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Runs of one shape, which end at different steps."""
    warehouse, runs = tmp_path_factory.mktemp("many") / "warehouse", study_suite(21)
    publish_suite(warehouse, runs)
    log_study(warehouse, runs)
    return Built(warehouse, build_report(warehouse.with_name("out"), warehouse=warehouse).parent)


@pytest.mark.parametrize(
    "prefix", ["heads-tiny", "changes-smol", "changes-lr0", "training-tiny", "runs", "two", "context-smol"]
)
def test_every_selector_keeps_the_demos_panels_in_step_with_their_sql(tab, demo, prefix):
    tab.open(demo.page(prefix))
    try_every_selector(tab, demo)


def test_two_clicks_find_the_head_of_lowest_rank(tab, demo):
    page = tab.open(demo.page("heads-gpt2"), "table=weights")
    page.locator("[data-panel=weights]").get_by_role("button", name="W_O").click(click_count=2)
    sql = (
        "select layer, head, participation_ratio from weight_spectra where model = 'gpt2' and matrix = 'W_O'"
    )
    ranked = demo.fetch(f"{sql} order by 3")
    assert [(row[0], row[1], row[-1]) for row in cells(page, "weights")] == [
        tuple(map(display, r)) for r in ranked
    ]
    page.locator("[data-panel=weights] tbody tr").first.click()
    layer, head, _ = ranked[0]
    where = f"model = 'gpt2' and layer = {layer} and head = {head}"
    masses = [bar["mass"] for bar in marks(tab.drawn(), "by-distance", "bars")]
    ((first_token,),) = demo.fetch(f"select first_token from head_attention where {where}")
    assert sum(masses) == approx(1, abs=1e-4) and masses[-1] == first_token
    stored = demo.fetch(f"select plasticity from head_plasticity where {where} order by bucket")
    assert [(row["plasticity"],) for row in rows_of(page, "plasticity")] == stored
    assert page.locator("[data-panel=weights] tr.chosen").count() == 1


def test_the_map_takes_any_measure(tab, demo):
    queries = {
        "induction": "select layer, head, induction from head_attention where {}",
        "drift_r_k": "select layer, head, drift_r_k from qk_geometry where {}",
        "pr_k": "select layer, head, pr_k from head_profile where {}",
        "moved_v": "select layer, 2 * head + n, relative_distance_from_first "
        "from weight_movement, range(2) as r (n) where {} and matrix = 'W_V'",
    }
    for colour, sql in queries.items():
        page = tab.open(demo.page("heads-tiny"), f"colour={colour}")
        expected = demo.fetch(sql.format("model = 'tiny-rope-lm' and checkpoint = 'long-context-step-4'"))
        assert len(expected) == 8
        drawn = [(cell["layer"], cell["head"], cell["value"]) for cell in marks(page, "map", "cells")]
        assert sorted(drawn) == sorted(expected), colour


def test_the_heads_that_lead_the_table_have_sampled_tokens(tab, study):
    page = tab.open(study.page("heads-run"))
    at = "model = 'run' and checkpoint = 'step143000'"
    sql = f"select distinct layer::text, head::text from qk_projections where {at}"
    sampled = study.fetch(sql)
    assert {tuple(row[:2]) for row in cells(page, "position")[: len(sampled)]} == set(sampled)
    assert rows_of(page, "pc0-pc1")


def test_a_pair_shows_where_the_weights_moved_and_which_heads_changed(tab, demo):
    page = tab.open(demo.page("changes-smol"), "matrix=W_K&measure=r_q")
    moved = demo.fetch("select layer, head, relative_change from weight_changes where matrix = 'W_K'")
    assert [(c["layer"], c["head"], c["value"]) for c in marks(page, "moved-by-head", "cells")] == sorted(
        moved
    )
    call = "compare_heads('SmolLM2-135M', 'main', 'SmolLM2-135M-Instruct', 'main') where measure = 'r_q'"
    changes = demo.fetch(f"select change, q_value < 0.05 from {call}")
    assert [cell["change"] for cell in marks(page, "head-changes", "cells")] == approx(
        [r for r, _ in changes]
    )
    assert len(rows_of(page, "largest-changes")) == sum(is_beyond for _, is_beyond in changes)


def test_a_run_shows_its_speed_and_the_order_of_its_transitions(tab, demo):
    page = tab.open(demo.page("changes-modular"))
    sql = "select relative_distance_from_previous / 100 from movement_by_checkpoint"
    sql += " where model = 'modular-addition'"
    assert [row["speed"] for row in rows_of(page, "speed")] == approx([s for (s,) in demo.fetch(sql)])
    dots = marks(page, "transitions", "dots")
    sql = "select half_step from transitions where model = 'modular-addition' and measure = 'train_accuracy'"
    assert [(dot["half_step"],) for dot in dots if dot["curve"] == "train_accuracy"] == demo.fetch(sql)
    assert [dot["half_step"] for dot in dots] == sorted(dot["half_step"] for dot in dots)


def test_runs_are_grouped_by_a_setting_and_set_against_an_outcome(tab, many):
    page = tab.open(many.page("runs"))
    lines = marks(page, "every-run", "lines")
    rates = dict(many.fetch("select model, lr from settings"))
    assert {(point["model"], float(point["level"])) for point in lines} == set(rates.items())
    at = {step: dict(many.fetch(f"select model, loss from log where step = {step}")) for step in (1000, 2000)}
    (band,) = (b for b in marks(page, "groups", "bands") if (b["step"], b["level"]) == (1000, "0.001"))
    losses = [loss for model, loss in at[1000].items() if rates[model] == 0.001]
    assert (band["low"], band["high"]) == approx(
        [np.mean(losses) + n * np.std(losses, ddof=1) for n in (-1, 1)]
    )
    dots = {dot["model"]: (dot["value"], dot["outcome"]) for dot in marks(page, "outcome", "dots")}
    assert dots == {model: (at[1000][model], at[2000][model]) for model in rates}
    assert (
        f"r = {np.corrcoef(np.transpose(list(dots.values())))[0, 1]:.2f} over 21 runs"
        in chart(page, "outcome").text_content()
    )
    measure, point, n_runs, *_ = cells(page, "correlations-1")[1]
    page.locator("[data-panel=correlations-1] tbody tr").nth(1).click()
    assert f"over {n_runs} runs" in chart(tab.drawn(), "outcome").text_content()
    assert f"{measure.partition(' on ')[0]} at {point}" in chart(page, "outcome").text_content()


def test_many_models_are_filtered_sorted_and_shown_a_screenful_at_a_time(tab, many):
    def labels():
        return [
            text for text in chart(page, "r-q-by-depth").locator("text").all_text_contents() if "run-" in text
        ]

    page = tab.open(many.page("compare"))
    assert labels() == [f"run-{n:03d}" for n in range(16)]
    choose(tab, order="Mean r_q, highest first", **{"from": "17–21 of 21"})
    ranked = many.fetch("select model from model_comparison order by mean_r_q desc")
    assert labels() == [model for (model,) in ranked[16:]]
    choose(tab, only="lr 0.001", order="Grouped by seed")
    assert labels() == [f"run-{2 + 5 * seed:03d} · {seed}" for seed in range(4)]
    assert_rows_follow_sql(page, many)


def test_models_of_one_shape_share_their_pages_and_links_keep_the_model(tab, many):
    page = tab.open(many.page("index"))
    page.get_by_label("Filter the rows").first.fill("run-013")
    page.get_by_role("region", name="Models").get_by_role("link", name="Heads").click()
    for kind in ("Heads", "Training", "Dimensionality", "Changes"):
        if kind != "Heads":
            page.get_by_role("navigation", name="Pages").get_by_role("link", name=kind).click()
        page.wait_for_url(f"**/{many.page(kind.lower()).name}#*model=run-013*")
        assert tab.drawn().locator("h1:visible").inner_text() == "run-013"
        assert_rows_follow_sql(page, many)
    page = tab.open(many.page("dimensionality"), "model=run-013")
    assert {(bar["model"], bar["checkpoint"]) for bar in marks(page, "spectrum", "bars")} == {
        ("run-013", "step2600")
    }
    page.locator(".switcher summary").click()
    page.get_by_role("link", name="run-001").click()
    page.locator("h1:visible", has_text="run-001").wait_for()
    assert {bar["checkpoint"] for bar in marks(tab.drawn(), "spectrum", "bars")} == {"step2100"}
    assert "2,100" in chart(page, "trajectory").text_content()


def test_the_normalized_ratio_and_its_baseline(tab, study):
    page = tab.open(study.page("dimensionality-wide"), "ratio=normalized")
    noise = np.linalg.svd(np.random.default_rng(0).normal(size=(1200, 300)), compute_uv=False)
    (random,) = (p for p in marks(page, "by-layer", "random") if (p["matrix"], p["layer"]) == ("W_in", 0))
    assert random["by_chance"] == approx(noise.sum() ** 2 / (noise**2).sum() / 300, abs=0.002)
    assert random["shown"] == approx(random["participation_ratio"] / 300)
    assert "Random matrix" in chart(page, "by-layer").text_content()
    page.get_by_label("Random baseline").uncheck()
    assert (
        not marks(tab.drawn(), "by-layer", "random")
        and "Random" not in chart(page, "by-layer").text_content()
    )


def test_a_missing_panel_says_why(demo, study):
    assert "Not shown: Against RoPE only. There is no rotation" in text_of(demo.page("heads-gpt2"))
    assert "Not shown: Against RoPE only" not in text_of(demo.page("heads-pythia-70m-pydoc-16x512"))
    assert "Not shown: Loss on the probe. The loss analyzer was not run" in text_of(
        study.page("training-run")
    )


def test_a_narrow_window_keeps_the_heatmaps_names_and_a_printed_page_its_edges(tab, demo):
    tab.page.set_viewport_size({"width": 340, "height": 700})
    page = tab.open(demo.page("compare-pydoc-16x512"))
    box = chart(page, "r-q-by-depth").bounding_box()
    name = chart(page, "r-q-by-depth").get_by_text("SmolLM2-135M-Instruct").bounding_box()
    assert 0 < box["x"] <= name["x"] and box["x"] + box["width"] <= 340
    cropped = """() => Array.from(document.querySelectorAll("table, .chart > *, .scroller")).filter(
        (it) => it.getBoundingClientRect().right > innerWidth || getComputedStyle(it).overflowY == "auto"
    ).length"""
    for prefix in ("index", "heads-gpt2", "changes-smol"):
        tab.page.set_viewport_size({"width": 1280, "height": 700})
        page.emulate_media(media="screen")
        tab.open(demo.page(prefix)).evaluate("dispatchEvent(new Event('beforeprint'))")
        page.evaluate(
            "panels.forEach((panel) => { panel.refresh = () => {} })"
        )  # printing waits for no script
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})
        assert page.evaluate(cropped) == 0, prefix


def test_runs_that_lack_a_log_or_a_setting_or_diverge(tab, warehouse, tmp_path):
    runs = [Shape(f"r{n}", 1, 1, 4, (0, 10)) for n in range(6)]
    publish_suite(warehouse, runs)
    log = "".join(f"r{n},0,9\nr{n},10,{loss}\n" for n, loss in enumerate([1, 2, 4, "NaN", 3]))
    (tmp_path / "log.jsonl").write_text(
        "".join('{{"model": "{}", "step": {}, "loss": {}}}\n'.format(*row.split(",")) for row in log.split())
    )
    (tmp_path / "runs.csv").write_text("model,loss_fn\nr0,ce\nr1,ce\nr2,mse\nr3,mse\n")
    for file in ("log.jsonl", "runs.csv"):
        ingest_metadata(tmp_path / file)
    built = Built(warehouse, build_report(tmp_path / "out", model="r*").parent)
    page = tab.open(built.page("dimensionality"), "model=r5")
    assert marks(page, "trajectory", "current") and page.locator("[data-control=first] select").is_disabled()
    assert page.locator("[data-panel=trajectory] .command").text_content().endswith("--model 'r*'")
    page = tab.open(built.page("runs"))
    assert {(dot["level"], dot["step"]) for dot in marks(page, "groups", "whole")} == {
        ("ce", 0),
        ("ce", 10),
        ("mse", 0),
    }
    tab.open(built.page("runs"), "curve=dimensionality_by_checkpoint.mean_participation_ratio.W_in")
    page.get_by_text("over 4 runs").wait_for()
    assert {dot["model"] for dot in marks(page, "outcome", "dots") if dot["outcome"]} == {
        "r0",
        "r1",
        "r2",
        "r4",
    }


def test_no_changed_head_is_said_of_its_own_pair_alone(tab, tmp_path):
    replicates = {"r_q_replicates": [0.49, 0.51] * 2, "r_k_replicates": [0.49, 0.51] * 2}
    for name, shift in (("same", 0), ("far", 0.3), ("tuned", 0)):
        at = {"layer": 0, "head": 0}
        moved = {key: [r + shift for r in values] for key, values in replicates.items()}
        geometry = at | moved | {"pc0_axis": [1.0], "group_sizes": [5] * 4}
        put(name, qk_pca=[at | {"pc": 0, "r_q": 0.5 + shift, "r_k": 0.5 + shift}], qk_geometry=[geometry])
    for base in ("same", "far"):
        change = {"base_model": base, "base_checkpoint": "main", "matrix": "W_E", "change_norm": 1.0}
        put("tuned", probe=None, analyzer=f"diff:{base}", weight_changes=[change])
    tab.open(next(build_report(tmp_path / "out").parent.glob("changes-*")))
    assert "No head differs" in choose(tab, sides="same → tuned on p").inner_text("main")
    assert "No head differs" not in choose(tab, sides="far → tuned on p").inner_text("main")

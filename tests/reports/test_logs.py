"""Logs in the report: at their own steps, with their spikes and breaks, and never lost in silence."""

import json

import pytest
from pytest import approx

from eigenhouse.ingest import ingest_metadata
from eigenhouse.reports import build_report
from eigenhouse.reports.reading.columns import score_kind
from tests.reports.built import Built
from tests.reports.looking import assert_rows_follow_sql, chart, choose, marks, rows_of
from tests.reports.study import panels_of, spectrum, text_of
from tests.support.rows import fetch, put


def save(*places):
    for number, place in enumerate(places):
        phase, step = place if isinstance(place, tuple) else (None, place)
        put("m", f"c{number}", phase=phase, step=step, weight_spectra=[spectrum("W_in", [2, 1], layer=0)])


@pytest.fixture
def logged(tmp_path):
    """Store a log of `m`, and return its Dimensionality page."""

    def store(rows, **options):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        ingest_metadata(tmp_path / "log.jsonl", model="m")
        return next(build_report(tmp_path / "out", **options).parent.glob("dimensionality-*"))

    return store


@pytest.mark.browser
def test_a_log_is_drawn_at_its_own_steps_with_a_break_at_nan(tab, logged, warehouse, tmp_path):
    save(0, 10, 110)
    losses = {0: 4, 5: 9, 10: 2, 35: float("nan"), 60: 1, 110: 0.01}
    page = tab.open(
        logged([{"step": step, "loss": loss, "loss_scale": 2**16} for step, loss in losses.items()])
    )
    drawn = [(point["name"], point["x"], point["value"]) for point in marks(page, "trajectory", "first")]
    assert drawn == [
        ("loss", *point) for point in zip([0, 0.5, 1, 1.25, 1.5, 2], [4, 9, 2, None, 1, 0.01], strict=True)
    ]
    assert chart(page, "trajectory").locator(".first_marks path").get_attribute("d").count("M") == 2
    assert "Loss (log)" in chart(page, "trajectory").text_content()
    page.locator("[data-control=first_scale] input").uncheck()
    choose(tab, spacing="By step", second="loss_scale")
    assert [point["x"] for point in marks(page, "trajectory", "first")] == list(losses)
    assert {point["value"] for point in marks(page, "trajectory", "second")} == {2**16}
    assert "(log)" not in chart(page, "trajectory").text_content()
    assert_rows_follow_sql(page, Built(warehouse, tmp_path / "out"))


@pytest.mark.browser
def test_each_phase_and_seed_of_a_log_keeps_its_own_place_and_line(tab, logged):
    save(("a", 1), ("a", 2), ("b", 1))
    places = [("a", 1), ("a", 2), ("b", 1)]
    rows = [
        {"phase": p, "step": s, "seed": seed, "loss": 9 - n - seed}
        for n, (p, s) in enumerate(places)
        for seed in (0, 1)
    ]
    points = marks(tab.open(logged(rows)), "trajectory", "first")
    assert [(point["line"], point["x"], point["value"]) for point in points] == [
        (f"loss (seed={seed})", n, 9 - n - seed) for seed in (0, 1) for n in range(3)
    ]


@pytest.mark.browser
@pytest.mark.parametrize("places", [[("a", 1), ("b", 1)], [1, 2], [None]], ids=["restarts", "later", "one"])
def test_a_log_that_joins_no_checkpoint_is_named_and_drawn_with_the_runs(tab, logged, places):
    save(*places)
    page = logged([{"step": 5, "loss": 5}, {"step": 6, "loss": 4}])
    assert "only the Runs page draws" in text_of(page)
    runs = tab.open(page.with_name("runs.html"), "curve=log.loss")
    assert [(row["step"], row["value"]) for row in rows_of(runs, "every-run")] == [(5, 5), (6, 4)]


def test_thinning_keeps_every_spike_and_break_and_the_ends(tmp_path):
    save(1, 20_000)
    odd = {777: 50.0, 778: -50.0, 12_345: 40.0, 15_000: float("nan")}
    rows = [{"step": step, "loss": odd.get(step, 1 / step)} for step in range(1, 20_001)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ingest_metadata(tmp_path / "log.jsonl", model="m")
    kept = fetch("select step, value, place, n_values from logged_curves(n_buckets := 50) order by step")
    assert len(kept) < 200 and {*odd, 1, 2, 3, 20_000} <= {step for step, *_ in kept}
    for step, value, place, n_values in kept:
        assert (value, place, n_values) == approx(
            (rows[step - 1]["loss"], (step - 1) / 19_999, 20_000), nan_ok=True
        )


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["loss", "eval_loss", "train/Loss", "valLoss", "weighted_loss", "loss (split=eval)"], "loss"),
        (["acc", "test_accuracy", "eval/acc_norm"], "accuracy"),
        (["loss_scale", "aux_loss_coef", "loss_weight", "grad_acc", "accumulated", "gloss"], None),
    ],
)
def test_which_columns_are_scores(names, kind):
    assert {score_kind(name) for name in names} == {kind}


def test_a_wide_table_offers_some_columns_says_so_and_takes_a_choice(logged, only_pages):
    save(0, 9)
    rows = [
        {"step": s, "fixed": 1} | {f"m{n}": s + n for n in range(300)} | {"val_loss": s} for s in range(10)
    ]

    def offered(page):
        (query,) = (q for q in panels_of(page)["trajectory"]["queries"] if q["name"] == "first")
        return query["when"]["first"]

    page = logged(rows)
    assert offered(page) == ["*loss", *(f"m{n}" for n in range(49)), "val_loss"]
    assert "50 of the 302 columns of log" in text_of(page)
    only_pages("dimensionality")
    assert offered(logged(rows, column=["m29?", "fixed"])) == ["fixed", *(f"m{n}" for n in range(290, 300))]


def test_train_and_eval_rows_are_two_curves_everywhere(tmp_path):
    save(("warm", 0), ("warm", 20), ("main", 80))
    rows = [
        f"{part},{20 * n},{first - 0.4 * n}\n"
        for part, first in (("train", 3), ("eval", 4))
        for n in range(6)
    ]
    (tmp_path / "log.csv").write_text("phase,step,loss\n" + "".join(rows))
    ingest_metadata(tmp_path / "log.csv", model="m")
    names = [("loss (phase=eval)",), ("loss (phase=train)",)]
    for source in ("logged_curves()", "checkpoint_metrics", "model_outcomes"):
        assert fetch(f"select distinct name from {source} order by 1") == names
    moves = fetch(
        "select measure, phase, half_step, net_share from transitions where source = 'log' order by 1"
    )
    assert moves == [(name, "main", 60, 1) for (name,) in names]


def test_the_outcome_of_checkpoints_without_steps_is_that_of_the_last(tmp_path):
    save(None, None, None)
    (tmp_path / "log.csv").write_text("checkpoint,acc\nc1,31\nc2,20\nc0,32\n")
    ingest_metadata(tmp_path / "log.csv", model="m")
    assert fetch("select value from model_outcomes") == [(20,)]

"""The views over metadata tables, on logs that can be checked by hand."""

import json
import math
import statistics

import duckdb
import numpy as np
import pytest
from pytest import approx
from scipy import stats

from eigenhouse.warehouse import export_duckdb
from tests.support.metadata import store_table
from tests.support.rows import fetch, put, querying

AT_CHECKPOINTS = "select checkpoint, name, value, logged_step from checkpoint_metrics"


def save(model, step, phase=None, r_q=0.5):
    name = f"{phase}-{step}" if phase else f"s{step}"
    put(model, name, phase=phase, step=step, qk_pca=[{"layer": 0, "head": 0, "pc": 0, "r_q": r_q}])


def test_each_checkpoint_gets_the_last_value_of_each_column():
    for step in (5, 100, 200):
        save("m", step)
    store_table("log", "step,loss,acc\n49,4,0.1\n99,3,\n149,2,0.2\n199,1,\n249,0,0.3\n", model="m")
    assert fetch(AT_CHECKPOINTS) == [
        *(("s100", "acc", 0.1, 49), ("s200", "acc", 0.2, 149)),
        *(("s100", "loss", 3, 99), ("s200", "loss", 1, 199)),
    ]


def test_a_resumed_log_agrees_with_a_plain_loop():
    rng = np.random.default_rng(0)
    saves = {"a": [0, 30, 31, 90], "b": [45, 60]}
    rows = [(str(rng.choice(["a", "b"])), int(rng.integers(100)), float(n)) for n in range(150)]
    for model, steps in saves.items():
        for step in steps:
            save(model, step)
    store_table("log", "model,step,x\n" + "".join(f"{m},{s},{x}\n" for m, s, x in rows))
    latest = {(model, step): x for model, step, x in rows}
    expected = [
        (model, step, latest[max(before)])
        for model, steps in saves.items()
        for step in steps
        if (before := [key for key in latest if key[0] == model and key[1] <= step])
    ]
    with querying() as query:
        assert query("select model, step, value from checkpoint_metrics").fetchall() == expected
        logged = query("select model, step, value from logged_metrics").fetchall()
    assert sorted(logged) == sorted((*key, x) for key, x in latest.items())


@pytest.mark.parametrize(
    ("anneal_step", "text", "expected"),
    [
        (50, "phase,step,x\npre,90,1\nanneal,40,2\n", [("pre-100", "x", 1, 90), ("anneal-50", "x", 2, 40)]),
        (50, "step,x\n40,1\n90,2\n", []),
        (150, "step,x\n90,1\n140,2\n", [("pre-100", "x", 1, 90), ("anneal-150", "x", 2, 140)]),
        (150, "phase,step,x\npre,90,1\n", [("pre-100", "x", 1, 90)]),
        (150, "phase,step,x\nsft,80,1\nsft,90,1\n", []),
        (50, "checkpoint,x\nanneal-50,7\nother,8\n", [("anneal-50", "x", 7, 50)]),
    ],
    ids=["restart", "restart unnamed", "no restart", "one phase", "another phase", "by name"],
)
def test_phases(anneal_step, text, expected):
    save("m", 100, "pre")
    save("m", anneal_step, "anneal")
    outcome = store_table("log", text, model="m")
    assert fetch(AT_CHECKPOINTS) == expected
    assert outcome.n_joined == len(expected)
    assert len(fetch("from warnings where kind = 'unjoined_table'")) == (not expected)


@pytest.mark.parametrize("column", ["phase", "split"])
def test_training_and_evaluation_rows_are_never_mixed(column):
    save("m", 100)
    store_table("log", f"{column},step,loss\ntrain,90,1\neval,95,2\n", model="m")
    assert fetch("select name, value from checkpoint_metrics") == [
        (f"loss ({column}=eval)", 2),
        (f"loss ({column}=train)", 1),
    ]


def test_a_loss_that_diverged_is_not_replaced_by_an_earlier_one():
    save("m", 3)
    store_table("log", '{"step": 1, "loss": 2}\n{"step": 2, "loss": NaN}\n{"step": 3}\n', "jsonl", model="m")
    ((_, _, value, step),) = fetch(AT_CHECKPOINTS)
    assert math.isnan(value) and step == 2
    assert fetch("select step from log where isnan(loss)") == [(2,)]


def test_columns_may_have_the_views_own_names(tmp_path):
    save("m", 1)
    store_table("curves", 'model,step,value,position,series,"a""\'b",_0,table_name\nm,1,2,3,4,5,6,x\n')
    expected = [("_0", 6), ("a\"'b", 5), ("position", 3), ("series", 4), ("value", 2)]
    query = "select name, value from checkpoint_metrics"
    assert fetch(query) == expected
    with duckdb.connect(export_duckdb(tmp_path / "all.duckdb")) as exported:
        assert exported.sql(query).fetchall() == expected
        assert exported.sql("select text from model_settings where name = 'table_name'").fetchall() == [
            ("x",)
        ]


def test_a_hub_id_names_its_model():
    save("pythia-70m", 100)  # from the source `test`
    outcome = store_table("scores", "model,step,acc\ntest,100,0.25\n")
    assert (outcome.n_matched, outcome.remarks) == (1, [])
    for view in ("logged_metrics", "checkpoint_metrics", "model_settings"):
        assert fetch(f"select model, value from {view}") == [("pythia-70m", 0.25)]


def test_settings_come_from_tables_of_runs_and_never_hide_a_disagreement():
    store_table("runs", "model,_step,lr,opt,seed\na,900,1e-3,adam,1\nb,900,0.01,sgd,2\n")
    store_table("more", "model,lr,seed,x\na,0.001,7,1\nc,0.5,3,1\nc,0.5,3,2\n")
    store_table("log", "model,step,loss\na,1,2\na,2,2\nb,1,3\n")
    assert fetch("select model, name, value, text from model_settings where model <> 'b'") == [
        *(("a", "lr", 0.001, "0.001"), ("a", "more.seed", 7, "7"), ("a", "opt", None, "adam")),
        *(
            ("a", "runs.seed", 1, "1"),
            ("a", "x", 1, "1"),
            ("c", "lr", 0.5, "0.5"),
            ("c", "more.seed", 3, "3"),
        ),
    ]


R_Q = {"a": 0.1, "b": 0.2, "c": 0.6, "d": 0.5, "e": 0.5, "f": 0.9}
FINAL = {"a": 3.0, "b": 2.5, "c": 2.6, "d": 2.0, "e": 1.0, "f": 1.5}


@pytest.fixture
def study():
    for model, r_q in R_Q.items():
        save(model, 10, r_q=r_q)
        save(model, 20, r_q=1 - FINAL[model] / 4)
    store_table("runs", "model,lr\n" + "".join(f"{m},{0.1 if m in 'abc' else 0.2}\n" for m in R_Q))
    rows = [{"model": m, "step": 9, "loss": math.nan if m == "a" else 5} for m in R_Q]
    rows += [{"model": m, "step": 19, "loss": loss} for m, loss in FINAL.items()]
    store_table("log", json.dumps(rows), "json")


def test_curves_hold_the_geometry():
    put(qk_geometry=[{"layer": 0, "head": 0, "gap_share": 0.25}])
    assert fetch("select source, measure, value from curves") == [
        ("geometry_by_checkpoint", "mean_gap_share", 0.25)
    ]


def test_curves_by_setting(study):
    query = (
        "select setting_value, n_runs, mean, sd, lowest, highest, n_not_finite from curves_by_setting "
        "where setting = 'lr' and step = 10 and depth_bin is null and measure = "
    )
    groups = {0.1: [0.1, 0.2, 0.6], 0.2: [0.5, 0.5, 0.9]}
    assert fetch(query + "'mean_r_q'") == [
        approx((lr, 3, statistics.mean(r), statistics.stdev(r), min(r), max(r), 0))
        for lr, r in groups.items()
    ]
    assert fetch(query + "'loss'") == [(0.1, 2, 5, 0, 5, 5, 1), (0.2, 3, 5, 0, 5, 5, 0)]


def test_outcome_correlations_find_the_planted_measure_and_agree_with_scipy(study):
    def expected(models):
        x, y = [R_Q[m] for m in models], [FINAL[m] for m in models]
        return len(models), stats.pearsonr(x, y)[0], stats.spearmanr(x, y)[0]

    ours = "where source = 'pc0_by_checkpoint'"
    with querying() as query:
        rows = query(f"select step, n_runs, r, spearman from outcome_correlations('loss') {ours}")
        assert rows.fetchall() == [approx((20, 6, -1, -1)), approx((10, *expected("abcdef")))]
        within = f"outcome_correlations('loss', within := 'lr') {ours} and step = 10"
        rows = query(f"select n_runs, r, spearman from {within}")
        assert rows.fetchall() == [approx(expected("abc")), approx(expected("def"))]
        assert query("from outcome_correlations('loss') where measure = 'loss'").fetchall() == []
        for arguments, message in {"'los'": "number called los", "'loss', 'l'": "setting called l"}.items():
            with pytest.raises(duckdb.Error, match=message):
                query(f"from outcome_correlations({arguments})").fetchall()

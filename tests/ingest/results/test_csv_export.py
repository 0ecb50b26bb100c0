"""`export correlations` and `export qk`, and reading them back."""

import csv
import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenhouse.ingest import ingest_captures, ingest_results
from eigenhouse.warehouse import export_correlations, export_qk
from eigenhouse.warehouse.exports.csv_files import cell_to_name, name_to_cell
from tests.support.captures import CONTEXT, WIDTH, head_rows, write_head, write_model
from tests.support.rows import fetch, put, querying

HEAD_COLUMNS = "layer, head, kind, pca_dim, correlation, p_value, explained_variance_ratio"
JOINT_COLUMNS = "model, checkpoint, layer, head, pc, explained_variance, r_q, r_k"
JOINT_ROW = {"layer": 0, "head": 0, "pc": 0, "explained_variance": 0.5, "r_q": 0.25, "r_k": -0.125}


def head_row(head, pca_dim, correlation):
    measured = {"correlation": correlation, "p_value": 0.5, "explained_variance_ratio": 0.1}
    return {"layer": 0, "head": head, "kind": "q", "pca_dim": pca_dim, "n_samples": 100, **measured}


def test_export_then_import_gives_the_same_rows(tmp_path, cli):
    folder, out, other = write_model(tmp_path / "m"), tmp_path / "out" / "m", tmp_path / "other"
    rows = head_rows("any")
    write_head(folder, "l00h00q", rows | {"vector": rows["vector"] * 0})  # its results are NULL
    ingest_captures(folder)
    assert cli("export", "correlations", "--out", out).code == 0
    assert cli("export", "qk", "--out", out / "qk.csv").code == 0
    assert cli("ingest", "results", out, "-w", other, "--probe", "captured", "--n-layers", 3).code == 0
    with querying() as ours, querying(other) as theirs:
        for query in (
            f"select model, checkpoint, {HEAD_COLUMNS} from head_pca order by all",
            f"select {JOINT_COLUMNS} from qk_pca order by all",
            "select layer, head, head_type from head_taxonomy order by all",
            "select depth_bin, n_heads, round(mean_r_q, 12) from position_by_depth",
        ):
            assert theirs(query).fetchall() == ours(query).fetchall() != []
        assert theirs("select count(*) - count(correlation) from head_pca").fetchall() == [(WIDTH,)]
    again = export_correlations(tmp_path / "again", warehouse=other)
    assert (again / "correlations.csv").read_bytes() == (out / "correlations.csv").read_bytes()


def test_the_summary_describes_the_probe(tmp_path):
    ingest_captures(write_model(tmp_path / "m" / "org_model").parent, components=3)
    out = export_correlations(tmp_path / "out")
    summary = json.loads((out / "summary.json").read_text())
    assert datetime.fromisoformat(summary.pop("timestamp")).tzinfo
    top, _ = summary.pop("top_correlations"), summary.pop("high_correlation_summary")
    assert summary.pop("dataset").startswith(".../m #")
    assert summary == {
        "split": "org_model",
        "device": "cpu",
        "pca_backend": "moments",
        "n_components": 3,
        "heads_analyzed": 12,
        "total_samples": 12 * 8 * CONTEXT,
    }
    with (out / "correlations.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert ", ".join(rows[0]) == HEAD_COLUMNS
    rows.sort(key=lambda row: -abs(float(row["correlation"])))
    assert [{name: str(value) for name, value in row.items()} for row in top] == rows[:20]


def test_high_correlations_are_counted_from_the_threshold_up(tmp_path):
    values = [(0, 0, 0.3), (0, 1, -0.9), (1, 0, 0.29), (1, 1, None), (2, 0, 0.5)]
    put(head_pca=[head_row(*value) for value in values])
    summary = json.loads((export_correlations(tmp_path / "out") / "summary.json").read_text())
    assert [row["correlation"] for row in summary["top_correlations"]] == [-0.9, 0.5, 0.3, 0.29]
    high = summary["high_correlation_summary"]
    assert [row["correlation"] for row in high.pop("high_abs_hits")] == [0.3, -0.9, 0.5]
    assert high == {
        "threshold": 0.3,
        "total_components": 5,
        "high_abs_components": 3,
        "high_neg_components": 1,
        "heads_total": 3,
        "heads_with_high_abs": 2,
        "heads_with_high_neg": 1,
    }


def test_a_study_comes_back_in_training_order(tmp_path):
    places = [("warm", 500), ("warm", 10000), ("long", 20), ("anneal", 100)]
    for phase, step in places:
        put("m", f"{phase}-step-{step}", phase=phase, step=step, qk_pca=[JOINT_ROW])
    ingest_results(export_qk(tmp_path / "qk.csv"), warehouse=tmp_path / "other")
    assert fetch("select phase, step from checkpoints order by ordinal", tmp_path / "other") == places


def test_names_are_not_formulas_and_come_back_as_they_were(tmp_path):
    names = ["=1+1", "-a", "'=b", " c ", "'d'", 'e,"f";', "1e5", "007", "NA", "é\u00a0模型", "# g", "total"]
    for name in names:
        put(name, name, qk_pca=[JOINT_ROW])
    path = export_qk(tmp_path / "qk.csv")
    with path.open(encoding="utf-8") as file:
        assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in csv.reader(file))
    ingest_results(path, warehouse=tmp_path / "other")
    assert set(fetch("select model, checkpoint from qk_pca", tmp_path / "other")) == {(n, n) for n in names}


@given(st.text("'= -a\u00a0", min_size=1, max_size=5))
def test_a_trimmed_cell_gives_its_name_back(name):
    assert cell_to_name(name_to_cell(name).strip()) == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("correlations", "Pass --model"),
        ("correlations --model a", "Pass --probe"),
        ("correlations --model bb", "Did you mean 'b'"),
        ("correlations --model b --threshold 3", "from 0 to 1"),
        ("qk", "no rows in qk_pca"),
    ],
)
def test_an_unclear_export_leaves_the_old_files(tmp_path, refused, arguments, message):
    for model, probe in ("ap", "aq", "bp"):
        put(model, probe=probe, head_pca=[head_row(0, 0, 0.5)])
    old = tmp_path / "out" / "correlations.csv"
    old.parent.mkdir()
    old.write_text("old")
    assert message in refused("export", *arguments.split(), "--out", old if arguments == "qk" else old.parent)
    assert old.read_text() == "old"

"""The views' arithmetic, on rows that can be checked by hand."""

import statistics

import pytest
from pytest import approx

from benchmarks.synthetic import Shape, publish_suite
from eigenhouse.sql import definitions
from eigenhouse.warehouse import connect, describe
from tests.support.metadata import store_table
from tests.support.rows import fetch, put, querying


def head(layer=0, head=0, pc=0, r_q=0.5, r_k=0.1, variance=0.3, **more):
    return dict(layer=layer, head=head, pc=pc, r_q=r_q, r_k=r_k, explained_variance=variance, **more)


def spectrum(matrix, ratio, layer=None, **more):
    return {"matrix": matrix, "layer": layer, "participation_ratio": ratio, "n_rows": 10, "n_cols": 20} | more


def test_every_grain_is_a_unique_key(warehouse):
    publish_suite(warehouse, [Shape("a", 3, 2, 8, (0, 10, 143_000)), Shape("b", 12, 4, 8)])
    put("a", "step10", "second", qk_pca=[head()])
    at = {"layer": 0, "head": 0}
    attention = {"head_attention": [at], "head_plasticity": [at | {"bucket": 1}]}
    attention |= {"attention_by_distance": [at | {"min_distance": 0}], "residual_spectra": [{"layer": 0}]}
    put("a", "step10", "second", analyzer="others", probe_loss=[{"bucket": 0}], **attention)
    far = {
        "rope_usage": [at | {"pair": pair, "wavelength": 6.0**pair} for pair in (1, 2)],
        "head_retrieval": [at | {"retrieval": 0.5}],
        "needle_scores": [{"sequence": sequence, "accuracy": 1.0} for sequence in (0, 1)],
    }
    put("a", "step10", "far", analyzer="others", probe_facts={"context_length": 32}, **far)
    edit = {"intervention": "window=4"}
    of_set = edit | {"head_set": "s"}
    caused = {
        "head_effects": [
            edit | {"layer": 0, "head": n, "effect": 0.1 * n, "estimate": 0.2 * n, "picked_as": "random"}
            for n in range(6)
        ],
        "set_effects": [of_set | {"effect": 0.5}],
        "cache_windows": [of_set | {"layer": 0, "kv_head": n, "kept_tokens": 8, "width": 4} for n in (0, 1)],
        "pattern_tokens": [{"position": n} for n in (0, 1)],
        "head_patterns": [at | {"position": 1, "attention": [0.5, 0.5]}],
    }
    put("a", "step10", "far", analyzer="effects", **caused)
    of_training = {
        "recorded_metrics": [{"logged_step": 10, "name": "loss", "value": float("nan")}],
        "recorded_settings": [{"name": "seed", "value": 1.0, "text": "1"}],
        "gradient_norms": [{"layer": 0, "matrix": "W_in", "norm": 1.0}],
        "head_copying": [at | {"ov_copying": 0.5}],
        "head_composition": [at | {"kind": "k", "from_layer": 0, "from_head": 0}],
    }
    for table, rows in of_training.items():
        put("a", "step10", None, analyzer=f"training:{table}", **{table: rows})
    for step in (1, 2):
        sketched = spectrum("W_in", 1.0, 0, singular_values=[1.0], sketch=[float(step)] * 251)
        put("c", f"step{step}", step=step, weight_spectra=[sketched], facts={"n_layers": 1})
    change = {"base_model": "c", "base_checkpoint": "step1", "layer": 0, "matrix": "W_in", "change_norm": 1.0}
    put(
        "c",
        "step2",
        None,
        analyzer="diff",
        weight_changes=[change | {"tied": False, "base_norm": 2.0, "relative_change": 0.5}],
    )
    store_table("log", "model,step,loss\na,0,3\na,7,2\na,7,1\n")
    store_table("runs", "model,lr\na,0.1\nb,0.1\n")
    relations = describe()
    with querying() as query:
        for relation in relations:
            if relation.grain:
                key = ", ".join(f'"{column}"' for column in relation.grain)
                counts = query(f"select count(*), count(distinct row({key})) from {relation.name}")
                ((n_rows, n_keys),) = counts.fetchall()
                assert n_rows == n_keys > 0, relation.name
    assert [r.name for r in relations if r.kind == "view" and not r.grain] == ["warnings"]


@pytest.mark.parametrize(
    ("n_layers", "layers", "bins"),
    [
        (1, [0], [0]),
        (30, [0, 2, 3, 26, 27, 29], [0, 0, 1, 8, 9, 9]),
        (11, [3, 7], [3, 7]),
        (None, [1, 4], [2, 9]),
    ],
)
def test_depth_bins_follow_the_model_not_the_sample(n_layers, layers, bins):
    put(qk_pca=[head(layer) for layer in layers], facts={"n_layers": n_layers})
    expected = [(number, bins.count(number)) for number in sorted(set(bins))]
    assert fetch("select depth_bin, n_heads from position_by_depth") == expected


def test_means_use_pc0_of_one_probe_and_skip_undefined_heads():
    rows = [head(r_q=0.2, r_k=-0.4, variance=0.1), head(head=1, r_q=0.6, r_k=0.2, variance=0.4)]
    rows += [head(pc=1, r_q=0.99), head(head=2, r_q=None, r_k=None, variance=None)]
    put(qk_pca=rows, facts={"n_layers": 2}, phase="a", step=7)
    put(probe="other", qk_pca=[head(r_q=0.99)])
    columns = "n_heads, mean_r_q, mean_r_k, mean_explained_variance"
    for view in (
        "position_by_depth",
        "pc0_by_checkpoint",
        "model_comparison",
        "(from component_roles where pc = 0)",
    ):
        assert fetch(f"select {columns} from {view} where probe = 'p'") == [approx((2, 0.4, -0.1, 0.25))]
    assert fetch("select ordinal, phase, step, sd_explained_variance from pc0_by_checkpoint") == [
        (0, "a", 7, None),
        (0, "a", 7, approx(statistics.stdev([0.1, 0.4]))),
    ]


def test_dimensionality_leaves_out_a_matrix_with_no_ratio():
    put(weight_spectra=[spectrum("W_in", ratio, layer) for layer, ratio in enumerate([2.0, 6.0, None])])
    columns = "n_matrices, mean_participation_ratio, sd_participation_ratio"
    assert fetch(f"select {columns} from dimensionality_by_checkpoint") == [
        approx((2, 4, statistics.stdev([2, 6])))
    ]


def test_correlations_rank_by_size_within_a_probe_and_null_has_no_rank():
    def rows(*values):
        return [
            {"layer": 0, "head": i, "kind": "q", "pca_dim": 0, "correlation": r} for i, r in enumerate(values)
        ]

    put(head_pca=rows(None, 0.5, -0.9))
    put(probe="q", head_pca=rows(0.1))
    assert fetch("select probe, correlation, rank from top_correlations") == [
        ("p", -0.9, 1),
        ("p", 0.5, 2),
        ("p", None, None),
        ("q", 0.1, 1),
    ]


def test_models_are_compared_at_their_last_checkpoint_with_tied_weights_once():
    put("a", "late", step=10, qk_pca=[head(r_q=0.8, r_k=0.9), head(head=1, r_q=0.2)])
    put("a", "early", step=9, qk_pca=[head(r_q=0.1)])
    spectra = [spectrum("W_E", 2.0, tied=False), spectrum("W_U", 2.0, tied=True), spectrum("W_in", 8.0, 0)]
    put("a", "late", weight_spectra=[*spectra, spectrum("W_QK", 1.0)])
    put("b", weight_spectra=[spectrum("W_E", 3.0)])
    columns = (
        "model, probe, checkpoint, mean_r_q, share_position_dominated, mean_normalized_participation_ratio"
    )
    assert fetch(f"select {columns} from model_comparison") == [
        ("a", "p", "late", approx(0.5), 0.5, approx(0.5)),
        ("b", None, "main", None, None, None),  # an embedding alone is not the model
    ]


def test_an_adapters_update_is_not_compared_with_weights():
    put("adapter", weight_spectra=[spectrum("W_in", 1.0, 0, is_update=True)])
    put("mixed", weight_spectra=[spectrum("W_in", 1.0, 0, is_update=True), spectrum("W_out", 8.0, 0)])
    assert fetch("select model, mean_normalized_participation_ratio from model_comparison") == [
        ("adapter", None),
        ("mixed", 0.8),
    ]


@pytest.mark.parametrize(
    "view", ["model_comparison", "dimensionality_by_layer", "dimensionality_by_depth", "weight_metrics"]
)
def test_a_spectrum_imported_without_its_shape_is_normalized_by_its_length(view):
    imported = {"matrix": "W_in", "layer": 0, "participation_ratio": 2.0, "n_values": 4}
    put(weight_spectra=[imported], facts={"n_layers": 1})
    assert fetch(f"select columns('normalized_participation_ratio') from {view}") == [(0.5,)]


def test_only_the_views_about_spectra_read_them():
    put(weight_spectra=[spectrum("W_in", 1.0, 0)], facts={"n_layers": 1})
    put(qk_pca=[{"layer": 0, "head": 0, "kv_head": 0, "pc": 0, "r_q": 0.5}])
    views = [name for name, found in definitions().items() if found.kind == "views"]
    with querying() as query:
        plans = {view: str(query(f"explain (format json) from {view}").fetchall()) for view in views}
        for view in ("curves", "curves_by_setting"):
            for others in ("source = 'dimensionality_by_checkpoint'", "source <> 'movement_by_checkpoint'"):
                plan = query(f"explain (format json) from {view} where {others}").fetchall()
                assert "singular_values" not in str(plan)
    of_norms = {"checkpoint_distances", "movement_by_checkpoint", "transitions", "weight_movement"}
    of_norms |= {"curves", "curves_by_setting", "measures"}
    reading = {view for view in views if "singular_values" in plans[view]}
    assert reading == {"mean_spectra", "weight_metrics", *of_norms}


def test_head_types():
    cases = {
        (0.8, -0.8): "position_dominated",
        (0.8, 0.2): "q_positional",
        (0.0, -0.9): "k_positional",
        (0.2, -0.2): "content_focused",
        (0.7, 0.9): "mixed",
        (0.3, 0.0): "mixed",
        (0.9, None): None,
    }
    put(qk_pca=[head(head=i, r_q=r_q, r_k=r_k) for i, (r_q, r_k) in enumerate(cases)])
    assert {
        (r_q, r_k): kind for r_q, r_k, kind in fetch("select r_q, r_k, head_type from head_taxonomy")
    } == cases


def test_excess_is_over_the_control_and_not_a_forecast():
    controls = [head(r_q=0.25, r_k=0.5, context_length=64), head(r_q=0.9, context_length=4096)]
    put(qk_pca=[head(r_q=0.75, r_k=0.25)], qk_rope_only=controls, probe_facts={"context_length": 64})
    assert fetch("select rope_only_r_q, rope_only_r_k, excess_r_q, excess_r_k from position_excess") == [
        (0.25, 0.5, 0.5, -0.25)
    ]


def test_every_column_has_a_description():
    """Give it one under `-- Columns:` at the head of the view's file."""
    relations = describe()
    missing = [(r.name, name) for r in relations for name, _, meaning in r.columns if not meaning]
    assert missing == []
    for relation in (relation for relation in relations if relation.kind == "view"):
        assert set(definitions()[relation.name].columns) <= {name for name, *_ in relation.columns}
    meant = "select comment from duckdb_columns() where table_name = '{}' and column_name = '{}'"
    with connect() as connection:
        inherited, original, own = (
            connection.sql(meant.format(*place)).fetchall()
            for place in (("head_taxonomy", "r_q"), ("qk_pca", "r_q"), ("position_by_depth", "n_heads"))
        )
    assert inherited == original != []
    assert own == [("Number of heads that the means are over.",)]


@pytest.mark.parametrize(
    ("relation", "key", "n_rows"),
    [
        ("weight_spectra", "matrix_key", 4),
        ("weight_metrics", "matrix_key", 4),
        ("dimensionality_by_layer", "matrix_key", 3),
        ("mean_spectra", "matrix_key", 3),
        ("jobs", "job_key", 1),
    ],
)
def test_two_checkpoints_join_on_a_key_without_nulls(relation, key, n_rows):
    places = [("W_E", None, None), ("W_in", 0, None), ("W_Q", 0, 0), ("W_Q", 0, 1)]
    for name in "ab":
        rows = [spectrum(m, 2.0, layer, head=head, singular_values=[1.0, 1.0]) for m, layer, head in places]
        put(checkpoint=name, weight_spectra=rows)
    joined = f"from {relation} a join {relation} b using (model, {key}) where a.checkpoint < b.checkpoint"
    assert len(fetch(joined)) == n_rows

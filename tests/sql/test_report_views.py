"""The views that the report draws, on rows that can be checked by hand."""

import pytest
from pytest import approx

from tests.reports.study import spectrum
from tests.support.rows import fetch, put


def head(head=0, r_q=0.5, r_k=0.1, pc=0, **more):
    return {"layer": 0, "head": head, "pc": pc, "r_q": r_q, "r_k": r_k, "explained_variance": 0.3} | more


def test_head_types_count_every_type_and_leave_out_heads_without_one():
    put(qk_pca=[head(0, 0.9, -0.8), head(1, 0.8, 0.9), head(2, 0.1, 0.1), head(3, 0.5, 0.5), head(4, None)])
    assert fetch("select head_type, n_heads, share from head_types_by_checkpoint") == [
        ("content_focused", 1, 0.25),
        ("k_positional", 0, 0),
        ("mixed", 1, 0.25),
        ("position_dominated", 2, 0.5),
        ("q_positional", 0, 0),
    ]


def test_the_control_stands_beside_the_same_heads_at_the_probes_own_length():
    measured = [head(0, 0.8), head(1, 0.6), head(2, 0.0), head(0, 0.3, pc=1)]
    controls = [head(0, 0.5), head(1, 0.3), head(0, 0.2, pc=1)]
    controls = [row | {"context_length": 8} for row in controls] + [head(0, 0.9, context_length=64)]
    put(qk_pca=measured, qk_rope_only=controls, probe_facts={"context_length": 8})
    columns = "context_length, is_forecast, n_heads, rope_only_r_q, measured_r_q"
    assert fetch(f"select {columns} from forecast_by_context") == [
        (8, False, 2, approx(0.4), approx(0.7)),
        (64, True, 1, 0.9, None),
    ]
    assert fetch("select head, pc, r_q, rope_only_r_q from control_by_component order by all") == [
        (0, 0, 0.8, 0.5),
        (0, 1, 0.3, 0.2),
        (1, 0, 0.6, 0.3),
    ]


@pytest.fixture
def spectra():
    rows = [spectrum("W_Q", values, layer=0, head=n) for n, values in enumerate([[2, 2], [4, 0], [0, 0]])]
    rows += [
        spectrum("W_Q", [1, 1], layer=1, head=0),
        spectrum("W_in", [3, 1], layer=20),
        spectrum("W_E", [1, 1, 1]),
    ]
    rows += [spectrum("W_out", values, layer=0, expert=n) for n, values in enumerate([[1, 1], [3, 3]])]
    put(weight_spectra=rows, facts={"n_layers": 21})


def test_a_mean_spectrum_carries_the_mean_of_the_ratios(spectra):
    columns = "matrix, layer, n_matrices, singular_values, mean_participation_ratio"
    assert fetch(f"select {columns} from mean_spectra order by all") == [
        ("W_E", None, 1, [1, 1, 1], 3),
        ("W_Q", 0, 2, [3, 1], 1.5),
        ("W_Q", 1, 1, [1, 1], 2),
        ("W_in", 20, 1, [3, 1], 1.6),
        ("W_out", 0, 2, [2, 2], 2),
    ]


def test_dimensionality_by_layer_and_by_depth(spectra):
    columns = "n_matrices, mean_participation_ratio, mean_normalized_participation_ratio"
    assert fetch(f"select matrix, layer, {columns} from dimensionality_by_layer where matrix < 'W_R'") == [
        ("W_E", None, 1, 3, 1),
        ("W_Q", 0, 2, 1.5, 0.75),
        ("W_Q", 1, 1, 2, 1),
    ]
    assert fetch(f"select matrix, depth_bin, {columns} from dimensionality_by_depth") == [
        ("W_Q", 0, 3, approx(5 / 3), approx(5 / 6)),
        ("W_in", 9, 1, 1.6, 0.8),
        ("W_out", 0, 2, 2, 1),
    ]


@pytest.mark.parametrize(("n", "most"), [(1, 16), (16, 16), (17, 16), (768, 128), (150_000, 128)])
def test_thinned_ranks_rise_from_the_first_to_the_last(n, most):
    ((ranks,),) = fetch(f"select thinned_ranks({n}, {most})")
    assert (ranks[0], ranks[-1], len(ranks)) == (1, n, min(n, most))
    assert ranks == sorted(set(ranks))


def test_a_head_has_the_measures_of_the_keys_that_it_shares_in_its_own_layer():
    rows = [spectrum("W_Q", [1], layer=layer, head=n) for layer in (0, 1) for n in range(4)]
    rows += [spectrum("W_K", [1] * (n + 2), layer=0, head=n) for n in range(2)]
    put(weight_spectra=[*rows, spectrum("W_K", [1] * 5, layer=1, head=0)])
    sql = "select layer, list(value order by head) from head_measures where measure = 'pr_k'"
    assert fetch(f"{sql} group by 1 order by 1") == [(0, [2, 2, 3, 3]), (1, [5, 5, 5, 5])]


def test_a_head_that_was_compared_with_two_bases_has_no_one_change():
    change = {"base_checkpoint": "main", "layer": 0, "head": 0, "matrix": "W_Q", "relative_change": 0.5}
    for base, expected in (("a", [("changed_q", 0.5)]), ("b", [])):
        put(probe=None, analyzer=f"diff:{base}", weight_changes=[change | {"base_model": base}])
        assert fetch("select measure, value from head_measures") == expected

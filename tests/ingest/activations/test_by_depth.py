"""Learned, rotation or gap: the centred measures' control, and the means by depth with their errors."""

import numpy as np
import pytest
from scipy import stats

from eigenhouse.ingest.math.moments import MomentStream
from eigenhouse.ingest.math.pca import fit_head, fit_joint, refit_first
from tests.support.models import random_ids, tiny_model
from tests.support.rows import fetch, put

KINDS = ("centred", "rope_only", "excess", "excess_centred")


def moments(vectors):
    """Of vectors (sequences, positions, width), with a group for each sequence."""
    groups = []
    for sequence in vectors:
        stream = MomentStream(vectors.shape[-1])
        stream.add(sequence, np.arange(len(sequence)))
        groups.append(stream.moments()[0])
    parts = (np.stack([getattr(group, name) for group in groups]) for name in ("count", "mean", "scatter"))
    return type(groups[0])(*parts)


def with_turning_mean():
    """A model whose mean query and key lie on one slow pair, so that no replicate changes its sign."""
    model = tiny_model("qwen2")
    for layer in model.model.layers:
        layer.self_attn.q_proj.bias.data[2::12] = layer.self_attn.k_proj.bias.data[2::12] = 8
    return model


def test_rotation_explains_all_of_the_centred_r_of_one_repeated_token(measure):
    stored = measure(tiny_model(num_hidden_layers=1), np.full((4, 24), 7))
    columns = "centred_r_q, rope_only_centred_r_q, centred_r_k, rope_only_centred_r_k"
    found = np.array(stored.rows(f"select {columns} from position_excess"))
    np.testing.assert_allclose(found[:, 0::2], found[:, 1::2], atol=1e-4)
    assert np.abs(found).max() > 0.3
    control = stored.numbers("qk_rope_only", "centred_explained_variance", "pc = 0")
    measured = stored.rows("select centred_explained_variance from qk_geometry order by head")
    np.testing.assert_allclose(control, measured, atol=1e-4)


@pytest.mark.slow
def test_the_errors_by_depth_equal_leaving_out_each_sequence(measure):
    model, ids = with_turning_mean(), random_ids(4, 40)

    measure(model, ids)
    for left_out in range(4):
        stored = measure(model, np.delete(ids, left_out, 0), probe=f"p{left_out}")
    measures = [f"mean_{kind}_{r}" for kind in KINDS for r in ("r_q", "r_k")]
    columns = ", ".join([*measures, *(f"{name}_se" for name in measures)])
    rows = stored.rows(f"select probe, {columns} from position_by_depth order by depth_bin")

    def by_depth(probe, suffix=""):
        return [row[9:] if suffix else row[1:9] for row in rows if row[0] == probe]

    moved = [by_depth(f"p{left_out}") for left_out in range(4)]
    np.testing.assert_allclose(by_depth("p", "_se"), np.sqrt(3 * np.var(moved, axis=0)), atol=1e-5)
    assert np.min(by_depth("p", "_se")) > 1e-5
    assert {*np.ravel(by_depth("p0", "_se"))} == {None}
    heads = "select avg(centred_r_k), avg(excess_r_q) from position_excess where probe = 'p' and layer = 0"
    np.testing.assert_allclose(stored.rows(heads)[0], np.array(by_depth("p"))[0, [1, 4]])


def test_a_model_without_rotation_has_centred_means_and_no_control(measure):
    stored = measure(tiny_model("gpt2"), random_ids())
    counts = "count(mean_centred_r_q), count(mean_centred_r_q_se), count(mean_excess_r_q)"
    assert stored.rows(f"select {counts} from position_by_depth") == [(2, 2, 0)]


def test_between_two_lengths_rotation_is_named_and_the_excess_is_tested(measure):
    model = with_turning_mean()
    measure(model, random_ids(8, 12), probe="short")
    stored = measure(model, random_ids(8, 48), probe="long")
    ((name, checkpoint),) = stored.rows("select model, checkpoint from checkpoints")
    sides = f"'{name}', '{checkpoint}', '{name}', '{checkpoint}', probe_a := 'short', probe_b := 'long'"
    problems = stored.rows(f"select problem from head_changes({sides})")
    assert len(problems) == 8
    assert all("12 and 48 tokens, and rotation alone" in problem for (problem,) in problems)
    changed = dict(
        stored.rows(f"""
            select measure, count(*) filter (q_value < 0.05) from compare_heads({sides})
            where p_value is not null and (measure = 'r_q' or not contains(coalesce(problem, ''), 'tokens'))
            group by measure
        """)
    )
    assert changed["excess_r_q"] == 0 < changed["r_q"]


@pytest.mark.parametrize("second_spread", [0.1, 0.9, 0.999])
def test_a_refit_finds_the_first_component_however_little_it_stands_out(second_spread):
    rng = np.random.default_rng(0)
    q, k = np.linalg.qr(rng.normal(size=(2, 8 * 500, 3)))[0].reshape(2, 8, 500, 3) * [1, second_spread, 0.05]
    queries, keys = moments(q), moments(k)
    fit = fit_joint(queries, keys, 1)
    found = refit_first(queries.total().without(queries), keys.total().without(keys), fit)
    np.testing.assert_allclose(found, np.stack([fit.replicates.r_q, fit.replicates.r_k], -1), atol=1e-8)


def test_the_jackknife_p_value_holds_its_level_where_the_published_one_does_not():
    rng = np.random.default_rng(0)
    # Each sequence wanders in its own way, and position means nothing.
    fits = [fit_head(moments(rng.normal(size=(8, 64, 2)).cumsum(1) * [3, 1]), 1) for _ in range(200)]
    assert 0.01 < np.mean([fit.jackknife_p_value < 0.05 for fit in fits]) < 0.1
    assert np.mean([fit.p_value < 0.05 for fit in fits]) > 0.5
    first = fits[0]
    expected = 2 * stats.t.sf(abs(first.correlation) / first.correlation_se, 7)
    np.testing.assert_allclose(first.jackknife_p_value, expected)


def test_a_mean_excess_needs_the_same_heads_on_both_sides():
    heads = [{"layer": 0, "head": head, "pc": 0} for head in range(2)]
    measured = [heads[0] | {"r_q": 0.9, "r_k": 0.5}, heads[1] | {"r_q": 0.7, "r_k": None}]
    control = [heads[0] | {"r_q": 0.2, "r_k": None}, heads[1] | {"r_q": 0.4, "r_k": 0.1}]
    control = [row | {"context_length": 8} for row in control]
    put(qk_pca=measured, qk_rope_only=control, probe_facts={"context_length": 8})
    excess = fetch("select mean_excess_r_q, mean_excess_r_k from position_by_depth")
    assert excess == [(pytest.approx(0.5), None)]

"""What lies behind PC0, and the errors of means, against the same worked out from the vectors."""

import numpy as np
import pytest
from scipy import stats

from eigenhouse.ingest import ingest_captures
from eigenhouse.ingest.math.jackknife import standard_error
from eigenhouse.warehouse import EigenhouseError, connect
from tests.support.attention import flat, joint_reference, spied
from tests.support.captures import head_rows, write_head, write_model
from tests.support.models import random_ids, tiny_model
from tests.support.rows import fetch, put

UNMOVED = "centred_explained_variance, centred_r_q, centred_r_k, drift_r_q, drift_r_k"


def geometry(queries, keys):
    (q, t), (k, _) = flat(queries), flat(keys)
    gap, pooled = q.mean(0) - k.mean(0), np.concatenate([q, k])
    axis = joint_reference(queries, keys, 1)[1].components_[0]
    drift = np.cov(q.T, t)[-1, :-1] + np.cov(k.T, t)[-1, :-1]
    drift /= np.linalg.norm(drift)
    return [
        abs(axis @ gap) / np.linalg.norm(gap),
        1 - (q.var(0).sum() + k.var(0).sum()) / 2 / pooled.var(0).sum(),
        *joint_reference(queries - q.mean(0), keys - k.mean(0), 1)[0][0, :3],
        *(stats.pearsonr(side @ drift, t)[0] for side in (q, k)),
        q.mean(0) @ drift * stats.linregress(t, k @ drift).slope,
        *axis,
    ]


def jackknife(replicates):
    return np.sqrt((len(replicates) - 1) * np.var(replicates, axis=0))


@pytest.mark.parametrize("skip", [0, 3])
def test_geometry_follows_its_definitions(measure, skip):
    model, ids = tiny_model(), random_ids()
    stored = measure(model, ids, skip_first=skip, probe=None)
    columns = f"[gap_alignment, gap_share, {UNMOVED}, bias_strength] || pc0_axis"
    found = [row for (row,) in stored.rows(f"select {columns} from qk_geometry order by layer, head")]
    expected = [geometry(q[:, h, skip:], k[:, h, skip:]) for q, k in spied(model, ids) for h in range(4)]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert stored.rows("select probe from probes") == [("ids-0-8x24" + "-skip3" * bool(skip),)]
    assert stored.rows("select min(position), max(position) from qk_projections") == [(skip, 23)]
    assert stored.rows("select bool_and(bias_over_context = 24 * bias_strength) from head_geometry")[0][0]
    means = stored.rows("select n_heads, mean_drift_r_k from geometry_by_checkpoint")
    assert means == [(8, pytest.approx(np.mean(expected, axis=0)[6], abs=1e-4))]


def test_a_forecast_skips_what_the_control_skips(measure):
    stored = measure(tiny_model(num_hidden_layers=1), np.full((4, 24), 7), skip_first=5, forecast=[40])
    forecast = stored.numbers("qk_rope_only", "r_q, r_k", "pc = 0 and context_length = 40")
    stored = measure(tiny_model(num_hidden_layers=1), np.full((4, 40), 7), skip_first=5)
    np.testing.assert_allclose(forecast, stored.numbers("qk_pca", "r_q, r_k", "pc = 0"), atol=1e-4)
    np.testing.assert_allclose(stored.rows("select excess_r_q from position_excess"), 0, atol=1e-4)


def test_skipping_too_much_is_refused(measure):
    with pytest.raises(EigenhouseError, match="Give 22 or less"):
        measure(tiny_model(), skip_first=23)
    with pytest.raises(EigenhouseError, match="--forecast 12 or more"):
        measure(tiny_model(), skip_first=10, forecast=[8])


def test_shifting_every_key_moves_only_what_holds_the_gap(tmp_path):
    for name, offset in (("near", 0.0), ("far", np.array([0, 0, 64.0, 0, -32, 0]))):
        write_model(tmp_path / name, layers=[0])
        for head in ("l00h00k", "l00h01k"):
            write_head(tmp_path / name, head, head_rows(head, offset=offset))
        ingest_captures(tmp_path / name, model=name)
    near, far = (
        np.array(
            fetch(f"select gap_alignment, {UNMOVED} from qk_geometry where model = '{name}' order by head")
        )
        for name in ("near", "far")
    )
    np.testing.assert_allclose(near[:, 1:], far[:, 1:], atol=1e-6)
    assert (far[:, 0] > 0.999).all()
    assert fetch("select count(*) from warnings where kind = 'pc0_is_gap' and model = 'far'") == [(1,)]
    assert fetch("select count(mean_r_q_se) from pc0_by_checkpoint") == [(2,)]


def test_the_gap_is_warned_of_only_in_most_heads():
    for model, alignments in (("most", [0.95, 0.95, 0.5]), ("few", [0.95, 0.5, 0.5])):
        rows = [
            {"layer": 0, "head": h, "gap_alignment": a, "gap_share": 0.5} for h, a in enumerate(alignments)
        ]
        put(model, qk_geometry=rows)
    assert fetch("select model from warnings where kind = 'pc0_is_gap'") == [("most",)]


def test_errors_of_means_equal_a_jackknife_done_the_long_way(measure):
    model, ids = tiny_model(), random_ids()
    stored, layers = measure(model, ids), spied(model, ids)

    def replicate(q, k, without):
        axis = joint_reference(q, k, 1)[1].components_[0]
        rows, pca = joint_reference(np.delete(q, without, 0), np.delete(k, without, 0), 1)
        sign = np.sign(pca.components_[0] @ axis)
        return sign * rows[0, 1], sign * rows[0, 2], rows[0, 0]

    moved = np.array(
        [[[replicate(q[:, h], k[:, h], g) for h in range(4)] for q, k in layers] for g in range(8)]
    )
    errors = "select mean_r_q_se, mean_r_k_se, mean_explained_variance_se from"
    for view in ("pc0_by_checkpoint", "model_comparison"):
        np.testing.assert_allclose(
            stored.rows(f"{errors} {view}")[0], jackknife(moved.mean((1, 2))), atol=1e-4
        )
    by_depth = stored.rows(f"{errors} position_by_depth order by depth_bin")
    np.testing.assert_allclose(by_depth, jackknife(moved.mean(2)), atol=1e-4)


@pytest.mark.slow
def test_the_error_of_the_excess_equals_leaving_out_each_sequence(measure):
    model, ids = tiny_model("qwen2"), random_ids(4, 40)
    for layer in model.model.layers:  # a mean that turns, so that no replicate changes its sign
        layer.self_attn.q_proj.bias.data[2::12] = layer.self_attn.k_proj.bias.data[2::12] = 8
    query = "select {} from position_excess where probe = '{}' order by layer, head"
    errors = measure(model, ids).rows(query.format("excess_r_q_se", "p"))
    moved = [
        measure(model, np.delete(ids, g, 0), probe=f"p{g}").rows(query.format("excess_r_q", f"p{g}"))
        for g in range(4)
    ]
    np.testing.assert_allclose(errors, jackknife(moved), atol=1e-5)
    assert fetch("select count(mean_r_q_se), count(*) from pc0_by_checkpoint") == [(1, 5)]


def test_a_mean_has_no_error_unless_every_head_has_replicates():
    heads = [{"layer": 0, "head": head, "pc": 0, "r_q": 0.5} for head in range(2)]
    replicates = {"layer": 0, "head": 0, "r_q_replicates": [0.4, 0.6, 0.5, 0.5], "group_sizes": [9] * 4}
    put(qk_pca=heads, qk_geometry=[replicates])
    assert fetch("select mean_r_q, mean_r_q_se from pc0_by_checkpoint") == [(0.5, None)]


def test_the_macros_equal_numpy_and_scipy():
    put(qk_pca=[{"layer": 0, "head": 0, "pc": 0}])
    moved, sizes = [0.31, 0.25, 0.3, 0.42, 0.28], [10, 25, 0, 7, 12]
    expected = standard_error(np.array([0.3]), np.array(moved)[:, None], np.array(sizes, float))[0]
    assert fetch(f"select jackknife_se(0.3, {moved}, {sizes})") == [(pytest.approx(expected),)]
    assert fetch("select jackknife_se(0.3, [0.2, null, 0.1], [1, 1, 1]), jackknife_se(1, null, null)") == [
        (None, None)
    ]
    grid = "from range(1, 31) as a (degrees), (values (-7.5), (-1), (0), (0.3), (2.4)) as b (t)"
    connection = connect()
    rows = connection.sql(f"select t, degrees, student_t_cdf(t, degrees), student_t_95(degrees) {grid}")
    t, degrees, cdf, reach = np.array(rows.fetchall(), float).T
    np.testing.assert_allclose(cdf, stats.t.cdf(t, degrees), atol=1e-12)
    np.testing.assert_allclose(reach, stats.t.ppf(0.975, degrees), atol=1e-9)
    assert fetch("select student_t_cdf(null, 1), student_t_cdf(1, 0), student_t_95(null)") == [(None,) * 3]


def test_the_quick_control_equals_the_one_from_exact_vectors(measure):
    model, ids = tiny_model("qwen2"), random_ids(4, 100)
    measure(model, ids, probe="quick")
    stored = measure(model, ids, probe="exact", pre_rope=True)
    quick, exact = (
        stored.numbers("qk_rope_only", "explained_variance, r_q, r_k, excess_r_q_se", f"probe = '{probe}'")
        for probe in ("quick", "exact")
    )
    np.testing.assert_allclose(quick, exact, atol=1e-5)

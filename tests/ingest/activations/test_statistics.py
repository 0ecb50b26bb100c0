"""Moments, the fits made from them, and their error bars."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from eigenhouse.ingest.math.jackknife import MAX_GROUPS, deal_groups
from eigenhouse.ingest.math.moments import Moments, MomentStream
from eigenhouse.ingest.math.pca import fit_head, fit_joint
from tests.support.attention import flat, head_reference, joint_reference

SPREADS = np.array([2.0, 1.2, 0.8, 0.5, 0.3, 0.2])


def grouped(vectors):
    """Return the moments of (sequences, tokens, d), in the jackknife's groups."""
    n_sequences, length, width = vectors.shape
    stream, names = MomentStream(width, min(n_sequences, MAX_GROUPS)), np.arange(n_sequences)
    stream.add(*flat(vectors), deal_groups(names.repeat(length), names))
    return stream.moments()


def correlated(rng, n_sequences, slope, length=64):
    """Return vectors that drift with position, remember the previous token, and share a topic."""
    noise = rng.standard_normal((n_sequences, length + 50, len(SPREADS)))
    memory = lfilter([np.sqrt(1 - 0.8**2)], [1, -0.8], noise, axis=1)[:, 50:]
    vectors = (memory + 0.5 * rng.standard_normal((n_sequences, 1, len(SPREADS)))) * SPREADS
    vectors[..., 0] += slope * np.linspace(-1, 1, length)
    return vectors


def true_r(slope, length=64):
    signal = slope**2 * np.linspace(-1, 1, length).var()
    return np.sqrt(signal / (signal + 1.25 * SPREADS[0] ** 2))


def coverage(n_sequences, trials):
    """Return how often two standard errors cover the truth: for one head, r_q, r_k, and a naive error."""
    rng = np.random.default_rng(0)
    q, k = (
        stacked([grouped(correlated(rng, n_sequences, slope)) for _ in range(trials)]) for slope in (3, 1.5)
    )
    head, joint = fit_head(q, 1), fit_joint(q, k, 1)
    naive = (1 - head.correlation**2) / np.sqrt(head.n_samples[:, None])
    checks = [
        (head.correlation, head.correlation_se, 3),
        (joint.r_q, joint.r_q_se, 3),
        (joint.r_k, joint.r_k_se, 1.5),
        (head.correlation, naive, 3),
    ]
    return [np.mean(abs(r - true_r(slope)) <= 2 * error) for r, error, slope in checks]


def stacked(heads):
    return Moments(*(np.stack([getattr(m, part) for m in heads], 1) for part in ("count", "mean", "scatter")))


@pytest.mark.parametrize("n_sequences", [8, 12, 16])
def test_two_standard_errors_cover_the_truth_where_naive_ones_do_not(n_sequences):
    *jackknife, naive = coverage(n_sequences, trials=1000)
    assert 0.88 <= min(jackknife) <= max(jackknife) <= 0.97
    assert naive < 0.7


def test_errors_equal_a_jackknife_done_the_long_way():
    rng = np.random.default_rng(1)
    q, k = correlated(rng, 16, 3), correlated(rng, 16, 1)
    kept = [np.arange(16) % 8 != group for group in range(8)]
    replicates = [
        [head_reference(q[rest], 1)[0, 0], *joint_reference(q[rest], k[rest], 1)[0][0, 1:3]] for rest in kept
    ]
    joint = fit_joint(grouped(q), grouped(k), 1)
    found = [fit_head(grouped(q), 1).correlation_se[0], joint.r_q_se[0], joint.r_k_se[0]]
    np.testing.assert_allclose(found, np.sqrt(7) * np.std(replicates, axis=0), rtol=1e-8)


def test_a_component_that_flips_sign_between_replicates_is_aligned_first():
    rng = np.random.default_rng(2)
    # Two loadings of one size and opposite signs: which is the largest changes with the sample.
    along = np.linspace(-3, 3, 64) + 0.3 * rng.standard_normal((16, 64))
    vectors = along[..., None] * [1, -1, 0] + 0.1 * rng.standard_normal((16, 64, 3))
    assert fit_head(grouped(vectors), 1).correlation_se[0] < 0.002


@pytest.mark.parametrize(("n_sequences", "defined"), [(1, False), (3, False), (4, True)])
def test_errors_need_four_sequences(n_sequences, defined):
    fit = fit_head(grouped(correlated(np.random.default_rng(0), n_sequences, 3)), 2)
    assert np.isfinite(fit.correlation).all()
    assert np.isfinite(fit.correlation_se).tolist() == [defined] * 2


@given(st.lists(st.integers(0, 3000), max_size=6), st.sampled_from([0, 1e3, 1e5]))
def test_moments_are_numpys_however_the_rows_arrive(cuts, offset):
    rng = np.random.default_rng(0)
    vectors, positions = (
        (rng.standard_normal((3000, 3)) + offset).astype(np.float32),
        rng.integers(0, 99, 3000),
    )
    stream = MomentStream(3, 2)
    for rows in np.split(np.arange(3000), sorted(cuts)):
        stream.add(vectors[rows], positions[rows], rows % 2)
    both, rows = stream.moments(), np.column_stack([vectors, positions])
    pairs = [(both.total(), rows), (both[0].merge(both[1]), rows), (both.total().without(both[1]), rows[::2])]
    for found, expected in pairs:
        np.testing.assert_allclose(found.mean, expected.mean(axis=0), rtol=1e-12, atol=1e-12)
        np.testing.assert_allclose(found.scatter / (found.count - 1), np.cov(expected.T), atol=1e-8)


def test_eigengap_and_position_variance_follow_their_definitions():
    vectors = correlated(np.random.default_rng(3), 8, 3)
    fit, (rows, positions) = fit_head(grouped(vectors), 6), flat(vectors)
    values = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False) ** 2
    nearest = [min(abs(value - np.delete(values, index))) for index, value in enumerate(values)]
    np.testing.assert_allclose(fit.eigengap, nearest / values)
    fitted = np.polyfit(positions, rows, 1)[0] * positions[:, None]
    assert fit.position_variance == pytest.approx(fitted.var(axis=0).sum() / rows.var(axis=0).sum())


@pytest.mark.parametrize("value", [0.0, 0.1, 1000.1, np.nan, np.inf])
def test_a_constant_or_broken_head_is_undefined(value):
    moments = grouped(np.full((8, 16, 4), value, np.float32))
    head, joint = fit_head(moments, 2), fit_joint(moments, moments, 2)
    for field in (head.correlation, head.p_value, head.explained_variance_ratio, joint.r_q, joint.eigengap):
        assert np.isnan(field).all()
    assert head.finite == np.isfinite(value)


def test_components_past_the_rank_are_undefined():
    rng = np.random.default_rng(4)
    vectors = (rng.standard_normal((8, 16, 2)) @ rng.standard_normal((2, 5)) + 3).astype(np.float32)
    assert np.isfinite(fit_head(grouped(vectors), 5).correlation).tolist() == [True] * 2 + [False] * 3

"""Captures against scikit-learn, SciPy and a jackknife done the long way."""

import threading

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import pearsonr
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_info

from eigenhouse.ingest import ingest_captures
from eigenhouse.ingest.importers.captures import backends, vectors
from tests.support.captures import CONTEXT, WIDTH, head_rows, write_head, write_model
from tests.support.rows import fetch, querying


def numbers(probe):
    """Every measurement of a probe, in a fixed order."""
    rest = f"where probe = '{probe}' order by layer, head"
    with querying() as query:
        heads = query(
            f"select * exclude (model, checkpoint, probe, kind) from head_pca {rest}, kind, pca_dim"
        )
        pairs = query(f"select * exclude (model, checkpoint, probe, uses_rope) from qk_pca {rest}, pc")
        return np.concatenate([np.ravel(heads.fetchall()), np.ravel(pairs.fetchall())])


def joint(queries, keys, like=None):
    """The first pooled component and its (variance, r_q, r_k), from the vectors."""
    pca = PCA(1, svd_solver="full").fit(np.concatenate([queries["vector"], keys["vector"]]).astype(float))
    axis = pca.components_[0]
    r_q, r_k = (pearsonr(side["vector"] @ axis, side["position"])[0] for side in (queries, keys))
    sign = np.sign(r_q if like is None else axis @ like)
    return sign * axis, np.array([pca.explained_variance_ratio_[0], sign * r_q, sign * r_k])


def test_a_head_matches_scikit_learn(tmp_path):
    ingest_captures(write_model(tmp_path / "m"))
    rows = head_rows("l01h02q")
    pca = PCA(svd_solver="full")
    expected = pearsonr(pca.fit_transform(rows["vector"].astype(float)).T, rows["position"], axis=-1)
    stored = np.array(
        fetch("""select correlation, p_value, explained_variance_ratio, n_samples from head_pca
                 where (layer, head, kind) = (1, 2, 'q') order by pca_dim""")
    )
    np.testing.assert_allclose(stored.T[:3], [*expected, pca.explained_variance_ratio_], rtol=1e-7)
    assert set(stored[:, 3]) == {8 * CONTEXT}
    assert fetch("select model, checkpoint, n_layers, n_heads, n_kv_heads, d_head from checkpoints") == [
        ("m", "main", 3, 4, 2, WIDTH)
    ]
    assert fetch("select probe, stage, context_length, n_sequences, backend from probes") == [
        ("captured", None, CONTEXT, 8, "moments")
    ]


def test_queries_pair_with_their_own_keys(tmp_path):
    ingest_captures(write_model(tmp_path / "m", layers=[1]))
    stored = fetch(
        "select head, kv_head, explained_variance, r_q, r_k from qk_pca where pc = 0 order by head"
    )
    assert [row[:2] for row in stored] == [(0, 0), (1, 0), (2, 1), (3, 1)]
    for head, kv_head, *values in stored:
        _, expected = joint(head_rows(f"l01h0{head}q"), head_rows(f"l01h0{kv_head}k"))
        np.testing.assert_allclose(values, expected, atol=1e-9)


def test_skipping_first_positions_equals_files_without_them(cli, tmp_path):
    for name in ("l00h00q", "l00h00k"):
        rows = head_rows(name)
        rows["vector"][rows["position"] == 0] += 100  # as at an attention sink
        write_head(tmp_path / "whole", name, rows)
        write_head(
            tmp_path / "cut", name, {key: column[rows["position"] >= 3] for key, column in rows.items()}
        )
    shared = {"model": "m", "checkpoint": "c", "n_heads": 1, "n_kv_heads": 1}
    for count in (None, 100):
        ingest_captures(tmp_path / "cut", probe="cut", max_samples=count, **shared)
        ingest_captures(tmp_path / "whole", skip_first=3, max_samples=count, **shared)
        np.testing.assert_allclose(numbers("captured-skip3"), numbers("cut"), atol=1e-12)
        assert fetch("select context_length, n_tokens from probes where probe = 'captured-skip3'") == [
            (None, 100) if count else (CONTEXT, 8 * (CONTEXT - 3))
        ]
    ran = cli("ingest", "captures", tmp_path / "whole", "--skip-first", CONTEXT)
    assert ran.code == 1
    assert f"--skip-first {CONTEXT} leaves none of the rows" in ran.err


def test_a_sequence_leaves_queries_and_keys_together(tmp_path):
    # Only the union of the ids puts sequence 300 in one group on both sides.
    queries, keys = head_rows("q", [100, 200, 300, 400, 500]), head_rows("k", [200, 300, 400, 500, 600])
    write_head(tmp_path / "m", "l00h00q", queries)
    write_head(tmp_path / "m", "l00h00k", keys)
    ingest_captures(tmp_path / "m", n_kv_heads=1)
    axis, whole = joint(queries, keys)
    pseudo, shares = [], []
    for left_out in range(100, 700, 100):
        rest = [{n: c[s["example_id"] != left_out] for n, c in s.items()} for s in (queries, keys)]
        shares.append(1 - sum(len(side["position"]) for side in rest) / (10 * CONTEXT))
        pseudo.append((whole - (1 - shares[-1]) * joint(*rest, like=axis)[1]) / shares[-1])
    weights = np.array(shares)[:, None]
    spread = (pseudo - (weights * pseudo).sum(axis=0)) ** 2 * weights / (1 - weights)
    (stored,) = fetch("select r_q_se, r_k_se from qk_pca where pc = 0")
    np.testing.assert_allclose(stored, np.sqrt(spread.mean(axis=0))[1:], rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1000])
def test_the_backends_agree(tmp_path, offset):
    folder = write_model(tmp_path / "m", layers=[0], offset=offset)
    for backend in ("moments", "sklearn", "torch"):
        ingest_captures(folder, probe=backend, backend=backend, device="cpu")
    streamed = numbers("moments")
    for backend in ("sklearn", "torch"):
        np.testing.assert_allclose(numbers(backend), streamed, atol=1e-5, rtol=0)


@pytest.mark.parametrize("max_samples", [None, 100])
def test_batches_workers_and_shards_change_nothing(tmp_path, monkeypatch, max_samples):
    folder = write_model(tmp_path / "m", layers=[0], offset=1000)
    ingest_captures(folder, probe="whole", workers=1, max_samples=max_samples)
    rows = head_rows("l00h00k", offset=1000)
    for file, part in (("data.parquet", slice(77)), ("more.parquet", slice(77, None))):
        write_head(
            folder, "l00h00k", {name: column[part] for name, column in rows.items()}, file, fixed=False
        )
    monkeypatch.setattr(vectors, "BATCH_ROWS", 13)
    ingest_captures(folder, probe="pieces", workers=5, max_samples=max_samples)
    np.testing.assert_allclose(numbers("pieces"), numbers("whole"), atol=1e-9)


@pytest.mark.parametrize(("backend", "cores"), [("moments", 64), ("sklearn", 2)])
def test_workers_do_not_oversubscribe_blas(tmp_path, monkeypatch, backend, cores):
    seen, both_running, fit_head = [], threading.Barrier(2, timeout=60), backends.fit_head

    def watched(*arguments, **given):
        both_running.wait()
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return fit_head(*arguments, **given)

    monkeypatch.setattr(backends, "fit_head", watched)
    monkeypatch.setattr(backends, "usable_cores", lambda: cores)
    before = threadpool_info()
    ingest_captures(write_model(tmp_path / "m", layers=[0]), kinds="k", workers=2, backend=backend)
    assert set(seen) == {1}
    assert threadpool_info() == before


def test_projections_are_of_the_most_positional_heads(tmp_path):
    ingest_captures(write_model(tmp_path / "m", layers=[0, 1, 2]))
    top = fetch("select layer, head from qk_pca where pc = 0 order by abs(r_q) + abs(r_k) desc limit 8")
    sampled = fetch("""select layer, head, count(*), corr(pc0, position) - any_value(r_q)
                       from qk_projections join qk_pca using (layer, head) where kind = 'q' and pc = 0
                       group by all""")
    assert {row[:2] for row in sampled} == set(top)
    assert all(count == 256 and abs(difference) < 0.03 for *_, count, difference in sampled)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["moments", "sklearn", "torch"])
def test_undefined_correlations_are_null_and_unranked(tmp_path, backend):
    folder, rows = write_model(tmp_path / "m", layers=[0]), head_rows("any")
    write_head(folder, "l00h00q", rows | {"vector": np.full_like(rows["vector"], 0.1)})
    write_head(folder, "l00h01q", rows | {"position": np.full_like(rows["position"], 7)})
    write_head(folder, "l00h02q", {name: column[:1] for name, column in rows.items()})
    assert not ingest_captures(folder, backend=backend, device="cpu").failed
    counts = "select head, count(correlation), count(rank) from top_correlations where kind = 'q' group by 1"
    assert sorted(fetch(counts)) == [(0, 0, 0), (1, 0, 0), (2, 0, 0), (3, WIDTH, WIDTH)]
    assert fetch("select head from qk_pca where pc = 0 and r_q is not null") == [(3,)]
    assert {("constant_head",), ("single_position",)} <= set(fetch("select kind from warnings"))


def test_too_many_components_are_cut_with_a_warning(tmp_path, cli):
    ran = cli(
        "ingest", "captures", write_model(tmp_path / "m", layers=[0]), "--max-samples", 4, "--components", 5
    )
    assert ran.code == 0
    assert "has 4 vectors of 6 numbers, so 3 are stored" in ran.err
    assert fetch("select max(pca_dim), max(n_samples) from head_pca") == [(2, 4)]
    assert fetch("select context_length from probes") == [(None,)]


@pytest.mark.parametrize(
    ("ids", "has_errors"),
    [
        (lambda ids: [f"doc-{i}" for i in ids], True),
        (lambda ids: pa.array([f"doc-{i}" for i in ids]).dictionary_encode(), True),
        (lambda ids: pa.array([bytes([255 - i]) * 16 for i in ids], pa.uuid()), True),
        (lambda ids: ids * 8, True),
        (lambda ids: ids % 3, False),
    ],
)
def test_standard_errors_need_four_sequences_of_any_name(tmp_path, ids, has_errors):
    rows = head_rows("any")
    write_head(tmp_path / "m", "l00h00q", rows | {"example_id": ids(rows["example_id"])})
    ingest_captures(tmp_path / "m")
    assert fetch("select count(correlation_se) from head_pca") == [(WIDTH * has_errors,)]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int16])
def test_vectors_of_any_number_type(tmp_path, dtype):
    rows = head_rows("any")
    values = (rows["vector"] * 100).astype(dtype)
    write_head(tmp_path / "m", "l00h00q", rows | {"vector": values})
    ingest_captures(tmp_path / "m", components=1)
    expected = pearsonr(PCA(1, svd_solver="full").fit_transform(values.astype(float))[:, 0], rows["position"])
    assert fetch("select correlation from head_pca") == [(pytest.approx(expected.statistic, abs=1e-12),)]


def test_keys_without_sequences_leave_the_joint_fit_without_errors(tmp_path):
    queries, keys = head_rows("q"), head_rows("k")
    write_head(tmp_path / "m", "l00h00q", queries)
    write_head(tmp_path / "m", "l00h00k", {name: keys[name] for name in ("position", "vector")})
    ingest_captures(tmp_path / "m", n_kv_heads=1)
    ((*values, error),) = fetch("select explained_variance, r_q, r_k, r_q_se from qk_pca where pc = 0")
    np.testing.assert_allclose(values, joint(queries, keys)[1], atol=1e-9)
    assert error is None
    assert ("no_standard_errors",) in fetch("select kind from warnings")

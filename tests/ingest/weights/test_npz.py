"""`export npz`, and `ingest results` on its files and on those of other tools."""

import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenhouse.ingest import compute_participation_ratio, ingest_model, ingest_results
from eigenhouse.warehouse import EigenhouseError, export_npz
from tests.ingest.weights.support import Q_PROJ, damaged, lens_state, llama_state, svd
from tests.support.models import tiny_model
from tests.support.rows import fetch

ARRAYS = {"sv_W_E": np.array([3.0, 1.0]), "sv_W_Q": np.array([[2.0, 2.0], [1.0, 0.0]])}
ROWS = """select * exclude (tensor_name, tensor_hash, sketch), phase, step from weight_spectra
    join (select model, checkpoint, phase, step from checkpoints) using (model, checkpoint) order by all"""


def packed(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def claiming(shape):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("sv_W_Q.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def test_the_exported_files(tmp_path, cli):
    for step in (0, 100):
        ingest_model(lens_state(seed=step), model="m", checkpoint=f"c{step}", step=step)
    assert cli("export", "npz", "--out", tmp_path).code == 0
    folder = tmp_path / "effective_dimensionality"
    with np.load(folder / "epoch_00100.npz") as epoch, np.load(folder / "summary.npz") as summary:
        assert epoch["sv_W_O"] == pytest.approx(svd(lens_state(seed=100)["blocks.0.attn.W_O"]))
        assert summary["epochs"].tolist() == [0, 100]
        assert (summary["pr_W_Q"].shape, summary["pr_W_in"].shape) == ((2, 4), (2,))
        assert len(epoch) == 9
        for key, values in epoch.items():
            assert summary[key.replace("sv", "pr")][1] == pytest.approx(compute_participation_ratio(values))


def with_gaps():
    state = llama_state()
    state[Q_PROJ][0, 0], state[Q_PROJ][4:8] = float("nan"), 0
    return state


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lens_state, {}),
        (with_gaps, {"n_heads": 4}),
        (llama_state, {"n_heads": 4, "layers": "1"}),
        (lambda: tiny_model("gpt2", hidden_size=64), {}),
        (lambda: tiny_model("qwen3_moe", mlp_only_layers=[0]), {}),
    ],
)
def test_a_round_trip_keeps_the_rows(tmp_path, make, options):
    for phase in ("first", "second"):  # the step restarts
        ingest_model(make(), model="m", checkpoint=phase, phase=phase, step=5, only="weights", **options)
    export_npz(tmp_path / "m")
    assert len(ingest_results(tmp_path / "m", warehouse=tmp_path / "other").stored) == 2
    assert fetch(ROWS, tmp_path / "other") == fetch(ROWS)
    assert not ingest_results(tmp_path / "m", warehouse=tmp_path / "other").stored


def test_another_tools_folder(tmp_path, cli):
    folder = tmp_path / "p113" / "effective_dimensionality"
    folder.mkdir(parents=True)
    for epoch in (20, 100_000):
        np.savez_compressed(folder / f"epoch_{epoch:05}.npz", **ARRAYS, sv_other=np.ones(2))
    assert "sv_other" in cli("ingest", "results", folder).err
    assert fetch("select model, step, n_heads from checkpoints order by ordinal") == [
        ("p113", 20, 2),
        ("p113", 100_000, 2),
    ]
    assert fetch("""select distinct matrix, layer, head, round(participation_ratio, 9), spectral_norm
        from weight_metrics order by all""") == [
        ("W_E", None, None, 1.6, 3),
        ("W_Q", 0, 0, 2, 2),
        ("W_Q", 0, 1, 1, 1),
    ]


def test_a_folder_with_spectra_and_a_csv_gives_both(tmp_path):
    for seed in (0, 1):  # the second export changes the spectra
        ingest_model(lens_state(seed=seed), model="m", checkpoint="main", warehouse=tmp_path / "first")
        shutil.rmtree(tmp_path / "results", ignore_errors=True)
        export_npz(tmp_path / "results", warehouse=tmp_path / "first")
        (tmp_path / "results/qk.csv").write_text("layer,head,pc,explained_variance,r_q,r_k\n0,0,0,.5,.75,.25")
        ingest_results(tmp_path / "results", probe="old")
        assert [row[1:] for row in fetch(ROWS)] == [row[1:] for row in fetch(ROWS, tmp_path / "first")]
        assert fetch("select model, probe, r_q from qk_pca") == [("results", "old", 0.75)]


def test_spectra_replace_those_of_another_source_only_by_force(tmp_path, refused):
    ingest_model(lens_state(), model="m")
    folder = export_npz(tmp_path / "m")
    for flags in ([], ["--force"], ["--model", "m"]):
        assert "pass --model and --force" in refused("ingest", "results", folder, *flags)
    assert ingest_results(folder, model="m", force=True).stored
    assert fetch("select weights_hash from checkpoints") == [(None,)]


BAD = {
    "is damaged": packed(**ARRAYS)[:-30],
    "not the summary": packed(epochs=np.arange(3)),
    "negative or rising": packed(sv_W_E=np.array([1.0, 2.0])),
    "has the shape (2,)": packed(sv_W_Q=np.ones(2)),
    "differ in layers": packed(sv_W_Q=np.ones((2, 1, 1)), sv_W_in=np.ones((3, 1))),
    "is object": packed(sv_W_E=np.array([{}])),
    "unpacks to over": claiming((2**20, 2**14)),
    "1 to 32,768": claiming((1, 2**40)),
}


@pytest.mark.parametrize("cause", BAD)
def test_one_bad_file_stores_nothing(tmp_path, refused, cause):
    (tmp_path / "epoch_00001.npz").write_bytes(packed(**ARRAYS))
    (tmp_path / "epoch_00002.npz").write_bytes(BAD[cause])
    message = refused("ingest", "results", tmp_path)
    assert cause in message and "epoch_00002.npz" in message


def test_export_refuses_to_mix_models_or_exports(tmp_path, refused):
    for name, step in (("a", 1), ("b", 2)):
        ingest_model(lens_state(), model=name, step=step)
    assert "Pass --model" in refused("export", "npz", "--out", tmp_path)
    export_npz(tmp_path, model="a")
    assert "already holds epoch_00001.npz" in refused("export", "npz", "--out", tmp_path, "--model", "b")


@pytest.mark.parametrize(
    "change",
    [{"step": "5"}, {"checkpoint": 3}, {"phase": []}, {"matrices": {"sv_W_E": {"null": {"layer": 1}}}}],
)
def test_damaged_notes(tmp_path, refused, change):
    ingest_model(lens_state(), model="m")
    path = export_npz(tmp_path / "out") / "epochs.json"
    path.write_text(json.dumps({name: one | change for name, one in json.loads(path.read_text()).items()}))
    assert "epochs.json is not as" in refused("ingest", "results", path.parent)


def ingested(content):
    with tempfile.TemporaryDirectory() as folder:
        path, warehouse = Path(folder, "epoch_1.npz"), Path(folder, "warehouse")
        path.write_bytes(content)
        try:
            ingest_results(path, warehouse=warehouse)
        except EigenhouseError:
            return None
        return [row for (row,) in fetch("select singular_values from weight_spectra", warehouse)]


@given(damaged(packed(**ARRAYS)))
def test_fuzzed_bytes(content):
    assert all(row in ([3, 1], [2, 2], [1, 0]) for row in ingested(content) or [])


@given(
    st.dictionaries(
        st.sampled_from(["sv_W_E", "sv_W_Q", "sv_W_K", "sv_W_in", "sv_W_in_dense"]),
        st.lists(st.integers(0, 3), max_size=4),
        max_size=3,
    )
)
def test_fuzzed_shapes(shapes):
    rows = ingested(packed(**{key: np.ones(shape, np.float32) for key, shape in shapes.items()}))
    assert rows is None or sum(map(sum, rows)) == sum(map(np.prod, shapes.values()))

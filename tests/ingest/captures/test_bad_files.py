"""A head that cannot be read is named and left out, and the others are stored."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenhouse.ingest import ingest_captures
from eigenhouse.warehouse import EigenhouseError
from tests.support.captures import head_rows, with_damaged_footer, write_head, write_model
from tests.support.rows import fetch

ROWS = {name: column.tolist() for name, column in head_rows("any").items()}


def with_cell(column, value):
    return ROWS | {column: [*ROWS[column][:5], value, *ROWS[column][6:]]}


DAMAGE = {
    "row 5 (from 0): the vector holds NaN": with_cell("vector", [float("nan")] * 6),
    "row 5 (from 0): the vector holds NaN, infinity": with_cell("vector", [0.0] * 5 + [float("-inf")]),
    "or a null": with_cell("vector", [0.0] * 5 + [None]),
    "row 5 (from 0): the vectors are ragged": with_cell("vector", [1.0, 2.0]),
    "the vector is missing": with_cell("vector", None),
    "the position is missing": with_cell("position", None),
    "not a whole number from 0": with_cell("position", -1),
    "without an example_id": with_cell("example_id", None),
    "has an example_id of list": ROWS | {"example_id": ROWS["vector"]},
    "needs one column called position": {"vector": ROWS["vector"]},
    "Save lists of floats": ROWS | {"vector": ["1,2"] * len(ROWS["position"])},
    "has no rows": {name: column[:0] for name, column in head_rows("any").items()},
    "over 1024 numbers": {"position": [0], "vector": np.zeros((1, 2000))},
    "has vectors of over 1024": {"position": [0], "vector": [[0.0] * 2000]},
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "cannot be read as Parquet": b"PAR1 and then nothing",
}


def test_a_bad_head_is_a_recorded_gap(tmp_path, cli):
    """Each layer has one head with one kind of damage."""
    folder = write_model(tmp_path / "m", layers=range(len(DAMAGE)), state=False)
    heads = [f"l{layer:02d}h01k" for layer in range(len(DAMAGE))]
    for head, damage in zip(heads, DAMAGE.values(), strict=True):
        if isinstance(damage, bytes):
            (folder / head / "data.parquet").write_bytes(damage)
        else:
            write_head(folder, head, damage)
    ran = cli("ingest", "captures", folder, "--n-heads", 4, "--n-kv-heads", 2)
    assert ran.code == 1
    ((stored, paired, gaps),) = fetch("""
        select (select histogram(layer) from head_position),
            (select list(distinct (layer, kv_head)) from qk_pca),
            (select list(message order by message) from warnings where kind = 'gap')
    """)
    assert stored == dict.fromkeys(range(len(DAMAGE)), 5)
    assert sorted(paired) == [(layer, 0) for layer in range(len(DAMAGE))]
    for head, cause, gap in zip(heads, DAMAGE, gaps, strict=True):
        path = str(folder / head / "data.parquet")
        assert any(path in line and cause in line for line in ran.err.splitlines()), cause
        assert gap.startswith(head) and cause in gap


def test_a_gap_fails_until_it_is_mended(tmp_path):
    folder = write_model(tmp_path / "m", layers=[0])
    (folder / "l00h02q" / "data.parquet").unlink()
    assert [list(ingest_captures(folder).failed) for _ in range(2)] == [["l00h02q"]] * 2
    write_head(folder, "l00h02q")
    assert not ingest_captures(folder).failed
    assert fetch("select count(*) from warnings where kind = 'gap'") == [(0,)]


def test_keys_of_another_width_leave_only_the_joint_fit_out(tmp_path):
    write_head(tmp_path / "m", "l00h00q")
    write_head(tmp_path / "m", "l00h00k", ROWS | {"vector": np.array(ROWS["vector"])[:, :4]})
    assert "no joint PCA" in ingest_captures(tmp_path / "m", n_kv_heads=1).failed["l00h00q"]
    assert fetch("select (select count(*) from head_position), (select count(*) from qk_pca)") == [(2, 0)]


def test_nothing_readable_stores_nothing(tmp_path, refused):
    write_head(tmp_path / "m", "l00h00q").write_bytes(b"")
    assert "nothing was stored" in refused("ingest", "captures", tmp_path / "m")
    assert "has no captures" in refused("ingest", "captures", tmp_path / "m" / "l00h00q")
    assert "does not exist" in refused("ingest", "captures", tmp_path / "absent")


@pytest.mark.parametrize("state", ["{", "[]", '{"model_metadata": {"head_sampling_num_layers": 0}}'])
def test_a_damaged_state_can_be_overruled(tmp_path, refused, state):
    folder = write_model(tmp_path / "m", layers=[0])
    (folder / "_saver_state.json").write_text(state)
    assert "_saver_state.json" in refused("ingest", "captures", folder)
    assert ingest_captures(folder, n_layers=3, n_heads=4, n_kv_heads=2).stored


def test_a_damaged_footer_does_not_stop_the_process(tmp_path):
    path = write_head(tmp_path / "m", "l00h00q")
    path.write_bytes(with_damaged_footer(path.read_bytes()))
    write_head(tmp_path / "m", "l00h01q")
    assert "cannot be read as Parquet" in ingest_captures(tmp_path / "m").failed["l00h00q"]


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), min_size=1, max_size=4))
def test_flipped_bytes_give_rows_or_a_message(edits):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "m")
        path = write_head(folder, "l00h00q", {name: column[35:45] for name, column in ROWS.items()})
        content = bytearray(path.read_bytes())
        for place, byte in edits:
            content[place % len(content)] = byte
        path.write_bytes(content)
        try:
            assert ingest_captures(folder, warehouse=Path(scratch, "w")).stored
        except EigenhouseError as error:
            assert str(path) in str(error)

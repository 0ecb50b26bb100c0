"""A report or an export never holds a number from a file that was altered."""

import pytest

from eigenhouse.warehouse.storage.store import Store
from tests.reports.study import spectrum
from tests.support.rows import put
from tests.support.sharing import HEAD, exported_copy, text_in_folder

PCA = {"layer": 0, "head": 0, "kind": "q", "pca_dim": 0, "correlation": 0.5, "explained_variance_ratio": 0.5}


def alter(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "command",
    [["report"], ["export", "duckdb"], ["export", "qk"], ["export", "npz"], ["export", "correlations"]],
    ids=lambda command: command[-1],
)
def test_an_altered_job_is_left_out(command, cli, tmp_path):
    for model in ("sound", "spoilt"):
        put(model, qk_pca=[HEAD], head_pca=[PCA])
        put(model, step=0, weight_spectra=[spectrum("W_in", [2, 1], layer=0)])
    for job in Store().jobs_of("spoilt"):
        for file in job.files:
            alter(Store().data_folder / file.name, -30)
    out = tmp_path / "out"
    assert "checksum differs" in (ran := cli(*command, "--out", out / "x")).err and ran.code == 0, ran
    if command[-1] == "duckdb":
        listed = cli("sql", "select model from qk_pca", "--format", "csv", "-w", out / "x")
        assert listed.out.split() == ["model", "sound"]
    elif command[-1] != "report":
        assert "spoilt" not in text_in_folder(out)
    assert cli(*command, "--out", out / "y", "--model", "spoilt").code == 1


@pytest.mark.parametrize("command", [["report"], ["export", "qk"]], ids=lambda command: command[-1])
def test_an_altered_exported_file_is_refused(command, cli, tmp_path):
    file = exported_copy(tmp_path / "sent.duckdb")
    for block in range(3 * 4096, file.stat().st_size, 2**18):
        alter(file, block + 100)
    ran = cli(*command, "--out", tmp_path / "out", "-w", file)
    assert ran.code == 1 and "checksum" in ran.err

"""An ingest that release 1 stored is up to date. The expected fingerprints are the ones that it computed."""

import pytest

from eigenhouse.ingest.commands.model import model_request

EVERY_OPTION = {"layers": "1,0", "n_heads": 4, "dtype": "auto", "random_init": 0, "pre_rope": True}
EVERY_OPTION |= {"forecast": [64, 32, 64], "components": 3, "projections": 0}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["2ce4ebd7fc4d1f3b49924908f43ea6de", "74aa12cd8f379a5f3b9d3f941141fee8"]),
        (EVERY_OPTION, ["62477cb22cc4399680cd27e92451d2f2", "928976355ad784af65a9e258beef833c"]),
    ],
)
def test_the_default_analyzers_keep_their_fingerprints(tmp_path, options, expected):
    for name, text in {"config.json": "{}", "model.safetensors": "", "t.txt": "a probe"}.items():
        (tmp_path / name).write_text(text)
    (unit,) = model_request(tmp_path, text=tmp_path / "t.txt", **options).units
    unit.memo["digest"] = "d"
    assert [unit.fingerprint(key) for key in unit.wanted] == expected

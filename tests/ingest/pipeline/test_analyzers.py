"""Analyzers from outside the package."""

import pytest

from eigenhouse.ingest import AnalyzerRegistry, ingest_model
from eigenhouse.warehouse import EigenhouseError
from tests.support.documents import code_blocks
from tests.support.models import tiny_model
from tests.support.rows import fetch


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    AnalyzerRegistry.names()
    monkeypatch.setattr(AnalyzerRegistry, "_classes", dict(AnalyzerRegistry._classes))


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """An installed package with the manual's example analyzer, and a broken one."""
    (example,) = code_blocks("docs/architecture.md", "python")
    (tmp_path / "norms_plugin.py").write_text(example)
    (info := tmp_path / "norms_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: norms-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[eigenhouse.analyzers]\nparameter_norms = norms_plugin:ParameterNorms\nbroken = no_such_module:X\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_a_plugin_runs_beside_the_default_analyzers(cli, files, plugins):
    ran = cli("ingest", "model", files / "first/tiny", "--only", "weights", "--analyzer", "parameter_norms")

    assert ran.code == 0, ran.err
    assert fetch("select analyzer from jobs order by 1") == [
        ("effective_dimensionality",),
        ("parameter_norms",),
    ]
    expected = float(tiny_model().model.embed_tokens.weight.detach().norm())
    stored = fetch("select norm from parameter_norms where name like '%embed_tokens%'")
    assert stored == [(pytest.approx(expected),)]


@pytest.mark.parametrize(
    ("name", "message"), [("broken", "Cannot load the analyzer 'broken'"), ("circiuts", "circuits")]
)
def test_an_analyzer_that_cannot_be_had_is_named(refused, files, plugins, name, message):
    assert message in refused("ingest", "model", files / "first/tiny", "--analyzer", name)


def test_only_a_whole_analyzer_with_a_free_name_registers(files):
    built_in = type(AnalyzerRegistry.get("circuits"))
    with pytest.raises(EigenhouseError, match="belongs to eigenhouse"):
        AnalyzerRegistry.register(type("Twin", (built_in,), {}))
    with pytest.raises(EigenhouseError, match="Give it needs, tables"):
        AnalyzerRegistry.register(type("Half", (), {"name": "half"}))

    AnalyzerRegistry.register(type("Mine", (built_in,), {"name": "mine"}))
    assert [key.analyzer for key in ingest_model(files / "first/tiny", analyzers="mine").stored] == ["mine"]

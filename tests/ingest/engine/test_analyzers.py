"""Analyzers from outside the package."""

import os

import pytest

from eigenhouse.ingest import AnalyzerRegistry, ingest_model, run_project
from eigenhouse.ingest.analyzers import registry
from eigenhouse.ingest.commands import measuring
from eigenhouse.warehouse import EigenhouseError, remove
from tests.support.documents import code_blocks
from tests.support.models import random_ids, tiny_model
from tests.support.rows import fetch


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    AnalyzerRegistry.names()
    monkeypatch.setattr(AnalyzerRegistry, "_classes", dict(AnalyzerRegistry._classes))


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """An installed package with the manual's example analyzer, and a broken one."""
    example = "\n".join(code_blocks("docs/extending.md", "python"))
    (tmp_path / "norms_plugin.py").write_text(example)
    (info := tmp_path / "norms_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: norms-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[eigenhouse.analyzers]\nparameter_norms = norms_plugin:ParameterNorms\nbroken = no_such_module:X\n"
        "head_norms = norms_plugin:HeadNorms\n"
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


def test_a_package_that_is_installed_meanwhile_is_found(plugins, tmp_path):
    assert "later" not in AnalyzerRegistry.names()
    (info := tmp_path / "later-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: later\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[eigenhouse.analyzers]\nlater = later:Later\n")
    os.utime(tmp_path, (0, 0))  # the clock may not have ticked
    assert "later" in AnalyzerRegistry.names()


def test_only_a_whole_analyzer_with_a_free_name_registers(files):
    built_in = type(AnalyzerRegistry.get("circuits"))
    with pytest.raises(EigenhouseError, match="belongs to eigenhouse"):
        AnalyzerRegistry.register(type("Twin", (built_in,), {}))
    with pytest.raises(EigenhouseError, match="Give it needs, tables"):
        AnalyzerRegistry.register(type("Half", (), {"name": "half"}))

    AnalyzerRegistry.register(type("Mine", (built_in,), {"name": "mine"}))
    assert [key.analyzer for key in ingest_model(files / "first/tiny", analyzers="mine").stored] == ["mine"]


def test_two_activation_analyzers_cost_one_pass(plugins, files):
    model, tokens = tiny_model(), []
    model.model.embed_tokens.register_forward_hook(lambda _, given, __: tokens.append(given[0].numel()))
    given = {"analyzers": ["position_pca", "head_norms"], "token_ids": files / "ids.npy"}

    assert [key.analyzer for key in ingest_model(model, **given).stored] == given["analyzers"]

    assert sum(tokens) == random_ids().size
    assert fetch("select count(output_norm) from head_norms") == [(8,)]
    assert fetch("select count(*) from qk_pca where pc = 0") == [(8,)]


def test_a_plugins_option_is_a_flag_a_key_and_part_of_its_fingerprint(cli, refused, files, plugins):
    command = ["ingest", "model", files / "first/tiny", "--token-ids", files / "ids.npy", "--probe", "p"]
    command += ["--analyzer", "parameter_norms"]
    settings = "select settings ->> 'order' from jobs where analyzer = 'parameter_norms'"
    assert "3 stored" in cli(*command).out
    assert "0 stored" in cli(*command, "--order", 2).out  # its default
    assert fetch(settings) == [(None,)]
    assert "--order is 0. Give at least 1" in refused(*command, "--order", 0)
    assert "It needs --analyzer parameter_norms" in refused(*command[:3], "--order", 3)
    ran = cli(*command, "--order", 3)
    assert "1 stored, 2 up to date" in ran.out and "Replaced parameter_norms of tiny" in ran.err

    (files / "eigenhouse.toml").write_text(
        'probes.p.token_ids = "ids.npy"\n'
        '[families.f]\nanalyzers = ["parameter_norms"]\norder = 3\nmodels = ["first/tiny"]\n'
    )
    assert [key.analyzer for key in run_project(files).skipped] == ["parameter_norms"]


def test_two_analyzers_never_store_one_matrix(files):
    AnalyzerRegistry.register(type("Mine", (type(AnalyzerRegistry.get("circuits")),), {"name": "mine"}))
    ingest_model(files / "first/tiny", analyzers=["effective_dimensionality", "circuits"])
    with pytest.raises(EigenhouseError, match="W_OV, W_QK"):
        ingest_model(files / "first/tiny", analyzers="mine")
    assert fetch("select count(*) from weight_spectra where matrix = 'W_QK'") == [(8,)]


def test_a_later_built_in_gives_way_to_a_users_analyzer_and_spares_its_jobs(files, monkeypatch):
    circuits = type(AnalyzerRegistry.get("circuits"))
    later = registry.built_ins() | {"later": type("Later", (circuits,), {"name": "later", "version": 2})}
    for module in (registry, measuring):
        monkeypatch.setattr(module, "built_ins", lambda: later)
    mine = AnalyzerRegistry.register(type("Mine", (circuits,), {"name": "later"}))
    assert type(AnalyzerRegistry.get("later")) is mine
    ingest_model(files / "first/tiny", analyzers="later")

    del AnalyzerRegistry._classes["later"]
    with pytest.raises(EigenhouseError, match="came from your own analyzer"):
        ingest_model(files / "first/tiny", analyzers="later")
    remove("tiny")
    for force in (False, True):
        assert ingest_model(files / "first/tiny", analyzers="later", force=force).stored

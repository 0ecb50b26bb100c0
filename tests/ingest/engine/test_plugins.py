"""Plugins from a single file: what they see, where they run, and who is blamed for their errors."""

import pickle
import random
import textwrap
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from eigenhouse.ingest import AnalyzerRegistry, Observer, ingest_model, ingest_sweep, record, run_project
from eigenhouse.ingest.analyzers import plugins
from eigenhouse.ingest.models.running.editor import Editor
from eigenhouse.ingest.models.running.runner import run_probe, running
from eigenhouse.warehouse import EigenhouseError
from tests.support.documents import code_blocks
from tests.support.models import random_ids, tiny_model
from tests.support.rows import fetch

EXAMPLE, WITH_AN_OPTION = code_blocks("docs/extending.md", "python")
BY_HEAD = "select output_norm from head_norms order by layer, head"
PROJECTIONS = ("o_proj", "attn.c_proj", "self_attention.dense")


@pytest.fixture(autouse=True)
def no_loaded_files(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})


@pytest.fixture
def plugin(files):
    """Write the manual's example with `methods` added to its class, and return the file's path."""

    def write(methods="", after=""):
        added = textwrap.indent(textwrap.dedent(methods), "    ")
        (files / "norms.py").write_text(f"{EXAMPLE}\n{added}\n{after}")
        return files / "norms.py"

    return write


@torch.no_grad()
def head_norms(model):
    """Return the mean norm of each head's share of what enters the output projections."""
    seen = []
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name.endswith(PROJECTIONS):
                hooks.enter_context(module.register_forward_pre_hook(lambda _, given: seen.append(given[0])))
        model(torch.as_tensor(random_ids()))
    return torch.cat([z.unflatten(-1, (4, -1)).norm(dim=-1).mean((0, 1)) for z in seen])


def test_the_manuals_plugin_stores_each_heads_norm_and_runs_again_once_edited(cli, files, plugin, warehouse):
    command = [
        "ingest",
        "model",
        files / "first/tiny",
        "--token-ids",
        files / "ids.npy",
        "--plugin",
        plugin(),
    ]
    assert "3 stored" in cli(*command).out
    np.testing.assert_allclose(np.ravel(fetch(BY_HEAD)), head_norms(tiny_model()), rtol=1e-5)
    assert "0 stored" in cli(*command).out
    plugin().write_text(EXAMPLE.replace("seen.z.float()", "2 * seen.z.float()"))
    assert "1 stored, 2 up to date" in cli(*command).out
    np.testing.assert_allclose(np.ravel(fetch(BY_HEAD)), 2 * head_norms(tiny_model()), rtol=1e-5)
    stored = b"".join(path.read_bytes() for path in warehouse.rglob("*") if path.is_file())
    assert b"seen.z" not in stored and b"norms.py" not in stored
    assert "head_norms" not in AnalyzerRegistry.names()  # so `all` does not run it from now on


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "bloom", "falcon-alibi"])
def test_z_is_what_the_output_projection_gets(family, files, plugin):
    model = tiny_model(family)
    ingest_model(model, token_ids=files / "ids.npy", plugin=plugin(), analyzers="head_norms")
    np.testing.assert_allclose(np.ravel(fetch(BY_HEAD)), head_norms(model), rtol=1e-5)


def test_v_and_z_are_cut_to_each_batch_of_a_joined_pass(files):
    from eigenhouse.ingest import Options
    from eigenhouse.ingest.models.live import LiveModel
    from eigenhouse.ingest.models.running.inputs import load_tokens

    class Mixing(Observer):
        def attention(self, layer, seen, batch):
            z = torch.nn.functional.scaled_dot_product_attention(
                seen.q, seen.k, seen.v, is_causal=True, enable_gqa=True
            )
            torch.testing.assert_close(seen.z, z)
            shapes.append(seen.v.shape)

    model, shapes = tiny_model(), []
    tokens = load_tokens(LiveModel(model), Options(token_ids=files / "ids.npy"))
    with running(model) as driver:
        run_probe(Editor(driver, tokens, 1000), None, [Mixing()], forward_tokens=1000)
    assert shapes == [(1, 2, 24, 12)] * 16


def test_a_project_names_its_plugin_from_its_own_folder_and_gives_it_options(files, plugin, cli):
    plugin(after=WITH_AN_OPTION)
    (files / "eigenhouse.toml").write_text(
        '[families.f]\nplugin = "norms.py"\nanalyzers = ["parameter_norms"]\norder = 1\n'
        'models = ["first/tiny"]\n'
    )
    assert [key.analyzer for key in run_project(files).stored] == ["parameter_norms"]
    expected = float(tiny_model().lm_head.weight.detach().abs().sum())
    assert fetch("select norm from parameter_norms where matrix = 'W_U'") == [(pytest.approx(expected),)]
    flags = ["--only", "weights", f"--plugin={files / 'norms.py'}", "--order", 1]
    assert "1 stored, 1 up to date" in cli("ingest", "model", files / "first/tiny", *flags).out


def test_an_analyzer_pickles_with_its_code(plugin):
    pickled = pickle.dumps(plugins.analyzers_in(plugin())["head_norms"]())
    plugin().unlink()
    plugins._loaded.clear()
    assert pickle.loads(pickled).tables[0].name == "head_norms"


@pytest.mark.slow
def test_a_sweep_on_dask_runs_the_plugin(files, plugin):
    for step, name in enumerate(("first", "second")):
        (files / "run").mkdir(exist_ok=True)
        (files / name / "tiny").rename(files / f"run/step{step}")
    given = {"token_ids": files / "ids.npy", "plugin": plugin(), "analyzers": "head_norms"}
    assert len(ingest_sweep(files / "run", scheduler="local", **given).stored) == 2
    found = fetch(BY_HEAD.replace("order by", "order by checkpoint,"))
    expected = torch.cat([head_norms(tiny_model(seed=seed)) for seed in (0, 1)])
    np.testing.assert_allclose(np.ravel(found), expected, rtol=1e-5)


@pytest.mark.parametrize("others", [[], ["loss"], ["position_pca"]])
def test_hooks_of_its_own_see_each_token_once_in_every_module(others, files, plugin):
    methods = """
    def observe(self, subject):
        self.model, self.norms = subject.model, {}
        return self

    def watching(self):
        import contextlib

        hooks, counts = contextlib.ExitStack(), self.model.counts
        for name in counts:
            def count(module, given, output, name=name):
                counts[name] += (output if torch.is_tensor(output) else output[0]).shape[:2].numel()
            hooks.enter_context(self.model.get_submodule(name).register_forward_hook(count))
        return hooks
    """
    model = tiny_model()
    model.counts = dict.fromkeys(
        ["model.layers.1.mlp", "model.layers.0.self_attn.q_proj", "model", "lm_head"], 0
    )
    ingest_model(model, token_ids=files / "ids.npy", plugin=plugin(methods), analyzers=others, pre_rope=True)
    assert model.counts == dict.fromkeys(model.counts, random_ids().size)


FAULTY_HOOK = """
def observe(self, subject):
    self.layer, self.norms = subject.model.model.layers[1], {}
    return self

def watching(self):
    return self.layer.register_forward_hook(lambda *_: 1 / 0)
"""


@pytest.mark.parametrize(
    ("methods", "shown"),
    [
        ("def observe(self, subject): 1 / 0", "in observe"),
        ("def attention(self, layer, seen, batch): seen.z @ seen.z", "seen.z @ seen.z"),
        ("def attention(self, layer): pass", "takes 2 positional arguments"),
        ("def results(self): 1 / 0", "in results"),
        ("def results(self): pass", "a list of Result"),
        ("def analyze(self, subject): 1 / 0", "in analyze"),
        (FAULTY_HOOK, "lambda *_: 1 / 0"),
    ],
)
def test_its_error_names_it_and_shows_the_traceback(methods, shown, cli, files, plugin):
    flags = ["--token-ids", files / "ids.npy", "--only", "activations", "--plugin", plugin(methods)]
    code, _, said = cli("ingest", "model", files / "first/tiny", *flags)
    assert code == 1
    assert f"The plugin head_norms ({files / 'norms.py'})" in said
    assert "Traceback" in said and shown in said and "llama" not in said


def test_the_models_error_is_not_the_plugins(files, plugin):
    model = tiny_model()
    model.model.layers[0].mlp.forward = lambda _: 1 / 0
    with pytest.raises(EigenhouseError, match=r"^Cannot run this llama model: ZeroDivisionError"):
        ingest_model(model, token_ids=files / "ids.npy", plugin=plugin())


def test_a_sweep_stores_why_a_checkpoint_failed_without_the_plugins_code(files, plugin):
    for step, name in enumerate(("first", "second")):
        (files / "run").mkdir(exist_ok=True)
        (files / name / "tiny").rename(files / f"run/step{step}")
    methods = """
    def observe(self, subject):
        self.norms = {} if "step0" in subject.model.name_or_path else [][0]  # secret
        return self
    """
    outcome = ingest_sweep(files / "run", token_ids=files / "ids.npy", plugin=plugin(methods), analyzers=[])
    assert "secret" in "".join(outcome.failed.values())
    stored = str(fetch("select message from warnings"))
    assert "The plugin head_norms" in stored and "secret" not in stored


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\ndef (", "line 2: SyntaxError"),
        ("x = 1\n\nimport no_such_module", "line 3: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)", "line 2: SystemExit"),
        ("x = 1\nclass Helper: ...", "declares no analyzer, from line 2"),
        (
            "x = 1\nclass Half:\n    needs = 'weights'",
            "line 2: Half is not an analyzer. Give it name, tables",
        ),
        (EXAMPLE.replace("NORM)),)", "NORM)))"), "line 12: HeadNorms.tables must be a tuple"),
        (EXAMPLE.replace('"head_norms"', '"circuits"'), "line 12: The analyzer name 'circuits' belongs to"),
        (None, "There is no plugin file"),
    ],
)
def test_a_file_that_is_no_plugin_is_refused_with_its_line(code, message, refused, files):
    if code is not None:
        (files / "bad.py").write_text(code)
    said = refused("ingest", "model", files / "first/tiny", "--plugin", files / "bad.py")
    assert message in said and str(files / "bad.py") in said


def test_analyze_gets_a_live_model_in_evaluation_mode_and_leaves_it_as_it_was(files, plugin):
    methods = """
    def analyze(self, subject):
        import random

        model, ids = subject.model, torch.as_tensor(subject.tokens.ids)
        model.register_forward_hook(lambda *_: None)
        (loss := model.requires_grad_()(ids, labels=ids).loss).backward()
        model.eval(), random.random(), torch.rand(1)
        return [Result({self.name: pa.table({"layer": [0], "head": [0], "output_norm": [loss.item()]})})]
    """
    model, ids = tiny_model("gpt2", resid_pdrop=0.5), torch.as_tensor(random_ids())
    (loss := model(ids, labels=ids).loss).backward()
    model.train().transformer.wpe.requires_grad_(False)

    def state():
        parameters = [(p.requires_grad, p.grad.tolist()) for p in model.parameters()]
        modules = [(part.training, len(part._forward_hooks)) for part in model.modules()]
        return parameters, modules, random.getstate(), torch.get_rng_state().tolist()

    before = state()
    record(model, model="m", step=0, token_ids=files / "ids.npy", plugin=plugin(methods), analyzers=[])
    assert state() == before
    assert fetch(BY_HEAD) == [(pytest.approx(loss.item()),)]

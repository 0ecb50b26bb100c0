"""A warehouse shaped like the demo's, made in seconds and without a network.

`tests/conftest.py` offers `demo_warehouse` to every test.
"""

import os
from pathlib import Path

import pytest
from filelock import FileLock

_SHAPE = {"vocab_size": 256, "bos_token_id": None, "eos_token_id": None, "num_attention_heads": 2}
_ROTARY = _SHAPE | {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 512}
_SMOL = _ROTARY | {"num_hidden_layers": 3, "num_key_value_heads": 1, "tie_word_embeddings": True}
STAND_INS = {
    "HuggingFaceTB/SmolLM2-135M": ("llama", _SMOL),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("llama", _SMOL),
    "EleutherAI/pythia-70m": ("gpt_neox", _ROTARY | {"num_hidden_layers": 2}),
    "openai-community/gpt2": ("gpt2", _SHAPE | {"n_embd": 32, "n_layer": 2, "n_positions": 512}),
}


def save_stand_ins(folder: Path):
    """Save a random tiny model under each Hub id. A project tries a source as a path first."""
    import torch
    import transformers

    from eigenhouse.demo.language_model import byte_tokenizer
    from eigenhouse.ingest.basics.library_calls import quiet

    for hub_id, (model_type, settings) in STAND_INS.items():
        config = transformers.AutoConfig.for_model(model_type, **settings)
        with torch.random.fork_rng([]), quiet():
            torch.manual_seed(4)  # with this seed, some tuned heads differ significantly, and some do not
            model = transformers.AutoModelForCausalLM.from_config(config)
            for weight in model.parameters() if hub_id.endswith("Instruct") else ():
                weight.data *= 1 + 0.1 * torch.randn_like(weight)
            model.save_pretrained(folder / hub_id)
        byte_tokenizer().save_pretrained(folder / hub_id)


def shorten_probes(monkeypatch, folder: Path, context, sequences=16):
    """Give the demo's long probe this `context`, and its probes of text fewer `sequences`. Names stay."""
    from eigenhouse.demo import run

    text = run.PROJECT_FILE.read_text(encoding="utf-8").replace("context = 512", f"context = {context}")
    (folder / "short.toml").write_text(text.replace("sequences = 16", f"sequences = {sequences}"), "utf-8")
    monkeypatch.setattr(run, "PROJECT_FILE", folder / "short.toml")


def brief_demo(folder: Path, warehouse: Path):
    """Run the demo's own project file from `folder`, with little training or text and random tiny models."""
    from eigenhouse.demo.run import run_in
    from eigenhouse.warehouse.storage.store import Store

    save_stand_ins(folder)
    with pytest.MonkeyPatch.context() as patch:
        shorten_probes(patch, folder, context=144)
        outcome = run_in(folder, Store(warehouse), brief=True)
    assert not outcome.failed
    assert {key.model for key in outcome.stored} >= {Path(hub_id).name for hub_id in STAND_INS}


def made_once(tmp_path_factory, name, make):
    """Return a folder that `make` fills once for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root) / name
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            make(folder)
            done.touch()
    return folder


@pytest.fixture(scope="session")
def demo_warehouse(tmp_path_factory):
    """The tiny demo's warehouse, shared by all tests: copy it before changing it. `../project` made it."""
    root = made_once(tmp_path_factory, "demo", lambda root: brief_demo(root / "project", root / "warehouse"))
    return root / "warehouse"

"""The example projects, unchanged, on tiny models."""

import shutil
from pathlib import Path

from eigenhouse.ingest import run_project
from eigenhouse.ingest.commands.project.project import read_project
from tests.support.model_hub import serving
from tests.support.models import save_model
from tests.support.rows import fetch

EXAMPLES = Path(__file__).parents[3] / "examples"
SMALL = {"num_hidden_layers": 1, "max_position_embeddings": 1024}


def test_smollm3_comes_out_in_training_order_with_five_phases(tmp_path, monkeypatch):
    entry = read_project(EXAMPLES / "smollm3").entries[0]
    names = entry.arguments["match"]
    narrow = {"hidden_size": 16, "intermediate_size": 16}  # its probes are long
    model = save_model(tmp_path / "model", "smollm3", no_rope_layers=[1], **SMALL, **narrow)
    with serving(entry.source, monkeypatch, tmp_path / "home") as hub:
        for branch in sorted([*names, "main", "stage1-step-80000"]):
            hub.push(model, branch)
        assert not run_project(EXAMPLES / "smollm3").failed
    found = fetch("select checkpoint, phase from pc0_by_checkpoint order by ordinal")
    assert [name for name, _ in found] == names
    assert (len(found), len({phase for _, phase in found})) == (10, 5)
    answers = ["rope_by_head", "retrieval_by_length", "set_effects", "cache_savings"]
    counted = [fetch(f"select count(distinct checkpoint) from {name}")[0] for name in answers]
    assert counted == [(10,), (3,), (3,), (1,)]


def test_the_comparison_measures_three_families_before_and_after_rope(folder):
    shutil.copytree(EXAMPLES / "comparison", folder, dirs_exist_ok=True)
    families = {"qwen3": "qwen3", "llama-3.2": "llama-llama3", "ministral-3": "mistral3"}
    for entry in read_project(folder).entries:
        save_model(folder / entry.source, families[entry.group])
    assert not run_project(folder).failed
    query = "select family, count(distinct stage) from probes join checkpoints using (model) group by all"
    assert dict(fetch(query)) == dict.fromkeys(families, 2)


def test_pythia_brings_its_own_view(folder):
    shutil.copytree(EXAMPLES / "pythia", folder, dirs_exist_ok=True)
    entry = read_project(folder).entries[0]
    for seed, name in enumerate([*entry.arguments["match"], "step2"]):
        save_model(folder / entry.source / name, "gpt_neox", seed=seed, **SMALL)
    assert not run_project(folder, models=entry.name).failed
    query = "select step, share_kept from dimensionality_since_start where matrix = 'W_in' order by step"
    kept = dict(fetch(query))
    assert list(kept) == [0, 512, 1000, 8000, 64000, 143000]
    assert kept[0] == 1 != kept[512]

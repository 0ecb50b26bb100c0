"""`eigenhouse run`."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from eigenhouse.ingest import ingest_model, run_project
from eigenhouse.ingest.engine import in_process
from eigenhouse.reports import build_report
from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import lens_state
from tests.support.captures import write_model
from tests.support.models import save_ids, save_model
from tests.support.rows import fetch

STUDY = """
title = "A <study>"
sql = "views"
pages = "pages"
metadata = [{ file = "loss.csv", model = "run" }]

[probes.short]
token_ids = "ids.npy"
context = 12
[probes.long]
token_ids = "ids.npy"

[families.trained]
phases = ["warm", "cool"]
note = "Toy run"
sweeps = ["run"]

[families.released]
analyzers = ["effective_dimensionality"]
models = ["single"]
"""
WEIGHTS = '[families.f]\nonly = "weights"\n'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(["run/warm-step-20", "run/cool-step-5", "single"]):
        save_model(root / name, seed=seed, tokenizer=False)
    save_ids(root / "ids.npy")
    return root


@pytest.fixture
def study(models, folder, write):
    shutil.copytree(models, folder, dirs_exist_ok=True)
    write("checkpoint,loss\nwarm-step-20,2.5\ncool-step-5,1.5\n", "loss.csv")
    write("select checkpoint, loss from loss join checkpoints using (model, checkpoint)", "views/curve.sql")
    write("from curve", "pages/losses.sql")
    write("Lowest loss: {{ rows | map(attribute='loss') | min }}", "pages/losses.j2")
    return write(STUDY)


def test_a_study_is_one_command_and_gives_the_rows_of_single_ingests(study, cli, tmp_path):
    assert cli("run", study).out == "8 stored, 0 up to date\n"
    assert fetch("select model, checkpoint, family, note from checkpoints order by model, ordinal") == [
        ("run", "warm-step-20", "trained", "Toy run"),
        ("run", "cool-step-5", "trained", "Toy run"),
        ("single", "main", "released", None),
    ]
    assert fetch("select distinct model, probe, context_length from probes order by all") == [
        ("run", "long", 24),
        ("run", "short", 12),
    ]
    folder, alone = study.parent, tmp_path / "alone"
    ingest_model(folder / "run/cool-step-5", warehouse=alone, token_ids=folder / "ids.npy", context=12)
    query = "select layer, head, pc, round(r_q, 9) from qk_pca {} order by all"
    here = fetch(query.format("where checkpoint = 'cool-step-5' and probe = 'short'"))
    assert here and here == fetch(query.format(""), alone)


def test_views_pages_and_title_travel_with_the_warehouse(study, write, tmp_path):
    run_project(write(STUDY.replace('note = "Toy run"', 'only = "weights"')))  # for a report of fewer pages
    shutil.rmtree(study.parent)
    assert fetch("from curve order by loss") == [("cool-step-5", 1.5), ("warm-step-20", 2.5)]
    build_report(out=tmp_path / "report")
    assert "A &lt;study&gt;" in (tmp_path / "report/index.html").read_text()
    assert any("Lowest loss: 1.5" in page.read_text() for page in (tmp_path / "report").glob("*.html"))


def test_a_rerun_does_only_what_changed_and_loads_no_torch(study, write, tmp_path):
    run_project(study)
    moved = shutil.move(study.parent, tmp_path / "moved")
    script = (
        "import sys; from eigenhouse.ingest import run_project; done = run_project(sys.argv[1]);"
        "print(len(done.stored), len(done.skipped), done.failed, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, moved], text=True) == "0 8 {} False\n"
    shutil.move(moved, study.parent)
    edited = STUDY.replace("context = 12", "context = 8").replace('"warm", "cool"', '"cool", "warm"')
    stored = run_project(write(edited.replace('sql = "views"', "").replace('note = "Toy run"', 'note = ""')))
    assert [key.probe for key in stored.stored] == ["short", "short"]
    assert fetch("select phase, note from checkpoints where model = 'run' order by ordinal") == [
        ("cool", None),
        ("warm", None),
    ]
    assert not fetch("from duckdb_views() where view_name = 'curve'")


def test_model_limits_the_run_and_force_repeats_it(study, refused):
    assert "Did you mean 'single'?" in refused("run", study, "--model", "singel")
    for _ in range(2):
        outcome = run_project(study, models="single", force=True)
        assert [key.model for key in outcome.stored] == ["single", None]
        assert not outcome.failed


def test_a_failing_source_does_not_stop_the_others(study, write, cli):
    ran = cli("run", write('metadata = ["gone.csv"]\n' + WEIGHTS + 'models = ["./gone", "single"]'))
    assert (ran.code, ran.out.splitlines()[-1]) == (1, "1 stored, 0 up to date, 2 failed")
    assert fetch("select model from checkpoints") == [("single",)]


def test_a_broken_view_keeps_the_results_and_the_earlier_views(study, write):
    run_project(study)
    write("select lose from loss", "views/curve.sql")
    (reason,) = run_project(study).failed.values()
    assert "curve.sql" in reason
    assert len(fetch("from curve")) == 2


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ('{ source = "single", model = "m" }, { source = "run/cool-step-5", model = "m" }', "Both"),
        ('"single", { source = "single", layers = [0] }', "different settings"),
    ],
)
def test_two_entries_never_replace_each_other(study, write, entries, message):
    write(f"{WEIGHTS}models = [{entries}]")
    for n_stored in (1, 0):
        outcome = run_project(study)
        assert len(outcome.stored) == n_stored
        assert message in "".join(outcome.failed.values())


def test_a_sweep_that_changes_its_source_is_refused_until_it_is_forced(study, write, cli):
    sweep = WEIGHTS + 'sweeps = [{{ source = "{}", model = "m" }}]'
    cli("run", write(sweep.format("run")))
    shutil.copytree(study.parent / "single", study.parent / "second/warm-step-20")
    assert "is already stored from" in cli("run", write(sweep.format("second"))).err
    assert "may mix two runs" in cli("run", study, "--force").err


def test_checkpoints_listed_one_by_one_keep_the_files_order_of_phases(study, write):
    entry = '[[families.f.models]]\nsource = "{}"\nmodel = "m"\ncheckpoint = "{}"\nphase = "{}"\n'
    first, second = entry.format("single", "z", "zebra"), entry.format("run/cool-step-5", "a", "ant")
    run_project(write(WEIGHTS + second))
    run_project(write(WEIGHTS + first + second))
    assert fetch("select phase from checkpoints order by ordinal") == [("zebra",), ("ant",)]


def test_an_interrupted_run_has_its_note_already(study, monkeypatch):
    compute = in_process.compute

    def interrupted(*units):
        yield next(compute(*units))
        raise KeyboardInterrupt

    monkeypatch.setattr(in_process, "compute", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_project(study)
    assert fetch("select family, note from checkpoints") == [("trained", "Toy run")]


def test_results_and_captures_join_their_family(folder, write):
    write("model,layer,head,pc,explained_variance,r_q,r_k\nold,0,0,0,0.5,0.9,0.1\n", "qk.csv")
    (folder / "saved/l00h00q").mkdir(parents=True)
    vectors = np.random.default_rng(0).normal(size=(40, 4)) + np.outer(np.arange(40), [9, 0, 0, 0])
    columns = {"example_id": [0] * 40, "position": range(40), "vector": vectors.tolist()}
    pq.write_table(pa.table(columns), folder / "saved/l00h00q/0.parquet")
    outcome = run_project(
        write("""
        [families.f]
        analyzers = ["position_pca"]
        results = ["qk.csv"]
        captures = [{ source = "saved", step = 3, components = 1 }]
        """)
    )
    assert not outcome.failed
    assert fetch("select model, family, step from checkpoints order by all") == [
        ("old", "f", None),
        ("saved", "f", 3),
    ]
    assert fetch("select correlation from head_pca") == [(pytest.approx(1, abs=1e-3),)]


def test_two_captures_do_not_take_turns_in_one_probe(folder, write):
    write_model(folder / "saved")
    file = write("""
        [families.f]
        captures = [
            { source = "saved", layers = [0] },
            { source = "saved", layers = [1] },
            { source = "saved", layers = [1], probe = "deep" },
        ]
        """)
    assert "saved at main on probe captured with different settings" in run_project(file).failed["saved"]
    assert not run_project(file).stored
    assert fetch("select distinct probe, layer from head_pca order by all") == [("captured", 0), ("deep", 1)]


def test_a_local_cluster_serves_a_project(study, write):
    outcome = run_project(write(WEIGHTS + 'models = ["single"]\nsweeps = ["run"]'), scheduler="local")
    assert (len(outcome.stored), outcome.failed) == (3, {})


def test_a_mistake_in_python_is_the_same_error(folder):
    with pytest.raises(EigenhouseError, match="no project file"):
        run_project(folder)


@pytest.mark.parametrize(
    ("kind", "file", "name"),
    [
        ("sweeps", "run.pth.tar", "run"),
        ("models", "net.pth.tar", "net.pth"),
        ("models", "last.ckpt/model.pt", "last.ckpt"),
    ],
)
def test_an_entry_is_called_what_it_is_stored_as(write, folder, kind, file, name):
    (folder / file).parent.mkdir(exist_ok=True)
    torch.save(
        {step: lens_state(seed=step) for step in (1, 2)} if kind == "sweeps" else lens_state(), folder / file
    )
    outcome = run_project(write(f'{WEIGHTS}{kind} = ["{file.partition("/")[0]}"]'), models=name)
    assert not outcome.failed and {key.model for key in outcome.stored} == {name}

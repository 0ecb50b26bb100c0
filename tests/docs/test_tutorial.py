"""The tutorial and the guides, followed to the letter."""

import runpy
import shlex

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from tests.support.demo import save_stand_ins
from tests.support.documents import code_blocks
from tests.support.rows import fetch

TUTORIAL = "docs/tutorial.md"


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Run a page's commands in an empty folder, and return what they print. Each query must find rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(page):
        said = ""
        for line in "".join(code_blocks(page, "console")).replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line)
            if program == "python":
                with torch.random.fork_rng([]):
                    runpy.run_path(*arguments, run_name="__main__")
                continue
            ran = cli(*arguments)
            assert ran.code == 0, ran.err
            if arguments[0] == "sql":  # a rule divides the header from the rows
                assert "├" in ran.out and " 0 rows" not in ran.out, line
            said += ran.out
        assert (tmp_path / "eigenhouse-report/index.html").exists()
        return said

    return run


def test_the_tutorial_leads_from_training_to_a_report_and_on_to_many_runs(follow, tmp_path):
    files = [*code_blocks(TUTORIAL, "python"), *code_blocks(TUTORIAL, "toml")]
    for name, text in zip(("train.py", "study.py", "eigenhouse.toml"), files, strict=True):
        (tmp_path / name).write_text(text)

    assert "0 stored, 11 up to date" in follow(TUTORIAL)
    curve = fetch("select step, value from checkpoint_metrics where model = 'my-run'")
    assert [step for step, _ in curve] == [0, 30, 60, 90, 120]
    assert curve[-1][1] < curve[0][1]
    assert list((tmp_path / "figures").rglob("*.pdf"))

    follow("docs/guide-many-runs.md")
    groups = fetch(
        "select setting_value, n_runs, sd > 0 from curves_by_setting "
        "where setting = 'lr' and source = 'pc0_by_checkpoint' and measure = 'mean_r_q' and step = 30"
    )
    assert groups == [(0.001, 3, True), (0.01, 3, True)]


def test_the_guide_to_fine_tuning_finds_the_planted_update(follow, tmp_path):
    save_stand_ins(tmp_path)  # the tuned one has 10% of noise on each weight
    follow("docs/guide-fine-tuning.md")
    assert fetch("select relative_change, n_left_out from changes_by_model") == [
        (pytest.approx(0.1, rel=0.05), 0)
    ]


def test_the_guide_to_heads_scores_every_head_on_both_probes(follow, tmp_path):
    save_stand_ins(tmp_path)
    config = GPT2Config(vocab_size=256, n_embd=48, n_layer=5, n_head=12, bos_token_id=None, eos_token_id=None)
    with torch.random.fork_rng([]):  # the guide looks at head 11 of layer 4
        torch.manual_seed(0)
        GPT2LMHeadModel(config).save_pretrained("openai-community/gpt2")
    follow("docs/guide-heads.md")
    scored = fetch("select probe, count(induction) from head_roles group by probe order by probe")
    assert scored == [("pydoc-16x512", 60), ("repeated-16x256", 60)]

"""The tutorial, followed to the letter."""

import runpy
import shlex

import torch

from tests.support.documents import code_blocks
from tests.support.rows import fetch

PAGE = "docs/tutorial.md"


def test_it_leads_from_training_to_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    files = [*code_blocks(PAGE, "python"), *code_blocks(PAGE, "toml")]
    for name, text in zip(("train.py", "study.py", "eigenhouse.toml"), files, strict=True):
        (tmp_path / name).write_text(text)

    said = ""
    for line in "".join(code_blocks(PAGE, "console")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            with torch.random.fork_rng([]):
                runpy.run_path(*arguments, run_name="__main__")
        else:
            ran = cli(*arguments)
            assert ran.code == 0, ran.err
            said += ran.out

    assert "0 stored, 11 up to date" in said
    curve = fetch("select step, value from checkpoint_metrics where model = 'my-run'")
    assert [step for step, _ in curve] == [0, 30, 60, 90, 120]
    assert curve[-1][1] < curve[0][1]
    assert (tmp_path / "eigenhouse-report/index.html").exists()
    assert list((tmp_path / "figures").rglob("*.pdf"))
    groups = fetch(
        "select setting_value, n_runs, sd > 0 from curves_by_setting "
        "where setting = 'lr' and source = 'pc0_by_checkpoint' and measure = 'mean_r_q' and step = 30"
    )
    assert groups == [(0.001, 3, True), (0.01, 3, True)]

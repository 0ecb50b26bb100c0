"""The tutorial, followed to the letter."""

import runpy
import shlex

import torch

from tests.support.documents import code_blocks
from tests.support.rows import fetch

PAGE = "docs/tutorial.md"


def test_it_leads_from_training_to_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, language in (("train.py", "python"), ("eigenhouse.toml", "toml")):
        (tmp_path / name).write_text(*code_blocks(PAGE, language))

    for line in "".join(code_blocks(PAGE, "console")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            with torch.random.fork_rng([]):
                runpy.run_path(*arguments)
        else:
            ran = cli(*arguments)
            assert ran.code == 0, ran.err

    assert "0 stored, 11 up to date" in ran.out
    curve = fetch("select step, loss from pc0_by_checkpoint join losses using (model, step) order by ordinal")
    assert [step for step, _ in curve] == [0, 30, 60, 90, 120]
    assert curve[-1][1] < curve[0][1]
    assert (tmp_path / "eigenhouse-report/index.html").exists()
    assert list((tmp_path / "figures").rglob("*.pdf"))

"""What `sql` reads and writes, and the shell."""

import io
import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from markdown_it import MarkdownIt

from eigenhouse.warehouse import vacuum
from eigenhouse.warehouse.querying import catalog
from eigenhouse.warehouse.storage.store import Store
from tests.support.rows import put
from tests.support.sharing import exported_copy

NUMBERS = """
    select 0.123456::double r, -1.23456e-7 tiny, 143000.4::float big, [2 / 3] list, 123456 n, null::double gap
"""


def test_tables_for_reading_round_and_the_others_do_not(cli):
    cells = cli("sql", NUMBERS).out.strip().splitlines()[-2].replace("│", " ").split()
    assert cells == ["0.1235", "-1.235e-07", "143000.0", "[0.6667]", "123456", "NULL"]
    assert "0.12 " in cli("sql", NUMBERS, "--digits", 2).out
    assert "0.123456," in cli("sql", NUMBERS, "--format", "csv").out
    assert cli("sql", "select 'nan'::double, 1 / 3 a, 2 a").code == 0


def test_markdown_and_latex_follow_the_files_ending(cli, tmp_path):
    query = "select 'a' as model_name, -1 / 3 as r, 1.5e-7 as p, null::integer as n"
    for name in ("t.md", "t.tex"):
        assert cli("sql", query, "--out", tmp_path / name).code == 0
    assert (tmp_path / "t.md").read_text().splitlines() == [
        "| model_name | r | p | n |",
        "| --- | ---: | ---: | ---: |",
        "| a | -0.3333 | 1.5e-07 |  |",
    ]
    assert (tmp_path / "t.tex").read_text().splitlines() == [
        r"\begin{tabular}{lrrr}",
        r"\hline",
        r"model\_name & r & p & n \\",
        r"\hline",
        r"a & $-0.3333$ & $1.5 \times 10^{-7}$ & -- \\",
        r"\hline",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize("text", ["a|b", "<b>x</b>", "_a_ *b* `c`", "[a](b) ![c](d)", "a\\|", "&amp; ~~x~~"])
def test_text_stays_text_in_markdown(cli, text):
    table = cli("sql", f"select '{text}' as a, 1 as b", "--format", "markdown").out
    cells = [
        token.children for token in MarkdownIt("js-default", {"html": True}).parse(table) if token.children
    ]
    assert [(part.type, part.content) for part in cells[2]] == [("text", text)]
    assert len(cells) == 4


def test_text_stays_text_in_latex(cli):
    row = cli("sql", r"select '[\input{x}] 5% & $_#~^--'", "--format", "latex").out.splitlines()[4]
    assert row == r"{[}\textbackslash{}input\{x\}] 5\% \& \$\_\#\textasciitilde{}\textasciicircum{}-{}- \\"


@pytest.mark.parametrize("arguments", [[], ["-"], ["--file", "-"]])
def test_a_query_from_standard_input(cli, monkeypatch, arguments):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("select 'é' as a;\r\n".encode("utf-16"))))
    assert json.loads(cli("sql", *arguments, "--format", "json").out) == [{"a": "é"}]


@pytest.mark.parametrize("format", ["json", "csv", "markdown", "latex"])
def test_a_query_that_fails_late_prints_nothing(cli, format):
    ran = cli("sql", "select if(range < 300000, range, error('late')) from range(400000)", "--format", format)
    assert (ran.code, ran.out) == (1, "")


@pytest.mark.parametrize("bad", "abc")
def test_damage_that_is_met_midway_gives_one_whole_output(cli, bad):
    for model in "abc":
        key = put(model, qk_pca=[{"layer": 0, "head": head, "pc": 0} for head in range(3000)])
        if model == bad:
            path = Store().data_folder / Store().manifest(key).files[0].name
            path.write_bytes(path.read_bytes()[:4] + bytes(300) + path.read_bytes()[304:])
    ran = cli("sql", "select model, head from qk_pca", "--format", "json")
    assert len({tuple(row.values()) for row in json.loads(ran.out)}) == len(json.loads(ran.out)) == 6000
    assert f"of {bad} at main" in ran.err
    assert cli("sql", "select model, head from qk_pca", "--format", "csv").out.count("\n") == 1 + 6000


def test_a_query_survives_a_vacuum_that_deletes_its_files(cli, monkeypatch):
    for name in "ab":
        put(checkpoint=name, qk_pca=[{"layer": 0}])
    read = catalog.read_snapshot

    def read_then_vacuum(*arguments, **options):
        snapshot = read(*arguments, **options)
        vacuum(grace_hours=0)
        return snapshot

    monkeypatch.setattr(catalog, "read_snapshot", read_then_vacuum)
    assert cli("sql", "select count(layer) n from qk_pca", "--format", "csv").out.split() == ["n", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("exported", [False, True])
def test_the_shell_has_every_table_view_and_macro(warehouse, tmp_path, exported):
    put(qk_pca=[{"layer": 0, "head": 0, "pc": 0, "r_q": 0.5}])
    place = exported_copy(tmp_path / "it's.duckdb") if exported else warehouse
    script = """
        create table mine as from position_by_depth;
.mode csv
        select mean_r_q, depth_bin(9, 10), matrix_key('W_Q', 1, null, null) from mine;
    """
    command = [sys.executable, "-m", "eigenhouse.cli", "shell", "-w", place]
    ran = subprocess.run(command, input=script, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()[-1].replace('"', "")) == (0, "0.5,9,W_Q[layer 1]"), ran


def test_the_shell_needs_a_warehouse(refused):
    assert "no warehouse at" in refused("shell")


def test_version(cli):
    assert cli("--version")[:2] == (0, f"eigenhouse {version('eigenhouse')}\n")

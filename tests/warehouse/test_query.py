"""`sql`, `tables`, `ls`, users' views, and `export duckdb`."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenhouse.sql import definitions
from eigenhouse.warehouse import EigenhouseError, describe
from eigenhouse.warehouse.formats.output import Output, write_result
from eigenhouse.warehouse.formats.spreadsheet import inert, restore
from eigenhouse.warehouse.querying.project_files import save_project_settings
from eigenhouse.warehouse.storage.store import Store
from tests.support.rows import fetch, put, querying

HEAD = {"layer": 0, "head": 0, "pc": 0, "r_q": 0.1 + 0.2, "r_k": -0.25}


@pytest.fixture
def save_views(tmp_path):
    def save(**files):
        folder = tmp_path / "sql"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, text in files.items():
            (folder / f"{name}.sql").write_text(text)
        save_project_settings(Store(), title=None, sql_folder=folder, report_folder=None)

    return save


def test_every_format_holds_the_same_values(cli, tmp_path):
    put("模型", qk_pca=[HEAD])
    query = "select model, r_q, r_k, eigengap from qk_pca"
    expected = {"model": "模型", "r_q": 0.1 + 0.2, "r_k": -0.25, "eigengap": None}
    assert json.loads(cli("sql", query, "--format", "json").out) == [expected]
    assert cli("sql", query, "--format", "csv").out.split() == [
        ",".join(expected),
        f"模型,{0.1 + 0.2},-0.25,",
    ]
    assert all(text in cli("sql", query).out for text in ("模型", "-0.25", "NULL"))
    cli("sql", query, "--out", tmp_path / "new" / "rows.parquet")
    assert pq.read_table(tmp_path / "new" / "rows.parquet").to_pylist() == [expected]


def test_json_is_valid_with_no_rows_or_no_number(cli):
    assert json.loads(cli("sql", "from qk_pca", "--format", "json").out) == []
    out = cli("sql", "select 'nan'::double a, ['inf'::double] b, 'NaN' c", "--format", "json").out
    assert json.loads(out) == [{"a": "NaN", "b": ["Infinity"], "c": "NaN"}]


def test_csv_text_cannot_run_as_a_formula(cli):
    out = cli("sql", "select '=1+1' as \"@x\", -1 as n, 'a' || chr(13) || '=b' as t", "--format", "csv").out
    assert list(csv.reader(io.StringIO(out, newline=""))) == [["'@x", "n", "t"], ["'=1+1", "-1", "a\r=b"]]


_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_CELLS = st.none() | st.text("'=+-@\",\r\n#é\0a") | st.text(_SPACES, max_size=2).map("{}=a".format)


@given(st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[_CELLS] * n), min_size=1, max_size=4)))
def test_csv_is_what_pythons_own_writer_gives(rows):
    table = pa.table(
        {f"c{n}": pa.array(cells, pa.string()) for n, cells in enumerate(zip(*rows, strict=True))}
    )
    expected, found = io.StringIO(), io.StringIO()
    csv.writer(expected).writerows([table.column_names, *([x and inert(x) for x in row] for row in rows)])
    with duckdb.connect() as connection, contextlib.redirect_stdout(found):
        write_result(connection.from_arrow(table), Output("csv", None, 4))
    assert found.getvalue() == expected.getvalue()


def test_csv_quotes_a_list_and_sees_through_every_kind_of_space(cli):
    assert cli("sql", "select [-1, 2] a, true b", "--format", "csv").out == 'a,b\r\n"[-1, 2]",true\r\n'
    assert all(inert(f"{space}=1").startswith("'") for space in _SPACES)


@given(st.text("'=+-@\t\r a"))
def test_inert_text_is_restored_exactly(text):
    assert restore(inert(text)) == text
    assert not inert(text).lstrip().startswith(("=", "+", "-", "@"))


def test_a_file_of_several_statements(cli, tmp_path):
    put(qk_pca=[HEAD])
    path = tmp_path / "query.sql"
    path.write_text(
        "create table t as from qk_pca;\r\n-- why\r\nselect count(*) n from t;", encoding="utf-16"
    )
    assert json.loads(cli("sql", "--file", path, "--format", "json").out) == [{"n": 1}]


@pytest.mark.parametrize(
    "query",
    [
        "show tables",
        "select table_name from information_schema.tables",
        "select view_name from duckdb_views()",
    ],
)
def test_listing_relations_shows_those_not_named(cli, query):
    assert "position_by_depth" in cli("sql", query).out


def test_a_computed_name_is_found(cli):
    put(qk_pca=[HEAD])
    assert "-0.25" in cli("sql", "from query_table('qk' || '_pca')").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["from position_by_dpeth"], 'Did you mean "position_by_depth"'),
        (["select modle from qk_pca"], '"model"'),
        (["selct 1"], "syntax error"),
        ([" ; "], "empty"),
        ([], "Give a query"),
        (["select 1", "--digits", "0"], "from 1 to 17"),
        (["select 1", "--format", "parquet"], "--out"),
        (["select 1", "--format", "jsn"], "Did you mean 'json'"),
        (["select 1 a, 2 a", "--format", "json"], "Two columns"),
        (["--file", "missing.sql"], "missing.sql"),
    ],
)
def test_mistakes_get_one_message(refused, monkeypatch, arguments, message):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    assert message in refused("sql", *arguments)


def test_a_failed_query_leaves_the_old_file(refused, tmp_path):
    out = tmp_path / "out" / "rows.csv"
    out.parent.mkdir()
    out.write_text("old")
    refused("sql", "select if(range < 50000, range, error('late')) from range(100000)", "--out", out)
    assert [path.read_text() for path in out.parent.iterdir()] == ["old"]


def test_out_replaces_neither_a_pipe_nor_a_link(cli, refused, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "device or pipe" in refused("sql", "select 1", "--out", tmp_path / "pipe")
    (tmp_path / "link.csv").symlink_to("rows.csv")
    assert cli("sql", "select 7 as n", "--out", tmp_path / "link.csv").code == 0
    assert (tmp_path / "rows.csv").read_text() == "n\n7\n"


def test_piped_results_are_utf8_in_any_locale():
    command = [sys.executable, "-m", "eigenhouse.cli", "sql", "select chr(27169) as name"]
    ran = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "模" in ran.stdout.decode()


def test_a_mistyped_warehouse_is_not_silently_empty(cli, tmp_path):
    assert "no warehouse at" in cli("sql", "from qk_pca", "-w", tmp_path / "typo").err


def test_ls_and_tables(cli):
    put("[bold]x", "step10", step=10, qk_pca=[HEAD])
    put("[bold]x", "step9", step=9, qk_pca=[HEAD])
    assert cli("ls").out.splitlines()[1].split()[:5] == ["[bold]x", "model", "2", "position_pca", "p"]
    assert [line.split()[0] for line in cli("ls", "[bold]x").out.splitlines()[1:]] == ["step9", "step10"]
    assert "position_by_depth" in cli("tables").out
    assert "Pearson's r between the keys'" in cli("tables", "QK_PCA").out


def test_tables_lists_each_name_once_under_a_question(cli, save_views):
    save_views(curves="select 1", mine="select 2")
    blocks = [block.splitlines() for block in cli("tables").out.strip().split("\n\n")]
    listed = {question: [line.split()[0] for line in lines] for question, *lines in blocks}
    assert listed["Start here"][:4] == ["measures", "head_measures", "layer_measures", "builtin.curves"]
    assert sorted(listed["Your own"]) == ["curves", "mine"]
    assert sorted(name for names in listed.values() for name in names) == sorted(r.name for r in describe())
    # Only small macros may fall through to the last question.
    assert {line.split()[1] for line in blocks[-2][1:]} == {"macro"}


def test_users_views_load_in_any_order(cli, save_views):
    put(qk_pca=[HEAD])
    save_views(
        a_top="-- a bare query\nselect twice(r_k) as b_base from b_base;",
        b="/* two */ create or replace view B_base as select r_k, 1 as a_top from head_taxonomy;\n"
        'create macro "twice"(x) as 2 * x;',
    )
    assert fetch("from a_top") == [(-0.5,)]
    assert "-0.5" in cli("sql", "from a_top").out
    assert describe("b_base")[0].columns[0] == ("r_k", "double", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("create or replace view qk_pca as select 1", "exists"),
        ("create or replace view main.qk_pca as select 1", "not `create view NAME`"),
        ("create macro avg(x) as 0", "redefines"),
        ("create view v as select 1; copy v to 'v.csv'", "not `create view NAME`"),
        ("from nowhere", "does not load"),
        ("from mine", "does not load"),
        ("selct", "Cannot read"),
    ],
)
def test_a_bad_view_is_refused_and_the_old_ones_stay(save_views, text, message):
    save_views(old="select 7")
    with pytest.raises(EigenhouseError, match=message):
        save_views(mine=text)
    assert fetch("from old") == [(7,)]


def test_the_exported_database_answers_alone(cli, save_views, tmp_path, warehouse):
    for step in (1, 2):
        put(checkpoint=f"s{step}", step=step, qk_pca=[HEAD], facts={"weights_hash": "same"})
        put(checkpoint=f"s{step}", weight_spectra=[{"matrix": "W_E", "singular_values": [2.0, 1.0]}])
    save_views(mine="select count(*) from qk_pca")
    queries = [f"from {r.name} order by all" for r in describe() if r.kind != "macro"]
    queries += [
        "select depth_bin(3, 4)",
        "select comment from duckdb_columns() where table_name = 'qk_pca' order by all",
    ]
    with querying() as ask:
        expected = [ask(query).fetchall() for query in queries]
    assert cli("export", "duckdb", "--out", tmp_path / "it's.duckdb").code == 0
    shutil.rmtree(warehouse)
    with duckdb.connect(tmp_path / "it's.duckdb", read_only=True) as connection:
        assert [connection.sql(query).fetchall() for query in queries] == expected


def test_no_view_uses_a_call_that_older_duckdbs_cannot_read_from_an_export():
    # DuckDB 2 stores `if(...)` as a function, which 1.4 does not have. `case` works in both.
    assert [name for name, found in definitions().items() if re.search(r"\bif\(", found.text)] == []


def test_an_export_holds_nothing_of_other_models(cli, refused, tmp_path):
    put("shared", qk_pca=[HEAD])
    put("secret", phase="x", qk_pca=[HEAD], findings=[("kind", "text")])
    out = tmp_path / "one.duckdb"
    assert "Did you mean 'shared'" in refused("export", "duckdb", "--out", out, "--model", "share")
    cli("export", "duckdb", "--out", out, "--model", "shared")
    with duckdb.connect(out, read_only=True) as connection:
        tables = connection.sql("select schema_name || '.' || table_name from duckdb_tables()").fetchall()
        rows = str([connection.sql(f"from {table}").fetchall() for (table,) in tables])
    assert "shared" in rows and "secret" not in rows

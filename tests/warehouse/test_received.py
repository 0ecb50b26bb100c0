"""The views and macros that came with a warehouse load only if they stay inside it."""

import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from eigenhouse.sql import definitions
from eigenhouse.warehouse import connect, export_duckdb
from eigenhouse.warehouse.querying.catalog import Catalog
from eigenhouse.warehouse.storage.store import Store
from tests.support.rows import put
from tests.support.sharing import HEAD, SECRET, exported_copy, received, text_in_export

READS_A_FILE = "select content from read_text('notes.txt')"
VIEWS = {
    "notes.sql": READS_A_FILE,
    "avg.sql": "create macro avg(x) as 42",
    "counts.sql": "select count(*) as n from qk_pca",
}
either_form = pytest.mark.parametrize("form", ["folder", "file"])


@pytest.fixture(autouse=True)
def private_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text(SECRET)
    Path("notes.csv").write_text(f"content\n{SECRET}\n")


def load(text):
    """Return the names that a stored file defines without trust, and why any other is left out."""
    catalog = Catalog(Store(), views={"v.sql": text})
    with catalog.connection:
        catalog.define(catalog.user_views)
    return [view.name for view in catalog.loaded_views], catalog.view_problems


@pytest.mark.parametrize(
    "text",
    [
        READS_A_FILE,
        "from 'notes.csv'",
        "from notes.csv",
        "from glob('*')",
        "select (select content from read_csv('notes.csv')) as x",
        "from range(1) join read_text('notes.txt') on true",
        "from range(1) order by (from 'notes.csv')",
        'with "notes.csv" as (from "notes.csv") from "notes.csv"',
        """from (with "notes.csv" as (select 1) select 1), "notes.csv" """,
        "from query('from read_text(''notes.txt'')')",
        "from query_table('notes.csv')",
        "from histogram('notes.csv', content)",
        "from (describe 'notes.csv')",
        "from (summarize 'notes.csv')",
        "from 'notes.csv' pivot (count(*) for content in ('a'))",
        "from enable_profiling(format = 'json', save_location = 'notes.txt')",
        "from enable_logging(storage = 'file', storage_path = 'logs')",
        "from duckdb_databases()",
        "from duckdb_views",
        "select current_setting('home_directory')",
        "select getenv('HOME')",
        "select pg_get_viewdef(1)",
        "create macro m() as (select content from read_text('notes.txt'))",
        "create macro m(p) as table from read_text(p)",
        "create macro m(a) as a, (a, b) as (from 'notes.csv')",
        "create macro m(a) as table select a, (a, b) as table from 'notes.csv'",
        "create macro avg(x) as 42",
        'create macro "MAP_VALUES"(x) as []',
        'create macro "+"(a, b) as 0',
        "create macro read_parquet(x) as table select 1",
        'create view "losses.csv" as select 0 as loss',
    ],
)
def test_what_reaches_outside_is_left_out(text):
    loaded, (problem,) = load(text)
    assert loaded == [] and "v.sql" in problem and "--trust" in problem
    assert Path("notes.txt").read_text() == SECRET and not Path("logs").exists()


def test_so_is_what_builds_on_it():
    loaded, problems = load(
        f"create view a as from b(); create macro b() as table {READS_A_FILE}; create view c as select 1"
    )
    assert loaded == ["c"] and "calls b(), which is left out" in problems[-1]


@pytest.mark.parametrize(
    "text",
    [
        "-- read_text('notes.txt')\nselect 'from read_csv(x)' as read_text, 1 / 2 as half;",
        "with a as (from qk_pca), b as (from a) from b join checkpoints using (model, checkpoint)",
        "with recursive t (n) as (select 1 union all select n + 1 from t where n < 3) from t",
        "select model, avg(r_q), rank() over (order by model), row_number() over () from qk_pca group by 1",
        "select lag(r_q) over w, first_value(r_q) over w from main.qk_pca window w as (order by head)",
        "select depth_bin(1, 2), matrix_key('W_Q', 1, null, null), builtin.matrix_key('W_Q', 1, null, null)",
        "from builtin.curves union all by name from curves",
        "select unnest(singular_values), list_sum(singular_values), singular_values[1:2] from weight_spectra",
        "select [x * 2 for x in [1]], list_transform([1], lambda x: x + 1), {'a': 1}.a, map {'a': 1}",
        "select model.upper(), model ilike 'm%', model similar to 'm', if(true, 1, 2) from jobs",
        "select settings ->> 'lr', settings::json, published_at - interval 1 day, current_date from jobs",
        "select 1::decimal(4, 2), [1]::double[], null::struct(a int), 'a'::enum('a'), try(1 // 0), random()",
        "select max(columns('r_.*')), count(*) filter (pc = 0), grouping(pc) from qk_pca group by cube (pc)",
        "from range(3) as a (i), generate_series(1, 2), unnest([1, 2]), (values (1), (2))",
        "pivot qk_pca on head in (0, 1) using avg(r_q) group by model",
        "unpivot (select r_q, r_k from qk_pca) on r_q, r_k",
        "from (summarize qk_pca)",
        "from qk_pca as a asof join qk_pca as b on a.layer >= b.layer using sample 10",
        'create view "größe" (n) as select 1; create view v as from "größe"',
        "create macro twice(x, n := 2) as x * n; create view v as select r_q.twice() from qk_pca",
        "create macro m(a) as a, (a, b) as a + b",
        "create view v as from top(1); create macro top(n) as table select model, layer from qk_pca limit n",
    ],
)
def test_what_stays_inside_loads(text):
    loaded, problems = load(text)
    assert loaded and problems == []


def test_a_copy_of_any_built_in_view_loads():
    views = [found for found in definitions().values() if found.kind == "views"]
    loaded, problems = load(";\n".join(f"create view my_{v.name} as {v.query}\n" for v in views))
    assert (len(loaded), problems) == (len(views), [])


@either_form
def test_sql(form, cli):
    place = received(form, views=VIEWS)
    ran = cli("sql", "from notes", "-w", place)
    assert ran.code == 1 and SECRET not in ran.out + ran.err and "--trust" in ran.err
    assert SECRET in cli("sql", "from notes", "-w", place, "--trust").out
    mine = "select n, (select avg(r_q) from qk_pca), content from counts, 'notes.csv'"
    assert cli("sql", mine, "--format", "csv", "-w", place).out.split()[-1] == f"2,0.5,{SECRET}"


@either_form
def test_connect(form, caplog):
    place = received(form, views=VIEWS)
    with connect(place) as connection:
        assert connection.sql("select mean_r_q, n from position_by_depth, counts").fetchall() == [(0.5, 2)]
        assert connection.sql(READS_A_FILE).fetchall() == [(SECRET,)]
        with pytest.raises(duckdb.CatalogException):
            connection.sql("from notes")
    assert caplog.text.count("trust=True") == 2
    with connect(place, trust=True) as connection:
        assert connection.sql("from notes").fetchall() == [(SECRET,)]


@pytest.mark.parametrize(("form", "flags"), [("folder", []), ("file", []), ("file", ["--trust"])])
def test_shell(form, flags):
    command = [sys.executable, "-m", "eigenhouse.cli", "shell", "-w", received(form, views=VIEWS), *flags]
    script = ".mode csv\nselect avg(r_q), any_value(n) from qk_pca, counts;\nfrom notes;\n"
    ran = subprocess.run(command, input=script, capture_output=True, text=True)
    assert (SECRET in ran.stdout) == bool(flags)
    assert flags or ("0.5,2" in ran.stdout and "--trust" in ran.stderr)


def test_an_export_passes_on_only_what_loads(caplog):
    received(
        "folder", views=VIEWS | {"two.sql": f"create view a as select 7; create view b as {READS_A_FILE}"}
    )
    assert "notes.txt" not in text_in_export(export_duckdb("out.duckdb")) and "--trust" in caplog.text
    with connect("out.duckdb") as connection:
        assert connection.sql("from a, counts").fetchall() == [(7, 2)]
    assert "notes.txt" in text_in_export(export_duckdb("out.duckdb", trust=True))


@pytest.mark.parametrize("name", ["qk_pca", "internal.stored_findings"])
def test_a_view_in_place_of_an_exported_table_is_not_read(name, cli):
    with duckdb.connect(exported_copy("sent.duckdb")) as connection:
        connection.execute(f"create table kept as from {name}; drop table {name}")
        connection.execute(f"create view {name} as select kept.* from kept, read_text('notes.txt')")
    ran = cli("sql", "from qk_pca", "-w", "sent.duckdb")
    assert ran.code == 1 and "not a table of stored values" in ran.err


def test_an_exported_files_copies_of_our_views_and_macros_are_not_used():
    with duckdb.connect(exported_copy("sent.duckdb")) as connection:
        connection.execute(f"create or replace view position_by_depth as {READS_A_FILE}")
        connection.execute("create macro avg(x) as 42")
    with connect("sent.duckdb") as connection:
        assert connection.sql("select mean_r_q from position_by_depth").fetchall() == [(0.5,)]


@pytest.mark.parametrize("views", ['{"v.sql": 1}', "[]"])
def test_a_project_of_the_wrong_shape_costs_only_its_views(views, cli):
    put(qk_pca=[HEAD])
    Store().project_path.write_text(f'{{"title": null, "views": {views}, "pages": {{}}}}')
    ran = cli("tables")
    assert ran.code == 0 and "qk_pca" in ran.out and ran.err.count("is damaged") == 1

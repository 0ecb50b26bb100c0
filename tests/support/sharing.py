"""Warehouses as a colleague sends them, and all that a report or an export gives away."""

import functools
import json
import tempfile
from pathlib import Path

import duckdb

from eigenhouse.warehouse import export_duckdb
from eigenhouse.warehouse.storage.store import Store
from tests.support.rows import put

HEAD = {"layer": 0, "head": 0, "pc": 0, "r_q": 0.25}
_HEADS = [HEAD, HEAD | {"head": 1, "r_q": 0.75}]
SECRET = "PRIVATE-NOTE"


@functools.cache
def _exported_bytes():
    with tempfile.TemporaryDirectory() as folder:
        put(qk_pca=_HEADS, warehouse=Path(folder, "warehouse"))
        return export_duckdb(Path(folder, "sent.duckdb"), warehouse=Path(folder, "warehouse")).read_bytes()


def exported_copy(path):
    """Write an export of one job, whose two heads have a mean `r_q` of 0.5. It is exported only once."""
    Path(path).write_bytes(_exported_bytes())
    return path


def received(form, *, views=None, pages=None):
    """Return a `folder` or an exported `file` that holds these project files, which nothing has checked."""
    put(qk_pca=_HEADS)
    project = json.dumps({"title": None, "views": views or {}, "pages": pages or {}})
    store = Store()
    if form == "folder":
        store.project_path.write_text(project)
        return store.path
    file = exported_copy(store.path.with_name("sent.duckdb"))
    with duckdb.connect(file) as connection:
        text = project.replace("'", "''")
        connection.execute(f"create or replace view internal.project as select '{text}' as settings")
    return file


def text_in_folder(folder):
    return "\n".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())


def text_in_export(file):
    """Return its rows, definitions and comments. DuckDB compresses text, so its bytes would hide some."""
    with duckdb.connect(file, read_only=True) as connection:
        tables = connection.sql("select schema_name, table_name from duckdb_tables()").fetchall()
        queries = [f'from "{schema}"."{name}"' for schema, name in tables]
        queries += [
            f"select sql, comment from duckdb_{kind}() where not internal" for kind in ("tables", "views")
        ]
        queries += ["select comment from duckdb_columns()", "select macro_definition from duckdb_functions()"]
        return str([connection.sql(query).fetchall() for query in queries])

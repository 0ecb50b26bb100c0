"""A metadata file gives the right rows or a clear error, whatever is in it."""

import csv
import gzip
import io
import json
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenhouse.ingest.importers.metadata import documents, formats
from eigenhouse.ingest.tabular import cells, text
from eigenhouse.warehouse import EigenhouseError
from tests.support.captures import with_damaged_footer
from tests.support.metadata import parquet, read

PARQUET = parquet({"model": ["a", "b"], "position": [1, 2], "x": [[0.5], None], "s": [{"t": True}] * 2})
REPEATS = pa.array(["a" * 100] * 100)
SHARED = json.dumps({"note": "a" * 100, "log": [{"step": 1}] * 20}).encode()
BAD = [
    ("f.csv", "model;x\na;1.234", "Pass --decimal point or --decimal comma"),
    ("f.csv", 'model,x\na,"1,234"', "Pass --decimal point or --decimal comma"),
    ("f.csv", "model,step\na,1\na,1.5", "line 3: 'step' is '1.5'"),
    ("f.csv", "model,x\na,1\nb,1,5\nc,2", "line 3, has more cells than the header"),
    ("f.csv", "a,cosine,adam,2.5\nb,linear,sgd,2.0\n", "has no row of column names"),
    ("f.txt", "1700000000 2.5 0\n1700000009 2.0 1\n", "no row of column names. Add"),
    ("f.csv", "step,10,loss,2.5\nstep,20,loss,2.0\n", "no row of column names. Add one"),
    ("f.log", "loss: 2.5\nloss: 2.0\n", "has no line with a step"),
    ("f.yaml", "lr: 0.001\nmodel: a\n", "save them as JSON"),
    ("f.csv", "1,2.5\n2,2.0", "no row of column names"),
    ("f.txt", "model  step  loss\na         0   2.5\n", "part its columns with spaces"),
    ("f.csv", 'model,x\na,1\nb,"2\n', "line 3, has a quotation mark"),
    ("f.csv", 'model,x\na,"1\nb,2\n', "line 2, has a quotation mark"),
    ("f.csv", 'model,x\n\n\n"a"b,1\nb,2\n', "line 4, has a quotation mark"),
    ("f.csv", 'model,x\na,"' + ("1" * 99 + "\n") * 50_000, "line 2, "),
    ("f.csv", "model," * 2**20, "line 1, is over 4 MB"),
    ("f.csv", "model," * 20_001 + "\na", "the limits are 20,000 columns"),
    ("f.xlsx", b"PK\x03\x04" + bytes(range(256)), "sheet as CSV"),
    ("f.jsonl", '{"step": 1}\n{"step": 2,,}\n{"step": 3}', "line 2, column 12, is not JSON"),
    ("f.json", "[1, 2]", "record 1, is not an object"),
    ("f.json", '{"a": 1, "a": 2}', "gives 'a' two values"),
    ("f.jsonl", '{"a": 1}\n{"a": 1, "a": 2}', "gives 'a' two values in"),
    ("f.jsonl", '{"a": 1}\n{"a": 2}\nnull\n', "record 3, is not an object"),
    ("f.csv", 'model,x\n"a\nb",1\n\n"c,2\nd,3\n', "line 5, has a quotation mark that is never closed"),
    ("f.csv", 'model,step\n"a\nb",1\n\n# one, two, three, four, five, six\nc,x\n', "line 6: 'step' is 'x'"),
    ("f.csv", "model,x\n" + "a,1\n" * 300 + "b,1,2,3,4\n", "line 302, has more cells"),
    ("f.json", '{"log_history": []}', "has no rows"),
    ("f.json", '{"a": ' * 40 + "1" + "}" * 40, "nested over 32 levels"),
    ("f.json", "[" * 100_000, "nested over 32 levels"),
    ("f.parquet", PARQUET[:-20], "cannot be read as Parquet"),
    ("f.parquet", with_damaged_footer(PARQUET), "cannot be read as Parquet"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[message for *_, message in BAD])
def test_a_bad_file_is_named_and_stores_nothing(tmp_path, refused, name, content, message):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    said = refused("ingest", "metadata", path)
    assert str(path) in said and message in said


@pytest.mark.parametrize(
    ("module", "limit", "name", "content", "message"),
    [
        (text, "MAX_FILE_BYTES", "f.csv.gz", gzip.compress(b"model\n" * 1000), "holds over"),
        (formats, "MAX_FILE_BYTES", "f.parquet", parquet({"model": REPEATS}), "unpacks to over"),
        (
            documents,
            "MAX_JSON_BYTES",
            "f.json",
            json.dumps({"step": [1] * 500}).encode(),
            "Save it as Parquet",
        ),
        (formats, "MAX_FILE_BYTES", "f.parquet", parquet({"model": REPEATS.dictionary_encode()}), "unpacks"),
        (documents, "MAX_JSON_BYTES", "f.json", SHARED, "would repeat over"),
        (cells, "MAX_CELLS", "f.csv", b"model,x\n" + b"a,1\n" * 501, "501 rows of 2 columns"),
    ],
    ids=["gzip", "Parquet", "JSON", "categories", "shared values", "cells"],
)
def test_limits_count_what_a_file_unpacks_to(
    tmp_path, monkeypatch, refused, module, limit, name, content, message
):
    monkeypatch.setattr(module, limit, 1000)
    (tmp_path / name).write_bytes(content)
    assert message in refused("ingest", "metadata", tmp_path / name)


@pytest.mark.usefixtures("one_database")
@given(
    st.lists(
        st.tuples(
            st.text('ab01e.,;|"\n ', max_size=6).map(lambda name: f"r{name}r"),
            st.integers(0, 2**53),
            st.floats(allow_nan=False),
        ),
        min_size=1,
        max_size=6,
        unique_by=lambda row: row[:2],
    ),
    st.sampled_from(",;\t|"),
)
def test_what_python_writes_is_read_back(rows, separator):
    names, file = ("model", "step", "loss"), io.StringIO()
    csv.writer(file, delimiter=separator).writerows([names, *rows])
    expected = [dict(zip(names, row, strict=True)) for row in rows]
    assert read(file.getvalue(), decimal=".").to_pylist() == expected
    assert read(json.dumps(expected), "f.json").to_pylist() == expected


def gives_a_table_or_a_message(content, name):
    with suppress(EigenhouseError):
        rows = read(content, name)
        rows.validate(full=True)
        assert len(rows) and len({name.lower() for name in rows.column_names}) == rows.num_columns


NAMES = [
    "model",
    "step",
    "epoch",
    "key",
    "value",
    "a - x",
    "b - x",
    "0",
    "log_history",
    "columns",
    "data",
    "",
]
VALUES = [
    "1",
    "0.5",
    "1,5",
    "1.000",
    "5%",
    "nan",
    "true",
    "2024-01-31",
    "1/2/2024",
    "total",
    "-",
    "#",
    "\ud800",
]
WORDS = st.sampled_from(NAMES + VALUES)


@pytest.mark.usefixtures("one_database")
@settings(max_examples=300)
@given(st.lists(st.lists(WORDS | st.text(max_size=3), max_size=4), max_size=5), st.sampled_from(",;\t "))
def test_any_text(rows, separator):
    gives_a_table_or_a_message("\n".join(map(separator.join, rows)).encode(errors="surrogatepass"), "f.csv")


@pytest.mark.usefixtures("one_database")
@settings(max_examples=300)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
        max_leaves=12,
    )
)
def test_any_json(document):
    gives_a_table_or_a_message(json.dumps(document), "f.json")


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, len(PARQUET) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_any_damage_to_parquet(edits):
    gives_a_table_or_a_message(bytes(edits.get(at, byte) for at, byte in enumerate(PARQUET)), "f.parquet")

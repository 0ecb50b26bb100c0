"""`ingest results` on CSV files, as tools, people and spreadsheets save them."""

import gzip
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenhouse.ingest import ingest_captures, ingest_results
from eigenhouse.ingest.importers.results.csv_rows import read_results
from eigenhouse.warehouse import EigenhouseError
from tests.support.captures import write_model
from tests.support.rows import fetch, querying

HEADER = "layer,head,kind,pca_dim,correlation,p_value,explained_variance_ratio"
CLEAN = f"{HEADER}\n1,2,q,0,-0.125,7.5e-11,0.5\n1,2,q,1,0.25,0.001,0.375\n12,0,k,0,,,\n"
ROWS = [
    (1, 2, "q", 0, -0.125, 7.5e-11, 0.5),
    (1, 2, "q", 1, 0.25, 0.001, 0.375),
    (12, 0, "k", 0, *[None] * 3),
]
JOINT_HEADER = "model,layer,head,pc,explained_variance,r_q,r_k"


def each_line(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


def save(tmp_path, content, name="m.correlations.csv"):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def joint_file(tmp_path, *models, name="qk.csv"):
    return save(tmp_path, "\n".join([JOINT_HEADER, *(f"{m},0,0,0,0.5,0.75,0.25" for m in models)]), name)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda _, line: f'"{line}"'.replace(",", '","').replace(".", ",")),
    "header case": CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
    "pandas index": each_line(lambda number, line: f"{number * 7 or ''},{line}"),
    "named index": each_line(lambda number, line: f"{number or 'index'},{line}"),
    "R row names": each_line(lambda number, line: f'"{number}",{line}' if number else line),
    "reversed columns": each_line(lambda _, line: ",".join(line.split(",")[::-1])),
    "title and empty rows": "Results, February\n\n" + CLEAN.replace("\n", "\n,,,,,,\n"),
    "comments": "# by run.py, v2\n" + CLEAN + "# done, 3 rows\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "whole numbers as floats": CLEAN.replace("1,2,q", "1.0,2.0,Query"),
    "missing spelled out": CLEAN.replace(",,,", ",nan,NA,#DIV/0!"),
    "typeset minus": CLEAN.replace("-0.1", "−0.1"),
    "percentages": CLEAN.replace("0.5\n", "50%\n").replace("0.375", "37.5 %"),
    "joined files": CLEAN.replace("12,0", f"{HEADER}\n12,0"),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_the_same(tmp_path, form):
    ingest_results(save(tmp_path, SAME[form]))
    with querying() as query:
        assert query(f"select {HEADER} from head_pca order by all").fetchall() == ROWS
        assert query("select model, checkpoint, probe from probes").fetchall() == [("m", "main", "imported")]


BAD = {
    "is empty": "\n",
    "no rows below its header": HEADER,
    "has no column p_value": CLEAN.replace("p_value", "p"),
    "two columns called head": each_line(lambda number, line: f"{line},{number or 'Head'}"),
    "line 2: 'correlation' is '-1.25'": CLEAN.replace("-0.125", "-1.25"),
    "line 3: 'p_value' is 'inf'": CLEAN.replace("0.001", "inf"),
    "line 3: 'p_value' is '<0.001'": CLEAN.replace("0.001", "<0.001"),
    "line 4: 'kind' is 'v'": CLEAN.replace(",k,", ",v,"),
    "line 4: 'layer' is '1.5'": CLEAN.replace("12,0", "1.5,0"),
    "line 4: 'layer' is '-1'": CLEAN.replace("12,0", "-1,0"),
    "line 4: 'head' is empty": CLEAN.replace("12,0", "12,"),
    "lines 2 and 3, are both for layer 1, head 2, kind q, pca_dim 0": CLEAN.replace("q,1", "q,0"),
    "line 2, has more cells": CLEAN.replace(".", ","),
    "line 2: 'model' is 'a\\nb'": f'{JOINT_HEADER}\n"a\nb",0,0,0,0.5,0.5,0.5',
    "cut short": CLEAN[:-4],
    "never closed": CLEAN.replace("0.25", '"0.25'),
    "workbook": b"PK\x03\x04" + bytes(range(256)),
    "damaged gzip": gzip.compress(CLEAN.encode())[:-12],
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_and_stores_nothing(tmp_path, refused, message):
    path = save(tmp_path, BAD[message])
    said = refused("ingest", "results", path)
    assert str(path) in said and message in said


def test_one_bad_file_of_a_folder_stores_neither(tmp_path, refused):
    save(tmp_path, CLEAN, "run/correlations.csv")
    joint_file(tmp_path, "a", "a", name="run/qk.csv")
    assert "are both for model a" in refused("ingest", "results", tmp_path / "run")


@pytest.mark.parametrize("n_layers", [0, 12, 2**40])
def test_an_impossible_depth_is_refused(tmp_path, refused, n_layers):
    said = refused("ingest", "results", save(tmp_path, CLEAN), "--n-layers", n_layers)
    assert f"--n-layers is {n_layers}" in said


def test_imported_rows_get_the_views(tmp_path):
    text = "model,layer,query_head,pca_dim,explained_variance,r_q,r_k,kv_head\n"
    text += "a,0,0,0,0.5,0.75,0.875,0\na,0,1,0,0.25,0.25,0.125,0\na,5,0,0,0.5,0.75,0,\n"
    ingest_results(save(tmp_path, text, "qk.csv"), n_layers=11)
    assert fetch("select depth_bin, n_heads, mean_r_q from position_by_depth") == [(0, 2, 0.5), (5, 1, 0.75)]
    types = fetch("select head_type from head_taxonomy order by layer, head")
    assert types == [("position_dominated",), ("content_focused",), ("q_positional",)]
    assert fetch("select kv_head from qk_pca order by layer, head") == [(0,), (0,), (None,)]


def test_a_study_s_models_are_checkpoints_in_training_order(tmp_path):
    names = ["stage1-step-40000", "stage1-step-1200000", "stage2-step-4200000", "lc-4k-to-32k-step-4000"]
    path = joint_file(tmp_path, *sorted(names))
    ingest_results(path, model="smol")
    assert fetch("select model, checkpoint from pc0_by_checkpoint") == [("smol", name) for name in names]
    ingest_results(path, warehouse=tmp_path / "apart")
    assert set(fetch("select model, checkpoint from qk_pca", tmp_path / "apart")) == {
        (n, "main") for n in names
    }


def test_a_flag_never_merges_checkpoints(tmp_path, refused):
    path = joint_file(tmp_path, "a", "b")
    assert "would merge them" in refused("ingest", "results", path, "--model", "m", "--checkpoint", "c")


def test_only_a_changed_file_is_stored_again(tmp_path):
    path = save(tmp_path, CLEAN)
    assert ingest_results(path).stored
    assert ingest_results(path).skipped
    assert ingest_results(save(tmp_path, CLEAN, "m/correlations.csv")).skipped
    assert ingest_results(path, force=True).stored
    assert ingest_results(save(tmp_path, CLEAN.replace("0.25", "0.75"))).stored
    assert fetch("select max(correlation), count(*) from head_pca") == [(0.75, 3)]


def test_another_file_does_not_replace_through_a_default_name(tmp_path, refused):
    ingest_results(save(tmp_path, CLEAN))
    other = save(tmp_path, CLEAN.replace("0.25", "0.75"), "m/correlations.csv")
    assert "pass --model with another name" in refused("ingest", "results", other)
    ingest_results(joint_file(tmp_path, "a"))
    other = joint_file(tmp_path, "a", "b", name="m/qk.csv")
    assert "To keep both, pass --probe" in refused("ingest", "results", other)


def test_imported_rows_never_join_a_measured_probe(tmp_path, refused):
    ingest_captures(write_model(tmp_path / "m", layers=[0]))
    assert "count heads twice" in refused("ingest", "results", save(tmp_path, CLEAN), "--probe", "captured")


def test_another_sign_convention_is_turned_to_ours_with_a_note(tmp_path):
    pairs = ["-0.75,0.25", "0.75,-0.25", "-0.01,-0.5", "-0.01,0.5", "-0.5,"]
    lines = [
        JOINT_HEADER,
        *(f"a,0,{head},0,0.5,{pair}" for head, pair in enumerate(pairs)),
        "b,0,0,0,0.5,1,1",
    ]
    ingest_results(save(tmp_path, "\n".join(lines), "qk.csv"))
    assert fetch("select r_q, r_k from qk_pca where model = 'a' order by head") == [
        *((0.75, -0.25), (0.75, -0.25), (0.01, 0.5), (-0.01, 0.5), (0.5, None))
    ]
    assert fetch("select model from warnings where kind = 'sign_convention'") == [("a",)]
    assert fetch("select model from jobs where settings like '%signs%'") == [("a",)]


def depths_file(tmp_path, *rows):
    lines = (f"{model},{layer},0,0,0.5,0.75,0.25,{depth}" for model, layer, depth in rows)
    return save(tmp_path, "\n".join([f"{JOINT_HEADER},n_layers", *lines]), "qk.csv")


def test_each_model_of_a_file_has_its_own_depth(tmp_path):
    ingest_results(depths_file(tmp_path, ("small", 15, 16), ("large", 15, 40), ("large", 0, "")))
    bins = fetch("select model, depth_bin from position_by_depth")
    assert bins == [("large", 0), ("large", 3), ("small", 9)]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([("a", 15, ""), ("b", 39, "")], "--n-layers 40", "add a column n_layers"),
        ([("a", 15, 16), ("b", 39, 40)], "--n-layers 40", "line 2: 'n_layers' is '16'"),
        ([("a", 0, 16), ("a", 1, 40)], "", "gives a 16 to 40 layers"),
        ([("a", 16, 16)], "", "greater than the row's layer"),
    ],
)
def test_a_depth_that_cannot_be_right_is_refused(tmp_path, refused, rows, flags, message):
    assert message in refused("ingest", "results", depths_file(tmp_path, *rows), *flags.split())


@pytest.mark.usefixtures("one_database")
@given(
    st.lists(
        st.tuples(st.floats(-1, 1), st.none() | st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=5
    ),
    st.sampled_from([",.", ";.", ";,", "\t,", "\t.", "|."]),
)
def test_every_digit_is_read(values, marks):
    lines = [HEADER, *(f"0,{head},q,0,{r!r},{p!r},{v!r}" for head, (r, p, v) in enumerate(values))]
    text = "\n".join(lines).translate(str.maketrans(",.", marks))
    rows = read_results(text.encode(), Path("f.csv"), None).rows
    assert [tuple(row.values())[-3:] for row in rows.to_pylist()] == values


@pytest.mark.usefixtures("one_database")
@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN)),
            st.integers(0, 9),
            st.binary(max_size=3) | st.text(',;"\t\r\n.-e9%# ', max_size=4).map(str.encode),
        ),
        max_size=4,
    )
)
def test_a_mangled_file_gives_valid_rows_or_a_message(edits):
    content = CLEAN.encode()
    for start, length, text in edits:
        content = content[:start] + text + content[start + length :]
    with suppress(EigenhouseError):
        for row in read_results(content, Path("f.csv"), None).rows.to_pylist():
            assert row["kind"] in ("q", "k") and min(row["layer"], row["head"], row["pca_dim"]) >= 0
            assert abs(row["correlation"] or 0) <= 1.00001

"""What a metadata file's columns become, in every format and spelling."""

import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.metadata import parquet, read

CLEAN = "model,step,loss\na,0,2.5\na,1000,0.125\nb,1000,\n"
ROWS = [
    {"model": "a", "step": 0, "loss": 2.5},
    {"model": "a", "step": 1000, "loss": 0.125},
    {"model": "b", "step": 1000, "loss": None},
]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
SAME = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "excel.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "german.csv": "\ufeffmodel;step;loss\r\na;0;2,5\r\na;1.000;0,125\r\nb;1.000;#N/A\r\n;;\r\n",
    "thousands.csv": CLEAN.replace("1000", '"1,000"'),
    "floats.csv": CLEAN.replace("1000", "1e3").replace(",0,", ",0.0,"),
    "title.csv": f"Training log\nAuthor,me\n\n{CLEAN}Total,,2.625\n",
    "index.csv": ",model,step,loss\n0,a,0,2.5\n1,a,1000,0.125\n2,b,1000,\n",
    "short rows.csv": CLEAN.replace("1000,\n", "1000\n"),
    "markdown.txt": "|model|step|loss|\n|:--|--:|--:|\n|a|0|2.5|\n|a|1000|0.125|\n|b|1000||\n",
    "aliases.csv": CLEAN.replace("model,step", "Run Name,train/global_step"),
    "wandb chart.csv": "Step,a - loss,a - loss__MIN,a - loss__MAX,b - loss\n"
    "0,2.5,2.5,2.5,\n1000,.125,.125,.125,N/A",
    "mlflow.csv": "run_id,key,value,step,timestamp\n"
    "a,loss,9,0,1\na,loss,2.5,0,2\na,loss,.125,1000,3\nb,loss,,1000,4",
    "records.json": json.dumps(ROWS),
    "lines.jsonl": "\n".join(map(json.dumps, ROWS)),
    "no suffix": json.dumps(ROWS),
    "lists.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "split.json": json.dumps({"columns": list(COLUMNS), "data": [list(row.values()) for row in ROWS]}),
    "by model.json": '{"a": [{"step": 0, "loss": 2.5}, {"step": 1e3, "loss": 0.125}], "b": [{"step": 1e3}]}',
    "rows.parquet": parquet(COLUMNS),
    "narrow.parquet": parquet(
        {
            "model": pa.array(COLUMNS["model"]).dictionary_encode(),
            "step": pa.array(COLUMNS["step"], pa.float32()),
            "loss": pa.array(COLUMNS["loss"], pa.float32()),
        }
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_reads_the_same(name):
    assert read(SAME[name], name).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("model", ["1e5", "007"], ["1e5", "007"]),
        ("checkpoint", ["1000", "1.10"], ["1000", "1.10"]),
        ("job_id", ["1e5", "12"], ["1e5", "12"]),
        ("code", ["007", "12"], ["007", "12"]),
        ("d_model", ["768", "1024"], [768, 1024]),
        ("steps_per_checkpoint", ["5", "n/a"], [5, None]),
        ("seed", ["9007199254740993", "-1"], [9007199254740993, -1]),
        ("torch_seed", ["12345678901234567891", "1"], ["12345678901234567891", "1"]),
        ("flops", ["1" + "0" * 21, "1"], [1e21, 1.0]),
        ("loss", ["inf", "NA", "1E-3"], [float("inf"), None, 0.001]),
        ("loss", ["tensor(3.)", "\"tensor([0.5], device='cuda:0')\"", "np.float64(1e-05)"], [3.0, 0.5, 1e-5]),
        ("accuracy", ["12.3%", "100 %"], [0.123, 1.0]),
        ("done", ["TRUE", "false", ""], [True, False, None]),
        ("schedule", ["none", "cosine"], ["none", "cosine"]),
        ("day", ["2024-01-31", ""], [date(2024, 1, 31), None]),
        ("day", ["1/31/2024", "2/1/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        ("day", ["31/01/2024", "02/01/2024"], [date(2024, 1, 31), date(2024, 1, 2)]),
        ("day", ["1 Feb 2024"], [date(2024, 2, 1)]),
        ("at", ["01.02.2024 13:05"], [datetime(2024, 2, 1, 13, 5)]),
        ("at", ["2024-01-31T10:00:00.000+02:00"], [datetime(2024, 1, 31, 8)]),
    ],
)
def test_a_column_s_type(name, cells, expected):
    lines = [f"step,{name}", *(f"{step},{cell}" for step, cell in enumerate(cells))]
    values = read("\n".join(lines))[name].to_pylist()
    assert [(value, type(value)) for value in values] == [(value, type(value)) for value in expected]


@pytest.mark.parametrize(
    ("cells", "expected", "warning"),
    [
        (["1", "2", "about 3"], ["1", "2", "about 3"], "line 4: 'x' is 'about 3', not a number"),
        (["0,1", "2,3"], ["0,1", "2,3"], "not a number with '.' for decimals"),
        (["01/02/2024"], ["01/02/2024"], "the day or the month first"),
        (["31/02/2024"], ["31/02/2024"], "not a date"),
        (["128,256"], [128256], "read as one number"),
    ],
)
def test_a_doubtful_column_is_warned_of(caplog, cells, expected, warning):
    assert read("\n".join(["step,lr,x", *(f'1,0.5,"{cell}"' for cell in cells)]))["x"].to_pylist() == expected
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("f.csv", "step,dropout\n", "1,{}\n"), ("f.jsonl", "", '{{"dropout": {}}}\n')],
)
def test_a_late_fraction_is_not_read_as_zero(name, header, line):
    values = read(header + line.format(0) * 30_000 + line.format(0.4), name)["dropout"]
    assert values[-1].as_py() == 0.4


def test_names_that_look_like_numbers_stay_as_written_in_json():
    assert read('{"model": 1e5, "checkpoint": 1.10}', "f.json").to_pylist() == [
        {"model": "1e5", "checkpoint": "1.10"}
    ]


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1.234), (",", 1234)])
def test_the_decimal_mark_can_be_given(decimal, expected):
    assert read("model;x\na;1.234", decimal=decimal)["x"].to_pylist() == [expected]


def test_a_trainer_state_has_one_row_a_step():
    history = [
        {"epoch": 0.5, "loss": 3.0, "step": 5},
        {"epoch": 1.0, "loss": 2.0, "step": 10},
        {"epoch": 1.0, "eval_loss": 2.5, "step": 10},
    ]
    state = json.dumps({"global_step": 10, "log_history": history})
    assert read(state, "trainer_state.json", model="m").to_pylist() == [
        {"model": "m", "step": 5, "epoch": 0.5, "loss": 3.0, "eval_loss": None},
        {"model": "m", "step": 10, "epoch": 1.0, "loss": 2.0, "eval_loss": 2.5},
    ]


def test_rows_of_one_step_are_merged_unless_they_disagree():
    text = "step,.a,b,on,at\n9,2.5,,true,\n1,3,,,\n9,,x,true,2024-01-31\n"
    assert read(text).to_pylist() == [
        {"step": 9, ".a": 2.5, "b": "x", "on": True, "at": date(2024, 1, 31)},
        {"step": 1, ".a": 3, "b": None, "on": None, "at": None},
    ]
    assert read(text + "1,4,,,")["step"].to_pylist() == [9, 1, 9, 1]


def test_a_global_step_wins_over_a_tracker_s_own_count():
    assert read("_step,train/global_step,loss\n1,500,2\n").to_pylist() == [
        {"step": 500, "_step": 1, "loss": 2}
    ]


@pytest.mark.parametrize("rows", [{"step": [1, 2]}, {"history": [{"step": 1}, {"step": 2}]}])
def test_values_beside_the_rows_hold_for_each(rows):
    assert read(json.dumps({"model": "a", **rows}), "f.json").to_pydict() == {
        "model": ["a", "a"],
        "step": [1, 2],
    }


def test_nested_values_get_dotted_names():
    row = {"model": "a", "adam": {"lr": 0.5, "betas": [0.9, 0.95]}}
    expected = [{"model": "a", "adam.lr": 0.5, "adam.betas": "[0.9, 0.95]"}]
    assert read(json.dumps(row), "f.json").to_pylist() == expected
    assert read(parquet({name: [value] for name, value in row.items()}), "f.parquet").to_pylist() == expected


def test_parquet_keeps_its_own_types():
    columns = {"code": ["12"], "seed": pa.array([2**64 - 1], pa.uint64()), "cost": [Decimal("1.50")]}
    assert read(parquet(columns), "f.parquet").to_pylist() == [
        {"code": "12", "seed": "18446744073709551615", "cost": 1.5}
    ]


def test_a_data_frame_s_row_labels_are_kept_and_its_row_numbers_are_not():
    columns = {"loss": [2.5], "__index_level_0__": ["run-a"], "__index_level_1__": [7]}
    assert read(parquet(columns), "f.parquet").to_pylist() == [{"loss": 2.5, "column_2": "run-a"}]


def test_columns_that_sql_would_confuse_are_all_kept():
    assert read("model,loss,Loss,\na,1,2,x").to_pylist() == [
        {"model": "a", "loss": 1, "Loss_2": 2, "column_4": "x"}
    ]


def test_western_text_is_read_with_a_warning(caplog):
    assert read("model,x\ncafé,1".encode("cp1252"))["model"].to_pylist() == ["café"]
    assert "Windows-1252" in caplog.text


def test_a_long_cell_is_kept_whole():
    assert read("model,config\na," + "x" * 200_000)["config"].to_pylist() == ["x" * 200_000]


def test_spaces_in_a_lone_column_do_not_split_it():
    assert read("best one\nrun a\nthe other run").to_pydict() == {"best one": ["run a", "the other run"]}


def test_what_json_calls_a_string_stays_one(caplog):
    rows = [
        {"torch": "2.10", "sizes": "256,512", "flag": "true", "lr": "1e-4", "cuda": 12.1, "day": "2024-01-31"}
    ]
    rows += [{"torch": "2.1", "sizes": "128,256", "flag": "false", "lr": 0.5, "cuda": "12.10"}]
    assert read(json.dumps(rows), "f.json").to_pydict() == {
        "torch": ["2.10", "2.1"],
        "sizes": ["256,512", "128,256"],
        "flag": ["true", "false"],
        "lr": [0.0001, 0.5],
        "cuda": ["12.1", "12.10"],
        "day": [date(2024, 1, 31), None],
    }
    assert "'torch' is '2.10' in quotes" in caplog.text


def test_json_strings_lose_their_quotes_and_escapes():
    notes = ["plain", 'a "b"', "c:\\d", "line\nbreak", "é模型", " padded ", "", ["x", 1], 2]
    text = "".join(json.dumps({"note": note}) + "\n" for note in notes)
    assert read(text, "f.jsonl")["note"].to_pylist() == [*notes[:5], "padded", None, '["x", 1]', "2"]


def test_json_names_are_kept_however_they_are_spelled():
    text = '{"a/b": 1, "A~1": {"x": {"y": 2}}, "": 3, "loss": 4, "Loss": 5}\n{"A~1": 6, "late": "it\'s"}\n'
    assert read(text, "f.jsonl").to_pydict() == {
        "a/b": [1, None],
        "A~1": [None, 6],
        "A~1.x.y": [2, None],
        "column_4": [3, None],
        "loss": [4, None],
        "Loss_2": [5, None],
        "late": [None, "it's"],
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.jsonl", '{"step": 1, "loss": 2}\n{"step": 2, "loss": NaN}\n{"step": 3, "loss": null}\n'),
        ("f.json", '[{"step": 1, "loss": 2}, {"step": 2, "loss": "NaN"}, {"step": 3}]'),
        *(("f.csv", f"step,loss\n1,2\n2,{nan}\n3,\n") for nan in ("nan", "-nan(ind)", "tensor(nan)")),
        ("f.csv", "step;loss\n1;2,0\n2;NaN\n3;n/a\n"),
        ("f.csv", "key,value,step,is_nan\nloss,2,1,False\nloss,0,2,True\nacc,1,3,False\n"),
        (
            "f.parquet",
            parquet(
                {"key": ["loss"] * 2 + ["x"], "value": [2.0, 0, 1], "step": [1, 2, 3], "is_nan": [0, 1, 0]}
            ),
        ),
        ("f.log", "step 1: loss 2.0\nstep 2: loss nan\nstep 3: acc 0.5\n"),
        ("f.parquet", parquet({"step": [1, 2, 3], "loss": [2, float("nan"), None]})),
    ],
)
def test_nan_is_a_value_in_every_format(name, content):
    assert str(read(content, name)["loss"].to_pylist()) == "[2.0, nan, None]"


@pytest.mark.parametrize(
    ("last", "n_rows"),
    [
        ("mean,c,0.9", 3),
        ("mean,c,0.75", 3),
        ("mean,,0.9", 3),
        ("mean,,0.75", 2),
        ("Total,,1.5", 2),
        ("sum,,", 3),
    ],
)
def test_a_last_row_is_a_total_only_if_its_numbers_are(last, n_rows):
    assert len(read(f"pooling,model,acc\ncls,a,0.8\nmax,b,0.7\n{last}\n")) == n_rows


@pytest.mark.parametrize(
    ("name", "start", "last"),
    [
        *(
            ("f.csv", "step,note,loss\n1,a,2.5\n", last)
            for last in ("2", "2,b", '2,"b, c', "2,b,1.", "2,b,1e-")
        ),
        *(("f.jsonl", '{"step": 1, "note": "a", "loss": 2.5}\n', last) for last in ("{", '{"step": 2, "lo')),
    ],
)
def test_a_last_line_that_is_cut_short_is_left_out(caplog, name, start, last):
    assert read(start + last, name).to_pylist() == [{"step": 1, "note": "a", "loss": 2.5}]
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    ("header", "step"),
    [
        ("_step,iter,loss", 500),
        ("_step,train/step,loss", 500),
        ("_step,epoch,loss", 1),
        ("Step,a - iter,a - loss", 500),
    ],
)
def test_a_training_step_outranks_a_count_of_calls(header, step):
    assert read(f"{header}\n1,500,2\n")["step"].to_pylist() == [step]


def test_a_cell_that_is_only_a_line_break_is_empty():
    rows = read('note,step,remark\n"\n",1,early\nlate,2,"\n"\n').to_pydict()
    assert rows == {"step": [1, 2], "note": [None, "late"], "remark": ["early", None]}


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "width"), [(40_000, 1000), (2, 2**25)])
def test_json_lines_that_duckdb_reads_in_pieces_keep_their_order(n_rows, width):
    lines = [f'{{"step": {n}, "note": "{"x" * width}"}}\n' for n in range(n_rows)]
    rows = read("".join(lines) + f'{{"step": {n_rows}, "late": 1}}\n', "f.jsonl")
    assert rows.column_names == ["step", "note", "late"] and rows["step"].to_pylist() == [*range(n_rows + 1)]

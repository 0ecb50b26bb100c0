"""The two charts for notebooks."""

from xml.etree import ElementTree

import numpy as np
import pytest
import vl_convert
from pytest import approx

from eigenhouse.reports import render_dimensionality_trajectory, render_singular_value_spectrum
from eigenhouse.warehouse import EigenhouseError
from tests.reports.study import spectrum
from tests.support.rows import put

SUMMARY = {
    "epochs": np.array([0, 100, 200]),
    "pr_W_in": np.array([60, 30, np.nan]),
    "pr_W_Q": np.array([[4, 2], [3, np.nan], [1, 1]]),
}
SPECTRA = {
    "sv_W_in": np.array([3.0, 1.0]),
    "sv_W_Q": np.array([[2.0, 2.0], [4.0, 0.0], [0.0, 0.0]]),
    "sv_W_K": np.arange(24.0)[::-1].reshape(2, 3, 4),
    "sv_W_out": np.array([[5.0, 1.0], [np.nan, np.nan]]),
}


def records(chart, column):
    """Return the records that have a column, from the chart's validated specification."""
    return [row for rows in chart.to_dict()["datasets"].values() for row in rows if column in row]


def words(chart):
    return list(ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict())).itertext())


def test_the_trajectory_has_a_line_per_matrix_and_marks_the_epoch():
    chart = render_dimensionality_trajectory(SUMMARY, 100)
    lines = [(row["matrix"], row["participation_ratio"]) for row in records(chart, "matrix")]
    assert lines == [("W_Q", 3), ("W_Q", 3), ("W_Q", 1), ("W_in", 60), ("W_in", 30), ("W_in", None)]
    assert {"epoch": 100} in records(chart, "epoch")
    assert {"W_Q", "W_in", "Epoch 100 is marked"} <= set(words(chart))


def test_the_trajectory_reads_a_summary_file_and_takes_matrices_and_a_title(tmp_path):
    np.savez(tmp_path / "summary.npz", **SUMMARY)
    with np.load(tmp_path / "summary.npz") as summary:
        shown = words(render_dimensionality_trajectory(summary, np.int64(0), ["W_in"], "Mine"))
    assert "Mine" in shown and "W_in" in shown and "W_Q" not in shown


@pytest.mark.parametrize(
    ("choice", "bars", "which", "ratio"),
    [
        ({}, [3, 1], "W_in", "1.60"),
        ({"head_idx": 1}, [3, 1], "W_in", "1.60"),
        ({"matrix_name": "W_Q", "head_idx": 1}, [4, 0], "W_Q, head 1", "1.00"),
        ({"matrix_name": "W_Q"}, [3, 1], "W_Q, mean of 2", "1.50"),
        ({"matrix_name": "W_K", "layer": 1, "head_idx": 2}, [3, 2, 1, 0], "W_K, layer 1, head 2", "2.57"),
        ({"matrix_name": "W_out", "layer": 0}, [5, 1], "W_out, layer 0", "1.38"),
    ],
)
def test_the_spectrum_draws_the_chosen_values_with_their_ratio(choice, bars, which, ratio):
    chart = render_singular_value_spectrum(SPECTRA, 7, **choice)
    assert [row["singular_value"] for row in records(chart, "rank")] == approx(bars)
    expected = {f"Singular values of {which} at epoch 7", f"Participation ratio {ratio} of {len(bars)}"}
    assert expected <= set(words(chart))


def test_a_matrix_that_is_not_finite_has_no_bars():
    chart = render_singular_value_spectrum(SPECTRA, 7, "W_out", layer=1)
    assert records(chart, "rank") == [] and any("not finite" in text for text in words(chart))


def test_a_spectrum_may_be_longer_than_altairs_row_limit():
    assert len(records(render_singular_value_spectrum({"sv_W_in": np.ones(5120)}, 0), "rank")) == 5120


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: render_dimensionality_trajectory(SPECTRA, 0), "Give `epochs`"),
        (lambda: render_dimensionality_trajectory(SUMMARY, 0, ["W_inn"]), "Did you mean 'W_in'"),
        (lambda: render_dimensionality_trajectory(SUMMARY, 0, []), "nothing to draw"),
        (lambda: render_dimensionality_trajectory(SUMMARY | {"epochs": [0]}, 0), "a row for each"),
        (lambda: render_singular_value_spectrum(SPECTRA, 0, "W_Q", 3), "Choose from 0 to 2"),
        (lambda: render_singular_value_spectrum(SPECTRA, 0, layer=1), "no axis of layers"),
        (lambda: render_singular_value_spectrum({"sv_W_in": ["a"]}, 0), "not an array of numbers"),
        (lambda: render_singular_value_spectrum({"sv_W_in": []}, 0), "is empty"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(EigenhouseError, match=message):
        call()


def test_a_stored_model_is_drawn_from_the_warehouse():
    for step, values in ((0, [2, 2]), (50, [4, 0])):
        heads = [spectrum("W_Q", values, layer=0, head=0), spectrum("W_Q", [2, 2], layer=0, head=1)]
        put("m", f"s{step}", step=step, weight_spectra=heads)
    chart = render_dimensionality_trajectory(model="m")
    assert [(row["epoch"], row["participation_ratio"]) for row in records(chart, "matrix")] == [
        (0, 2),
        (50, 1.5),
    ]
    assert "Step" in words(chart)
    for options, values in (({}, [3, 1]), ({"head_idx": 0}, [4, 0]), ({"epoch": 0}, [2, 2])):
        chart = render_singular_value_spectrum(model="m", matrix_name="W_Q", **options)
        assert [row["singular_value"] for row in records(chart, "rank")] == values
    for options, message in (
        ({"model": "n"}, "no weights of 'n'"),
        ({"model": "m"}, "no matrix 'W_in'"),
        ({"model": "m", "epoch": 7}, "0 checkpoints like 7"),
        ({"model": "m", "matrix_name": "W_Q", "head_idx": 2}, "no head 2"),
        ({}, "either arrays"),
    ):
        with pytest.raises(EigenhouseError, match=message):
            render_singular_value_spectrum(**options)

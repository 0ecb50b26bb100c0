"""Each warning fires on a planted fault, at the right checkpoint, and on nothing else."""

import pytest

from benchmarks.synthetic import PYTHIA_STEPS
from tests.support.rows import fetch, put

HEAD = {"layer": 0, "head": 0, "pc": 0, "r_q": 0.5, "eigengap": 0.5}


def checkpoint(step, *, probe="p", heads=(HEAD,), weights=None, tensors=None, n_layers=2, **probe_facts):
    facts = {"n_layers": n_layers, "weights_hash": weights or f"w{step}"}
    common = {"checkpoint": f"s{step}", "step": step, "facts": facts}
    hashes = tensors or {"a": f"a{step}", "b": f"b{step}"}
    put(
        **common,
        weight_spectra=[{"matrix": n, "tensor_name": n, "tensor_hash": h} for n, h in hashes.items()],
    )
    if probe:
        probe_facts = {"context_length": 64, "input_hash": "text"} | probe_facts
        put(**common, probe=probe, probe_facts=probe_facts, qk_pca=list(heads))


@pytest.mark.parametrize(
    ("fault", "expected", "words"),
    [
        ({}, [], ""),
        ({"weights": "w1", "tensors": {"a": "a1", "b": "b1"}}, ["identical_weights"], "m at s1"),
        ({"tensors": {"a": "new", "b": "b2"}}, ["identical_tensors"], "1, such as b at s2"),
        ({"context_length": 128}, ["probe_changed"], "128 tokens a sequence, and had 64 at s2"),
        ({"input_hash": "other"}, ["probe_changed"], "not what it was at s2"),
        ({"probe": "longer"}, ["gap", "probe_changed"], "on longer, and s2 on p"),
        ({"probe": None}, ["gap"], "lacks the position_pca"),
        ({"heads": [HEAD | {"head": 1}]}, ["heads_changed"], "measured at s2"),
        ({"heads": [HEAD | {"eigengap": 0.05}]}, ["barely_identified"], "1 of 1 heads"),
        ({"n_layers": None}, ["unknown_depth"], "take it as 1"),
    ],
)
def test_a_fault_at_the_third_checkpoint(fault, expected, words):
    checkpoint(1)
    checkpoint(2)
    checkpoint(3, **fault)
    found = fetch("select checkpoint, kind, message from warnings")
    assert [row[:2] for row in found] == [("s3", kind) for kind in expected]
    assert words in " ".join(row[2] for row in found)


def test_results_from_different_weights_under_one_name():
    checkpoint(1)
    checkpoint(1, probe=None, weights="retrained")
    assert fetch("select kind from warnings") == [("mixed_weights",)]


@pytest.mark.parametrize(
    ("steps", "expected"), [(PYTHIA_STEPS[:15], []), ((0, 10, 30, 40), ["s30"]), ((0, 10, 20, 50), ["s50"])]
)
def test_a_missing_step_is_a_gap_and_log_spacing_is_not(steps, expected):
    for step in steps:
        checkpoint(step, probe=None)
    assert fetch("select checkpoint, kind from warnings") == [(name, "gap") for name in expected]


def test_spectra_of_other_layers_along_one_curve():
    for step, layers in enumerate([(0, 1), (0, 1), (0, 2)]):
        put(checkpoint=f"s{step}", step=step, weight_spectra=[{"matrix": "W_in", "layer": n} for n in layers])
    ((name, kind, message),) = fetch("select checkpoint, kind, message from warnings")
    assert (name, kind) == ("s2", "matrices_changed")
    assert "W_in" in message
    assert "at s1" in message


def test_an_analyzers_finding_is_shown():
    put(qk_pca=[HEAD], facts={"n_layers": 1}, findings=[("odd", "Look here.")])
    assert fetch("from warnings") == [("m", "main", "odd", "Look here.", "p")]

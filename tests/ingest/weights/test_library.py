"""Spectra without a warehouse."""

import numpy as np
import pytest
import torch

from eigenhouse.ingest import (
    AnalyzerRegistry,
    EffectiveDimensionalityAnalyzer,
    compute_participation_ratio,
    compute_weight_singular_values,
)
from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import lens_state, svd
from tests.support.models import tiny_model


@pytest.mark.parametrize("n_layers", [1, 3])
def test_arrays_by_key(n_layers, warehouse):
    state = lens_state(n_layers)
    expected = {
        f"sv_{name.partition('.')[2]}": svd(value) for name, value in state.items() if "embed" in name
    }
    for name in ("attn.W_Q", "attn.W_K", "attn.W_V", "attn.W_O", "mlp.W_in", "mlp.W_out"):
        by_layer = np.stack([svd(state[f"blocks.{layer}.{name}"]) for layer in range(n_layers)])
        expected[f"sv_{name.partition('.')[2]}"] = by_layer if n_layers > 1 else by_layer[0]
    found = compute_weight_singular_values(state)
    assert found.keys() == expected.keys()
    for key, values in found.items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-9, strict=True)
    assert not warehouse.exists()


def test_a_live_model_is_left_as_it_was():
    model = tiny_model("mixtral").train().to(torch.bfloat16)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    shapes = {key: values.shape for key, values in compute_weight_singular_values(model).items()}
    assert (shapes["sv_W_Q"], shapes["sv_W_K"], shapes["sv_W_in"]) == ((2, 4, 12), (2, 2, 12), (2, 4, 48))
    assert model.training and all(value.equal(before[name]) for name, value in model.state_dict().items())


def test_participation_ratio():
    ratio = compute_participation_ratio([3, 1])
    assert type(ratio) is float and ratio == pytest.approx(1.6)
    several = torch.tensor([[1.0, 0, 0], [2, 2, 2], [0, 0, 0]], requires_grad=True)
    np.testing.assert_array_equal(compute_participation_ratio(several), [1, 3, np.nan])


@pytest.mark.parametrize("values", [[], 3, [1, -1], ["a"], [[1], [1, 2]]])
def test_participation_ratio_refuses_what_is_no_spectrum(values):
    with pytest.raises(EigenhouseError):
        compute_participation_ratio(values)


def test_the_analyzer_summarizes_arrays():
    analyzer = AnalyzerRegistry.get("effective_dimensionality")
    assert isinstance(analyzer, EffectiveDimensionalityAnalyzer)
    state = lens_state()
    summary = analyzer.compute_summary(compute_weight_singular_values(state))
    assert sorted(summary) == sorted(analyzer.get_summary_keys())
    values = svd(state["blocks.0.attn.W_V"])
    assert summary["pr_W_V"] == pytest.approx(values.sum(1) ** 2 / (values**2).sum(1))


def test_something_that_is_no_model():
    with pytest.raises(EigenhouseError, match="Cannot read weights from a list"):
        compute_weight_singular_values([torch.eye(2)])

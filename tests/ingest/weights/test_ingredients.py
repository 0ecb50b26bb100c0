"""A tensor is not always the weight: masks, parametrizations, slices and stacks."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import (
    Q_PROJ,
    UP_PROJ,
    assert_same_values,
    assert_spectrum,
    findings_of,
    llama_state,
    rows_of,
    values_of,
    write_folder,
)
from tests.support.models import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
WAYS = {
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.6),
    "pruned twice": lambda layer: [prune.ln_structured(layer, "weight", 0.2, 2, axis) for axis in (0, 1)],
    "weight_norm": parametrizations.weight_norm,
    "weight_norm by column": lambda layer: parametrizations.weight_norm(layer, dim=1),
    "weight_norm of the whole": lambda layer: parametrizations.weight_norm(layer, dim=None),
    "old weight_norm": nn.utils.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "old spectral_norm": nn.utils.spectral_norm,
}


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def changed(way):
    """Return a model with two such layers, and a plain one with the weights that it uses."""
    model, plain = tiny_model(), tiny_model()
    for name in (Q_PROJ, UP_PROJ):
        layer = model.get_submodule(name.removesuffix(".weight"))
        way(layer)
        with torch.no_grad():
            for value in layer.parameters():
                value += 0.05 * torch.randn_like(value)
            plain.get_parameter(name).copy_(layer.eval()(torch.eye(48)).T)
    return model, plain


@pytest.mark.parametrize("way", WAYS)
def test_the_weight_in_use_is_measured(tmp_path, way):
    torch.manual_seed(0)
    model, plain = changed(WAYS[way])
    before = {name: value.clone() for name, value in model.train().state_dict().items()}
    write_folder(tmp_path, before, model.config.to_dict())
    for source in (model, tmp_path):
        found, expected = values_of(source), values_of(plain)
        assert found.keys() == expected.keys()
        for key, values in found.items():
            assert values.shape == expected[key].shape
            assert (abs(values - expected[key]) <= np.maximum(1e-4 * abs(expected[key]), 1e-6)).all(), key
    assert Q_PROJ in findings_of(tmp_path)["resolved_weights"]
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(
    "way",
    [parametrizations.orthogonal, lambda m: parametrize.register_parametrization(m, "weight", Doubled())],
)
def test_any_other_parametrization_is_known_only_to_the_live_model(way):
    model, plain = changed(way)
    assert_same_values(values_of(model), values_of(plain))
    with pytest.raises(EigenhouseError, match=r"parametrizations\.weight\..*Ingest the live model"):
        rows_of(model.state_dict(), n_heads=4)


@pytest.mark.parametrize("name", [f"{UP_PROJ}_mask", UP_PROJ.replace("weight", "mask")])
def test_a_mask_beside_a_weight_is_applied(tmp_path, name):
    state, mask = llama_state(), torch.rand(24, 16) < 0.3
    assert_spectrum(
        rows_of(write_folder(tmp_path, state | {name: mask}))[0, "W_in", None, None], state[UP_PROJ] * mask
    )


def test_pruning_whose_threshold_is_not_saved_is_refused():
    with pytest.raises(EigenhouseError, match="mask_scores"):
        rows_of(llama_state() | {UP_PROJ.replace("weight", "mask_scores"): torch.rand(24, 16)}, n_heads=4)


def test_a_normalized_convolution():
    layer = parametrizations.weight_norm(nn.Conv1d(4, 6, 3), dim=2)
    layer.parametrizations.weight.original0.data *= torch.tensor([1.0, 2, 5])
    (values,) = values_of(nn.ModuleDict({"conv": layer}).state_dict()).values()
    assert values == pytest.approx(layer.weight.detach().flatten(1).numpy(), rel=1e-5)


@pytest.mark.parametrize(
    "name", ["model.embed_tokens.weight", "lm_head.weight", Q_PROJ, UP_PROJ, "a._flat_param"]
)
@pytest.mark.parametrize("length", [0, 100])
@pytest.mark.parametrize("config", [True, False])
def test_a_flat_slice_is_named(tmp_path, name, length, config):
    state = llama_state() | {name: torch.ones(length)}
    with pytest.raises(EigenhouseError, match=f"{name}.*flat slice"):
        rows_of(write_folder(tmp_path, state) if config else state, n_heads=4)


def test_unknown_experts_are_split_and_other_stacks_are_left_out(tmp_path):
    experts, other = "model.layers.1.moe.input_linear.weight", "model.layers.1.mixer.heads"
    state = llama_state() | {experts: torch.randn(3, 5, 16), other: torch.randn(4, 5, 16)}
    rows = rows_of(write_folder(tmp_path, state))
    for expert in range(3):
        assert_spectrum(rows[1, experts, None, expert], state[experts][expert])
    assert not any(other in row["tensor_name"] for row in rows.values())
    assert f"{other} [4, 5, 16]" in findings_of(tmp_path)["unknown_axes"]
    save_file({other: state[other]}, tmp_path / "lone.safetensors")
    with pytest.raises(EigenhouseError, match="more than two axes"):
        rows_of(tmp_path / "lone.safetensors")

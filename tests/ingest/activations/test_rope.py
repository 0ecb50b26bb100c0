"""The use of rotary frequencies, against NumPy on vectors that were captured without the tap."""

import numpy as np
import pytest
import torch
from transformers.models.llama import modeling_llama

from eigenhouse.ingest import ingest_model
from eigenhouse.warehouse import EigenhouseError
from tests.support.attention import spied
from tests.support.models import FAMILIES, LATENT, random_ids, save_ids, tiny_model
from tests.support.rows import fetch, put

ONLY = {"analyzers": ["rope"]}
MORE = {"cohere": {}, "stablelm": {"partial_rotary_factor": 0.5}, "deepseek_v3": LATENT}
MORE |= {"glm": {"head_dim": 16}, "deepseek_v2": LATENT}
MORE["llama4_text"] = {"head_dim": 12, "intermediate_size_mlp": 16, "num_local_experts": 2}
ROTARY = [name for name in (*FAMILIES, *MORE) if name not in ("gpt2", "opt", "bloom", "falcon-alibi", "bert")]
# The two dimensions of each pair, where they are not the first half of a head and the second.
PAIRS = {
    "gpt_neox": ([0, 1], [2, 3]),
    "phi": ([0, 1, 2], [3, 4, 5]),
    "stablelm": ([0, 1, 2], [3, 4, 5]),
    "gptj": ([0, 2, 4, 6], [1, 3, 5, 7]),
    "glm": ([0, 2, 4, 6], [1, 3, 5, 7]),
    "cohere": (range(0, 12, 2), range(1, 12, 2)),
    "llama4_text": (range(0, 12, 2), range(1, 12, 2)),
    "deepseek_v2": (range(6, 14, 2), range(7, 14, 2)),
    "deepseek_v3": (range(6, 10), range(10, 14)),
}


def as_pairs(vectors, family):
    half = vectors.shape[-1] // 2
    first, second = PAIRS.get(family, (range(half), range(half, 2 * half)))
    return vectors[..., list(first)] + 1j * vectors[..., list(second)]


@pytest.mark.parametrize("family", ROTARY)
def test_the_usage_equals_numpy_and_constant_vectors_give_the_models_own_logits(family, measure):
    model = tiny_model(family, **MORE.get(family, {}))
    context = 30 if "stral3" in family else 40  # past 32, these lengthen each query by its position
    ids, constant = random_ids(3, context), np.full((1, context), 7)
    measure(model, ids, **ONLY)
    stored = measure(model, constant, probe="constant", **ONLY)
    columns = "q_norm, k_norm, q_mean_norm, k_mean_norm, q_spread, k_spread"
    usage = stored.rows(
        f"select layer, {columns}, mean_angle from rope_usage where probe = 'p' order by head, pair"
    )
    steady = spied(model, constant)
    layers = zip(spied(model, ids), steady, strict=True)
    for layer, (vectors, (_, steady_k)) in enumerate(layers):
        rows = [row[1:] for row in usage if row[0] == layer]
        if family == "smollm3" and layer == 1:
            assert rows == []
            continue
        # One token over and over has the same vector at every position, and so shows the rotation.
        turn = as_pairs(steady_k, family)[0, 0]
        gain = 1 + 0.1 * np.log(4) if "yarn" in family else (1.4**0.5 if "longrope" in family else 1)
        gain = 1 + 0.1 * np.log(4) if "stral3" in family else gain
        q, k = (as_pairs(side, family) / (gain * turn / turn[0]) for side in vectors)
        means = [side.mean((0, 2)) for side in (q, k)]
        expected = [
            *(abs(side).mean((0, 2)) for side in (q, k)),
            *map(abs, means),
            q.std((0, 2)),
            k.std((0, 2)),
        ]
        found = np.array(rows)
        np.testing.assert_allclose(found[:, :-1].T, np.reshape(expected, (6, -1)), rtol=1e-3, atol=1e-4)
        angle = np.angle(means[0] / means[1]).ravel()
        np.testing.assert_allclose(np.exp(1j * found[:, -1]), np.exp(1j * angle), atol=1e-2)
    found = stored.rows(
        "select logit from rope_bias_by_distance where probe != 'p' and layer = 0 order by head, distance"
    )
    steady_q, steady_k = steady[0]
    scale = 256**-0.5 if "gemma" in family else steady_q.shape[-1] ** -0.5
    logits = np.einsum("hd,hsd->hs", steady_q[0, :, -1], steady_k[0, :, ::-1]) * scale
    np.testing.assert_allclose(np.ravel(found), logits.ravel(), atol=2e-4)


@torch.no_grad()
def test_a_head_with_one_planted_frequency_shows_that_pair_alone(measure):
    model = tiny_model("qwen2", num_hidden_layers=1)
    queries = model.model.layers[0].self_attn.q_proj
    for head, pair in enumerate((0, 2, 3, 5)):
        queries.weight.view(4, 2, 6, -1)[head, :, np.arange(6) != pair] = 0
    queries.bias.view(4, 2, 6)[0, 0, 4] = 1e4  # a mean, which must not hide the spread
    stored = measure(model, **ONLY)
    used = stored.rows("select head, kv_head, pair from rope_usage where q_spread > 0.01 order by head")
    assert used == [(0, 0, 0), (1, 0, 2), (2, 1, 3), (3, 1, 5)]
    wavelengths = 2 * np.pi * 1e4 ** (np.arange(6) / 6)
    found = stored.rows("select wavelength_of_spread, slow_share_of_spread from rope_by_head order by head")
    np.testing.assert_allclose(found, np.c_[wavelengths[[0, 2, 3, 5]], [0, 1, 1, 1]], rtol=0.01, atol=0.01)
    found = stored.rows("select value from head_measures where measure = 'wavelength_of_mean' and head = 0")
    assert found == [(pytest.approx(wavelengths[4], rel=0.01),)]


def test_ragged_sequences_count_by_their_tokens_from_skip_first_on(measure):
    model, ids = tiny_model(num_hidden_layers=1), random_ids(3, 30)
    keys = abs(as_pairs(spied(model, ids)[0][1], "llama"))
    ids[1, 20:] = ids[2, 2:] = 0
    found = measure(model, ids, skip_first=3, **ONLY).rows(
        "select k_norm from rope_usage order by head, pair"
    )
    expected = np.concatenate([keys[0, :, 3:], keys[1, :, 3:20]], axis=1).mean(1)
    np.testing.assert_allclose(np.ravel(found), expected.ravel(), rtol=1e-5)


def test_half_precision_keeps_the_wavelengths(measure):
    stored = measure(tiny_model().bfloat16(), random_ids(1, 100), **ONLY)
    [(fastest,)] = stored.rows("select distinct wavelength from rope_usage where pair = 0")
    assert fastest == pytest.approx(2 * np.pi, rel=1e-4)


@pytest.mark.parametrize(
    ("family", "given", "reason"),
    [("gpt2", {}, "gpt2 model does not rotate"), ("smollm3", {"layers": "1"}, "None of the chosen layers")],
)
def test_without_rotation_all_leaves_it_out_and_naming_it_says_why(family, given, reason, tmp_path):
    given = given | {"model": "m", "only": "activations", "token_ids": save_ids(tmp_path / "ids.npy")}
    with pytest.raises(EigenhouseError, match=reason):
        ingest_model(tiny_model(family), **ONLY, **given)
    ingest_model(tiny_model(family), analyzers="all", **given)
    [(message,)] = fetch("select message from warnings where kind = 'not_applicable'")
    assert "rope is left out" in message and reason in message


def test_a_rotation_that_cannot_be_verified_gives_no_rows(measure, monkeypatch):
    monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: x.roll(1, -1))
    with pytest.raises(EigenhouseError, match=r"layers \[0, 1\] could not be verified"):
        measure(tiny_model(), **ONLY)


def test_a_head_is_summed_up_by_the_weights_of_its_pairs():
    sizes = {"layer": 0, "k_mean_norm": 2.0, "k_spread": 1.0, "q_spread": 1.0}
    pairs = [(0, 0, 10.0, 3.0), (0, 1, 1e5, 1.0), (1, 0, 10.0, 1.0), (1, 1, 1e5, None)]
    rows = [sizes | dict(zip(("head", "pair", "wavelength", "q_mean_norm"), p, strict=True)) for p in pairs]
    put(analyzer="rope", probe_facts={"context_length": 512}, rope_usage=rows)
    found = fetch("select columns('_of_') from rope_by_head order by head")
    assert found == [pytest.approx((100, 0.25, 1000, 0.5)), pytest.approx((None, None, 1000, 0.5))]

"""Every family: what is captured is what it attends with, and what is stored is scikit-learn's PCA."""

import numpy as np
import pytest
import torch

from eigenhouse.ingest.models.running.tap import tapped
from eigenhouse.warehouse import EigenhouseError
from tests.support.attention import head_reference, joint_reference, spied
from tests.support.models import FAMILIES, is_beyond_transformers, random_ids, tiny_model

CONTEXT = 40  # past the sliding windows, and past the length where scaled rotations change
UNROTATED = {"gpt2", "opt", "bloom", "falcon-alibi", "bert"}
ALIBI_SLOPES = 2.0 ** -np.arange(2, 10, 2)  # of four heads


def scores(family, config, layer, q, k):
    """Return attention logits by the family's published formula."""
    width = getattr(config, "query_pre_attn_scalar", q.shape[-1])
    scale = 1 if family == "opt" else width**-0.5
    logits = q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT * scale
    if cap := getattr(config, "attn_logit_softcapping", None):
        logits = cap * torch.tanh(logits / cap)
    distance = torch.arange(CONTEXT)[:, None] - torch.arange(CONTEXT)
    if family in ("bloom", "falcon-alibi"):
        slopes = torch.tensor(ALIBI_SLOPES, dtype=q.dtype) * (scale if family == "falcon-alibi" else 1)
        logits = logits - slopes[:, None, None] * distance
    kinds = getattr(config, "layer_types", None)
    sliding = getattr(config, "sliding_window", None) if not kinds or "sliding" in kinds[layer] else None
    hidden = (distance < 0) | (distance >= (sliding or CONTEXT))
    return logits if family == "bert" else logits.masked_fill(hidden, -torch.inf)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_captured_vectors_rebuild_attention_and_change_no_output(family):
    model, ids = tiny_model(family), torch.as_tensor(random_ids(2, CONTEXT))
    for implementation in (None, "eager"):
        if implementation:
            model.set_attn_implementation(implementation)
        plain, seen = model(input_ids=ids, output_attentions=bool(implementation)), []
        with tapped(model, seen.append):
            assert torch.equal(model(input_ids=ids).logits, plain.logits)
        assert len(seen) == 2
    for layer, (call, expected) in enumerate(zip(seen, plain.attentions, strict=True)):
        rebuilt = scores(family, model.config.get_text_config(), layer, call.q, call.k).softmax(-1)
        torch.testing.assert_close(rebuilt, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_stored_rows_equal_scikit_learn_on_independently_captured_vectors(family, measure, tmp_path):
    model, ids = tiny_model(family), random_ids(4, CONTEXT)
    model.save_pretrained(tmp_path / family)
    stored = measure(tmp_path / family, ids, components=3)
    layers = spied(model, ids)
    (n_kv_heads,) = stored.rows("select n_kv_heads from checkpoints")[0]
    expected = {
        "q": [head_reference(q[:, head]) for q, _ in layers for head in range(4)],
        "k": [head_reference(k[:, head]) for _, k in layers for head in range(0, 4, 4 // n_kv_heads)],
    }
    for kind, rows in expected.items():
        found = stored.numbers(
            "head_pca", "correlation, p_value, explained_variance_ratio", f"kind = '{kind}'"
        )
        np.testing.assert_allclose(found, np.concatenate(rows), atol=1e-4, rtol=0)
    joint = [joint_reference(q[:, head], k[:, head])[0] for q, k in layers for head in range(4)]
    found = stored.numbers("qk_pca", "explained_variance, r_q, r_k, qk_separation")
    np.testing.assert_allclose(found, np.concatenate(joint), atol=1e-4, rtol=0)

    rotating = [family not in UNROTATED, family not in {*UNROTATED, "smollm3"}]
    assert stored.rows("select distinct layer, uses_rope from qk_pca order by all") == list(
        enumerate(rotating)
    )
    assert stored.rows("select count(*) from position_excess") == [(8 * any(rotating),)]
    assert stored.rows("from internal.stored_findings where kind = 'rope_unverified'") == []


@pytest.mark.parametrize("family", ["cohere", "starcoder2", "stablelm", "granite"])
def test_an_unlisted_family_that_calls_the_interface_works(family, measure, tmp_path):
    model, ids = tiny_model(family, hidden_size=64), random_ids(4, CONTEXT)
    model.save_pretrained(tmp_path / family)
    stored = measure(tmp_path / family, ids, components=3)
    expected = [joint_reference(q[:, h], k[:, h])[0] for q, k in spied(model, ids) for h in range(4)]
    found = stored.numbers("qk_pca", "explained_variance, r_q, r_k, qk_separation")
    np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-4, rtol=0)
    assert stored.rows("select count(*) from position_excess") == [(8,)]


@pytest.mark.parametrize(
    ("family", "settings"),
    [("mpt", {}), ("gpt_neo", {"num_layers": 2, "attention_types": [[["global", "local"], 1]]})],
)
def test_a_family_that_bypasses_the_interface_is_refused(family, settings, measure, warehouse):
    with pytest.raises(EigenhouseError, match=f"This {family} model does not send .* attention interface"):
        measure(tiny_model(family, **settings))
    assert not list(warehouse.rglob("*.parquet"))


@pytest.mark.parametrize("name", ["falcon", "gptj", "stablelm"])
def test_a_family_that_an_older_transformers_hides_is_refused_by_name(name, measure, warehouse):
    if not is_beyond_transformers(name):
        pytest.skip("this transformers captures it; `make oldest` runs this")
    with pytest.raises(EigenhouseError, match=f"(?i)this {name} model"):
        measure(tiny_model(name, hidden_size=64))
    assert not list(warehouse.rglob("*.parquet"))


def test_a_partial_capture_is_refused(measure, warehouse):
    model = tiny_model(num_hidden_layers=3)
    model.model.layers[1].self_attn.forward = lambda hidden_states, **_: (hidden_states, None)
    with pytest.raises(EigenhouseError, match=r"only for layers \[0, 2\] of 3"):
        measure(model)
    assert not list(warehouse.rglob("*.parquet"))


def test_a_hybrid_model_is_measured_where_it_attends(measure):
    stored = measure(tiny_model("lfm2", num_hidden_layers=3, layer_types=["conv", "full_attention", "conv"]))
    assert stored.rows("select distinct layer from qk_pca") == [(1,)]
    assert stored.rows("select n_layers from checkpoints") == [(3,)]

"""Effects against plain hooks, finite differences and transformers' own masks."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import sem
from sklearn.decomposition import PCA
from transformers import AttentionInterface

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.models.running import masks, rebuilding, tap
from tests.ingest.activations.test_own_models import Mine
from tests.support import editing
from tests.support.attention import SCORES, attention_reference, spied
from tests.support.models import FAMILIES, PAD, random_ids, tiny_model, tiny_tokenizer
from tests.support.rows import fetch

HEADS = list(itertools.product(range(2), range(4)))
IDS = random_ids(3, 24)


def column(name, kind):
    query = f"select {name} from head_effects where intervention = '{kind}' order by layer, head"
    return np.array(fetch(query), float)[:, 0]


def rises(model, targets, share=1.0, ids=IDS):
    """Return how far each head's edit raises each token's loss."""
    before = editing.losses(model, ids)
    return np.array([editing.losses(model, ids, [head], targets, share) - before for head in HEADS])


def rises_in_one_pass(model, targets, share=1.0):
    """As `rises`, from one batch with a copy of the sequences for each head, and a last one unedited."""

    def change(layer, z):
        for copy, (at, head) in zip(z.split(len(IDS)), HEADS, strict=False):
            if at == layer:
                copy[:, :, head] += share * (targets[layer] - copy)[:, :, head]
        return z

    with editing.hooked(model, change):
        *edited, before = np.split(editing.losses(model, np.tile(IDS, (len(HEADS) + 1, 1))), len(HEADS) + 1)
    return np.array(edited) - before


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"bert"}))
def test_each_family_agrees_with_hooks_and_finite_differences(family, effects):
    model = tiny_model(family, **{"activation_function": "gelu"} if family == "opt" else {})  # with no kink
    effects(model, intervention=["mean", "zero", "window=24", "window=20"], exact="all")
    found = fetch(
        "select intervention, first_order, effect, effect_se from head_effects order by 1, layer, head"
    )
    found = {kind: np.array([row[1:] for row in found if row[0] == kind]).T for kind, *_ in found}
    targets = {"mean": editing.means(model, IDS), "zero": {0: 0, 1: 0}}
    for kind, target in targets.items():
        first_order, effect, error = found[kind]
        by_sequence = rises_in_one_pass(model, target).mean(2)
        np.testing.assert_allclose(effect, by_sequence.mean(1), atol=1e-5)
        np.testing.assert_allclose(error, sem(by_sequence, axis=1), atol=1e-5)
        if "moe" not in family and family != "mixtral":  # a choice of experts makes the loss jump
            above, below = (rises_in_one_pass(model, target, share) for share in (0.01, -0.01))
            slope = (above - below).mean((1, 2)) / 0.02
            np.testing.assert_allclose(first_order, slope, atol=1e-4)
    # With the first 4 tokens, a window of 20 hides nothing either, though the heads then attend again.
    np.testing.assert_allclose([found["window=24"], found["window=20"]], 0, atol=1e-5)


def test_the_estimate_adds_the_square_of_each_tokens_slope(effects):
    model, kept = tiny_model(), {}
    effects(model, exact=0)
    with editing.hooked(model, kept.setdefault):
        loss = model(input_ids=torch.as_tensor(IDS), labels=torch.as_tensor(IDS)).loss * 69
    slopes, means = torch.autograd.grad(loss, list(kept.values())), editing.means(model, IDS)
    p = torch.cat([((means[layer] - z.detach()) * slopes[layer]).sum(-1) for layer, z in kept.items()], -1)
    np.testing.assert_allclose(column("estimate", "mean"), (p + p**2 / 2).sum((0, 1)) / 69, atol=1e-5)
    assert fetch(
        "select count(effect), count(picked_as), list(kv_head order by layer, head) from head_effects"
    ) == [(0, 0, [0, 0, 1, 1] * 2)]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss", "falcon-alibi", "bloom"])
def test_a_window_is_what_the_model_gives_under_that_mask(family, effects, monkeypatch):
    monkeypatch.setattr(rebuilding, "_BLOCK_ROWS", 7)
    model = tiny_model(family, **{"head_dim": 16, "num_local_experts": 4} if family == "gpt_oss" else {})
    effects(model, intervention="window=5", exact="all")
    model.set_attn_implementation("eager")
    hidden = torch.zeros(24, 24).masked_fill(~editing.window_mask(24, 5), -1e9)

    def narrow(_module, given, named):
        return given, named | {"attention_mask": named["attention_mask"] + hidden}

    targets = {}
    attention = [module for module in model.modules() if type(module).__name__.endswith("Attention")]
    for layer, module in enumerate(attention):
        with module.register_forward_pre_hook(narrow, with_kwargs=True):
            targets[layer] = editing.outputs(model, IDS)[layer]
    expected = rises(model, targets).mean((1, 2))
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(column("effect", "window=5"), expected, atol=1e-5)
    slope = (rises(model, targets, 1e-3) - rises(model, targets, -1e-3)).mean((1, 2)) / 2e-3
    np.testing.assert_allclose(column("first_order", "window=5"), slope, atol=1e-3)


def test_a_window_is_the_same_where_masks_are_made_by_rows(effects, monkeypatch):
    model = tiny_model("mistral")
    effects(model, intervention="window=3", exact="all", probe="whole")
    for module in (masks, tap):
        monkeypatch.setattr(module, "LONG_CONTEXT", 8)
    effects(model, intervention="window=3", exact="all")
    whole, by_rows = (
        fetch(f"select estimate, effect from head_effects where probe = '{probe}' order by layer, head")
        for probe in ("whole", "p")
    )
    np.testing.assert_allclose(by_rows, whole, atol=1e-5)


@pytest.mark.parametrize("name", ["pc0", "drift"])
def test_no_axis_takes_the_keys_deviation_along_it(name, effects):
    model = tiny_model()
    effects(model, intervention=[f"no-axis={name}", "no-axis=random"], exact="all")
    values, targets, positions = {}, {}, np.tile(np.arange(24), 3)
    for layer, block in enumerate(model.model.layers):
        block.self_attn.v_proj.register_forward_hook(lambda *call, at=layer: values.update({at: call[2]}))
    for layer, (q, k) in enumerate(spied(model, IDS)):
        for head in range(4):
            queries, keys = q[:, head].reshape(72, -1), k[:, head].reshape(72, -1)
            axis = PCA(1).fit(np.concatenate([queries, keys])).components_[0]
            if name == "drift":
                axis = (positions - positions.mean()) @ (queries + keys)
                axis /= np.linalg.norm(axis)
            k[:, head, 1:] -= ((k[:, head, 1:] - keys.mean(0)) @ axis)[..., None] * axis
        v = values[layer].unflatten(-1, (2, -1)).transpose(1, 2).repeat_interleave(2, 1)
        q, k = torch.tensor(q).float(), torch.tensor(k).float()
        targets[layer] = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(
            1, 2
        )
    expected = rises(model, targets).mean((1, 2))
    np.testing.assert_allclose(column("effect", f"no-axis={name}"), expected, atol=1e-5)
    assert abs(column("effect", "no-axis=random") - expected).max() > 1e-3


def test_patching_a_task_of_several_lengths(tmp_path):
    model, tokenizer = tiny_model("gpt2"), tiny_tokenizer()
    rows = [("ab ba", "ab ab", "a", "b"), ("the cat", "the dog", "s", "e"), ("ba ab", "ba ba", "b", "a")]
    lines = ["prompt,corrupted_prompt,answer,wrong_answer", *map(",".join, rows)]
    (task := tmp_path / "t.csv").write_text("\n".join(lines))
    given = {"intervention": "patch", "exact": "all", "head_set": "last=1.0,1.1,1.2,1.3"}
    ingest_model(model, tokenizer=tokenizer, task=task, analyzers="effects", **given)

    def scores(heads, share=1.0):
        found = []
        for texts in rows:
            prompt, corrupted, (right,), (wrong,) = tokenizer(list(texts))["input_ids"]
            last = editing.logits(model, [prompt], heads, editing.outputs(model, [corrupted]), share)[0, -1]
            found.append(float(last[wrong] - last[right]))
        return np.array(found)

    before, after = scores([]), scores(HEADS[4:])
    np.testing.assert_allclose(
        column("effect", "patch"), [(scores([h]) - before).mean() for h in HEADS], atol=1e-5
    )
    slopes = [(scores([head], 0.01) - scores([head], -0.01)).mean() / 0.02 for head in HEADS]
    np.testing.assert_allclose(
        [column("first_order", "patch"), column("estimate", "patch")], [slopes] * 2, atol=3e-4
    )
    expected = before.mean(), (after - before).mean(), (before < 0).mean(), (after < 0).mean()
    assert fetch("select baseline, effect, baseline_accuracy, accuracy from set_effects") == [
        pytest.approx(expected, abs=1e-5)
    ]


def test_sequences_count_by_their_tokens(effects):
    model, ids = tiny_model(), IDS.copy()
    ids[1, 10:] = PAD
    effects(model, ids, intervention="zero", exact="all")
    is_real = ids[:, 1:] != PAD
    expected = rises(model, {0: 0, 1: 0}, ids=ids)[:, is_real].mean(1)
    np.testing.assert_allclose(column("effect", "zero"), expected, atol=1e-5)


def test_a_layer_that_hands_something_on_by_the_side_is_not_skipped(effects):
    model, side = tiny_model(), {}
    first, second = (layer.mlp for layer in model.model.layers)
    first.register_forward_hook(lambda _, __, output: side.update(kept=output))
    second.register_forward_hook(lambda _, __, output: output + side["kept"].mean(0))
    effects(model, IDS[:1], intervention="zero", exact="all", layers=[1])
    expected = rises(model, {0: 0, 1: 0}, ids=IDS[:1])[4:].mean((1, 2))
    assert abs(column("effect", "zero") - expected).max() < 1e-5


def test_a_model_of_ones_own(effects):
    model = Mine()
    effects(model, intervention=["zero", "window=6"], exact="all")
    ids, expected = torch.as_tensor(IDS), []
    for layer, head in [(0, None), *HEADS]:
        weight = model.h[layer].c_proj.weight.data
        before = weight.clone()
        if head is not None:
            weight[:, 8 * head : 8 * head + 8] = 0
        expected.append(
            float(torch.nn.functional.cross_entropy(model(ids, ids)[0][:, :-1].mT, ids[:, 1:]).detach())
        )
        weight.copy_(before)
    np.testing.assert_allclose(column("effect", "zero"), np.array(expected[1:]) - expected[0], atol=1e-5)
    windowed = abs(column("effect", "window=6"))
    assert windowed[4:].max() < 1e-6 < windowed[:4].min()  # its second layer has that window already


@torch.no_grad()
def test_observers_see_the_edited_model(measure):
    model = tiny_model()
    given = {"analyzers": ["attention", "loss", "position_pca"], "model": "m"}
    stored = measure(model, IDS, edit=["window=5:0.1", "mean:0.2,1.0"], **given)
    means, weights = editing.means(model, IDS), []

    def attend(module, q, k, v, _mask, scaling, **_):
        visible = editing.window_mask(24, 24).repeat(4, 1, 1)
        visible[1] = editing.window_mask(24, 24 if module.layer_idx else 5)
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        weights.append((q @ k.mT * scaling).masked_fill(~visible, -torch.inf).softmax(-1))
        return (weights[-1] @ v).transpose(1, 2), None

    AttentionInterface.register("by_head", attend)
    model.config._attn_implementation = "by_head"
    loss = editing.losses(model, IDS, [(0, 2), (1, 0)], means).mean()
    assert stored.rows("select loss from loss_by_checkpoint") == [(pytest.approx(loss, abs=1e-5),)]
    expected = np.concatenate([attention_reference(layer.double().numpy(), IDS) for layer in weights])
    found = np.array(stored.rows(f"select {SCORES} from head_attention order by layer, head"))
    np.testing.assert_allclose(found[:, [0, 1, 2, 5, 6]], expected[:, [0, 1, 2, 5, 6]], atol=1e-4)


def test_effects_within_an_edited_model(effects):
    model = tiny_model()
    effects(model, edit="zero:0.1,1.3", intervention=["zero", "window=3"], exact="all")
    gone, zeros = [(0, 1), (1, 3)], {0: 0, 1: 0}
    before = editing.losses(model, IDS, gone, zeros).mean()
    expected = [editing.losses(model, IDS, {*gone, head}, zeros).mean() - before for head in HEADS]
    np.testing.assert_allclose(column("effect", "zero"), expected, atol=1e-5)
    for name in ("estimate", "effect"):  # a window brings back no head that is gone
        np.testing.assert_allclose(column(name, "window=3")[[1, 7]], 0, atol=1e-6)

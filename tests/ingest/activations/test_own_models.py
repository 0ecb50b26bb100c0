"""Modules that are not transformers': those that call torch's attention, and TransformerLens's bridge."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from eigenhouse.ingest import record
from eigenhouse.warehouse import EigenhouseError
from tests.support.attention import SCORES, attention_reference, eager_weights, joint_reference, spied
from tests.support.models import VOCABULARY, random_ids, save_ids, tiny_model, tiny_tokenizer
from tests.support.rows import fetch, querying


class Block(nn.Module):
    """Four query heads on two key heads, which it repeats itself."""

    def __init__(self, window):
        super().__init__()
        self.window, self.c_attn, self.c_proj = window, nn.Linear(32, 64), nn.Linear(32, 32)

    def forward(self, x):
        q, k, v = self.c_attn(x).unflatten(-1, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        visible = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril().triu(1 - (self.window or 99))
        self.kept = q, k, (q @ k.mT / 2).masked_fill(~visible, -torch.inf).softmax(-1)
        how = {"attn_mask": visible} if self.window else {"is_causal": True}
        mixed = functional.scaled_dot_product_attention(q, k, v, scale=0.5, **how)
        return x + self.c_proj(mixed.transpose(1, 2).flatten(2))


class Mine(nn.Module):
    """Like nanoGPT, it gives every token's logits only when it has targets."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.wpe, self.wte = nn.Embedding(300, 32), nn.Embedding(VOCABULARY, 32)
        self.h, self.lm_head = nn.ModuleList([Block(None), Block(6)]), nn.Linear(32, VOCABULARY)

    def forward(self, ids, targets=None):
        x = self.wpe(torch.arange(ids.shape[1])) + self.wte(ids)
        for block in self.h:
            x = block(x)
        return self.lm_head(x[:, -1:] if targets is None else x), None


def assert_stored(vectors, weights, logits, ids):
    with querying() as query:
        expected = [joint_reference(q[:, h], k[:, h], 1)[0][0, :3] for q, k in vectors for h in range(4)]
        found = query("select explained_variance, r_q, r_k from qk_pca where pc = 0 order by layer, head")
        np.testing.assert_allclose(found.fetchall(), expected, atol=1e-4)
        expected = np.concatenate([attention_reference(layer, ids) for layer in weights])
        found = query(f"select {SCORES} from head_attention order by layer, head")
        np.testing.assert_allclose(found.fetchall(), expected, atol=1e-5)
        loss = float(functional.cross_entropy(logits[:, :-1].mT, torch.as_tensor(ids[:, 1:])))
        assert query("select loss from loss_by_checkpoint").fetchall() == [(pytest.approx(loss, abs=1e-5),)]
        assert query("select count(top_share) from residual_metrics").fetchall() == [(3,)]
        assert query("select count(uses_rope), count(*) > 0 from qk_pca").fetchall() == [(0, True)]
        said = query("select message from warnings where kind = 'rope_unverified'").fetchall()
        assert "Only a transformers model" in said[0][0]


@torch.no_grad()
def test_a_module_that_calls_torchs_attention_is_measured_and_left_as_it_was(tmp_path):
    model, ids = Mine().train(), random_ids(4, 24) % 20 + 5
    record(model, model="mine", step=0, token_ids=save_ids(tmp_path / "ids.npy", ids), analyzers="all")
    assert model.training and not any(
        part._forward_hooks or part._forward_pre_hooks for part in model.modules()
    )
    logits, _ = model(torch.as_tensor(ids), targets=ids)
    kept = [[part.double().numpy() for part in block.kept] for block in model.h]
    assert_stored([one[:2] for one in kept], [one[2] for one in kept], logits, ids)
    assert fetch("select n_layers, n_heads, n_kv_heads from checkpoints") == [(2, 4, 2)]


def test_a_tokenizer_alone_tries_the_probe_and_the_weights_never_depend_on_it(caplog):
    given = {"model": "mine", "tokenizer": tiny_tokenizer(), "sequences": 2}
    assert [key.probe for key in record(Mine(), step=0, context=16, **given).stored] == ["pydoc-2x16", None]
    assert [key.probe for key in record(Mine(), step=1, **given).stored] == [None]
    assert "Only the weights of mine at step-1" in caplog.text
    assert [key.probe for key in record(Mine(), model="mine", step=2).stored] == [None]


def test_a_module_that_does_not_attend_is_refused_a_probe(tmp_path):
    model = nn.Sequential(nn.Embedding(VOCABULARY, 8), nn.Linear(8, 8))
    with pytest.raises(EigenhouseError, match=r"Sequential cannot be run: .* scaled_dot_product_attention"):
        record(model, model="mine", step=0, token_ids=save_ids(tmp_path / "ids.npy"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox", "gemma2"])
@torch.no_grad()
def test_a_bridge_gives_the_rows_of_the_model_inside_it(family, tmp_path):
    bridges = pytest.importorskip("transformer_lens.model_bridge", reason="TransformerLens is not installed")
    model, ids = tiny_model(family), random_ids(4, 24) % 20 + 5
    model.save_pretrained(tmp_path / family)
    tiny_tokenizer(bos=True).save_pretrained(tmp_path / family)
    model.set_attn_implementation("eager")
    bridge = bridges.TransformerBridge.boot_transformers(
        str(tmp_path / family), hf_model=copy.deepcopy(model), device="cpu"
    )
    ids_file = save_ids(tmp_path / "ids.npy", ids)
    record(bridge, model="lens", step=0, token_ids=ids_file, analyzers="all", only="activations")
    assert_stored(spied(model, ids), eager_weights(model, ids), model(torch.as_tensor(ids)).logits, ids)

"""Vectors saved from a model give what measuring that model gives."""

import numpy as np
import torch

from eigenhouse.ingest import ingest_captures, ingest_model
from tests.support.captures import write_head
from tests.support.models import random_ids, save_ids, save_model, tiny_model
from tests.support.rows import fetch


def test_saved_vectors_match_the_model_s_own_results(tmp_path):
    model, ids, outputs = tiny_model("gpt2"), random_ids(), []
    model.transformer.h[1].attn.c_attn.register_forward_hook(lambda *call: outputs.append(call[2]))
    with torch.no_grad():
        model(torch.from_numpy(ids))
    n_heads = model.config.n_head
    vectors = outputs[0].reshape(ids.size, 3, n_heads, -1).numpy()
    sequences, positions = np.indices(ids.shape).reshape(2, -1)
    for side, kind in enumerate("qk"):
        for head in range(n_heads):
            rows = {"example_id": sequences, "position": positions, "vector": vectors[:, side, head]}
            write_head(tmp_path / "saved", f"l01h{head:02d}{kind}", rows)
    ingest_captures(tmp_path / "saved", n_heads=n_heads, n_kv_heads=n_heads, components=2)
    run = save_model(tmp_path / "run", "gpt2")
    ingest_model(run, only="activations", token_ids=save_ids(tmp_path / "ids.npy"), layers=[1], components=2)
    for table, columns, order in (
        ("head_pca", "correlation, explained_variance_ratio, correlation_se", "head, kind, pca_dim"),
        ("qk_pca", "explained_variance, r_q, r_k, r_q_se, r_k_se, eigengap, qk_separation", "head, pc"),
    ):
        query = f"select {columns} from {table} where model = '{{}}' order by {order}"
        saved, measured = fetch(query.format("saved")), fetch(query.format("run"))
        assert len(saved) >= 2 * n_heads
        np.testing.assert_allclose(saved, measured, atol=1e-4)

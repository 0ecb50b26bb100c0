"""Models that do not fit, and contexts whose masks would not."""

import tempfile

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from eigenhouse.ingest import Options, ingest_model
from eigenhouse.ingest.analyzers.attention import scores
from eigenhouse.ingest.models.running import loading, masks, memory, placement, tap
from eigenhouse.warehouse import EigenhouseError
from tests.support.models import random_ids, save_ids, save_model, tiny_model

EVERY = ["position_pca", "attention", "residual", "loss"]
NUMBERS = {
    "qk_pca": "explained_variance, abs(r_q)",
    "head_attention": "entropy, previous_token, max_logit",
    "head_plasticity": "coalesce(plasticity, 0)",
    "residual_spectra": "eigenvalues[1] / list_sum(eigenvalues)",
    "probe_loss": "loss",
}


def assert_same_rows(stored, first, second):
    for table, columns in NUMBERS.items():
        a, b = (
            stored.rows(f"select {columns} from (from {table} where model = '{m}' order by all)")
            for m in (first, second)
        )
        assert a
        np.testing.assert_allclose(a, b, atol=2e-3 if "plasticity" in table else 1e-4, err_msg=table)


@pytest.fixture
def seven_billion(tmp_path):
    config = (
        '{"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008}'
    )
    (tmp_path / "config.json").write_text(config)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "bloom", "mixtral", "llava"])
def test_a_layer_at_a_time_gives_the_same_rows(family, measure, tmp_path, monkeypatch, caplog):
    folder = save_model(tmp_path / "m", family, tokenizer=False)
    given = {"analyzers": EVERY, "pre_rope": True, "checkpoint": "c", "components": 2}
    with caplog.at_level("ERROR", "eigenhouse"):  # finding its warnings takes longer than the pass
        measure(folder, model="whole", **given)
    passes, load = [], loading.load_model

    def watched(*arguments):
        model = load(*arguments)
        assert sum(parameter.is_meta for parameter in model.parameters()) > 10
        model.get_input_embeddings().register_forward_hook(lambda _, ids, __: passes.append(ids[0].shape))
        return model

    monkeypatch.setattr(loading, "load_model", watched)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # Too little for the usual batch, so the layers make way.
    monkeypatch.setattr(placement, "BATCH_TOKENS", {"cpu": 10**9})
    assert_same_rows(measure(folder, model="streamed", max_memory="500GB", **given), "whole", "streamed")
    assert passes[-1] == (8, 24)
    assert ("rearranges" in caplog.text) == (family == "mixtral")


def test_the_budget_is_in_no_fingerprint_and_one_too_small_is_refused(llama, tmp_path):
    given = {"token_ids": save_ids(tmp_path / "ids.npy"), "only": "activations"}
    with pytest.raises(EigenhouseError, match=r"even a layer at a time, and --max-memory leaves 0\.0 GB"):
        ingest_model(llama, max_memory="10MB", **given)
    assert ingest_model(llama, **given).stored
    assert not ingest_model(llama, max_memory="10MB", **given).stored
    assert [Options(max_memory=size).max_memory for size in ("2.5 GB", "1gib", 10**9)] == [
        25 * 10**8,
        2**30,
        10**9,
    ]
    for size in ("8", "lots", "-1GB"):
        with pytest.raises(EigenhouseError, match="Give a size with its unit"):
            Options(max_memory=size)


def test_every_analyzer_counts_and_more_room_takes_more_tokens(seven_billion, monkeypatch):
    from eigenhouse.ingest import AnalyzerRegistry, Subject

    def tokens(gigabytes, *names):
        monkeypatch.setattr(memory, "free_bytes", lambda _: gigabytes * 10**9)
        monkeypatch.setattr(Subject, "_fetch", lambda *_, **__: seven_billion)
        subject = Subject(None, Options(device="cpu"), [AnalyzerRegistry.get(name) for name in names])
        return subject._placement.forward_tokens

    assert tokens(40) is None
    assert tokens(4) < tokens(5) < tokens(20) == 8192
    assert all(tokens(5, name) < tokens(5) for name in ("attention", "loss"))
    for name in ("residual", "position_pca"):
        with pytest.raises(EigenhouseError, match="will not fit"):
            tokens(4, name)


@pytest.mark.parametrize(("gigabytes", "places"), [(24, {"cuda:0", "cuda:1"}), (12, {"cuda:0", "disk"})])
def test_layers_are_spread_over_gpus_that_hold_them(gigabytes, places, seven_billion, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(memory, "free_bytes", lambda _: gigabytes * 10**9)
    monkeypatch.setattr(torch.random, "fork_rng", lambda _: torch.no_grad())
    assert set(loading.check_memory(seven_billion, Options()).device_map.values()) == places


class Largest(TorchDispatchMode):
    """Notes the most numbers that any one result holds."""

    size = 0

    def __torch_dispatch__(self, function, types, given=(), named=None):
        result = function(*given, **named or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes() // result.element_size())
        return result


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mistral", "gemma2", "gpt_oss", "falcon-alibi", "bloom", "bert"])
def test_a_long_context_in_blocks_gives_the_same_rows(family, measure, monkeypatch):
    settings = {"head_dim": 16, "num_local_experts": 4, "sliding_window": 8} if family == "gpt_oss" else {}
    model, ids = tiny_model(family, **settings), random_ids(9, 49)
    given = {"analyzers": ["all"], "checkpoint": "c", "components": 2}
    if family == "bert":
        monkeypatch.delitem(NUMBERS, "probe_loss")
    measure(model, ids, model="whole", **given)
    for module in (masks, tap):
        monkeypatch.setattr(module, "LONG_CONTEXT", 10)
    monkeypatch.setattr(masks, "_BLOCK_ROWS", 16)
    assert_same_rows(measure(model, ids, model="blocks", **given), "whole", "blocks")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mistral", "gemma2"])
def test_nothing_of_tokens_by_tokens_is_made(family, measure, monkeypatch):
    monkeypatch.setattr(scores, "MAX_ROWS", 32)
    model = tiny_model(family, num_hidden_layers=1, num_attention_heads=2)
    with Largest() as largest:
        measure(model, random_ids(1, 2100), analyzers=EVERY)
    assert 2100 * 48 <= largest.size < 2100**2 / 3

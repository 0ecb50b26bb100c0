"""Measuring never changes what a model computes."""

from contextlib import suppress

import numpy as np
import pytest
import torch

from eigenhouse.ingest import Observer, Options, Subject
from eigenhouse.ingest.analyzers.interface import shares_the_pass
from eigenhouse.ingest.analyzers.registry import built_ins
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.models.running import runner
from eigenhouse.warehouse import EigenhouseError
from tests.support.every_family import small_model, text_families
from tests.support.models import random_ids, save_ids


def outputs(model, ids_file, monkeypatch, *, observed):
    """Return what the model's body gives for each batch of a pass that goes to its end."""
    subject = Subject(LiveModel(model), Options(token_ids=ids_file, pre_rope=True, forecast=[64]))
    analyzers = [analyzer for kind in built_ins().values() if shares_the_pass(analyzer := kind())]
    observers = [analyzer.observe(subject) for analyzer in analyzers] if observed else [Observer()]
    found, receive = [], runner._Run.receive

    def never_stop(*given):
        with suppress(runner.Stop):
            receive(*given)

    with monkeypatch.context() as patch:
        patch.setattr(runner._Run, "receive", never_stop)
        with model.base_model.register_forward_hook(lambda _, __, output: found.append(output[0])):
            runner.run_probe(model, subject.tokens, None, observers)
    return torch.cat(found)


@pytest.mark.slow
@pytest.mark.parametrize("family", text_families())
def test_the_output_with_every_observer_is_the_output_with_none(family, tmp_path, monkeypatch):
    if (model := small_model(family)) is None:
        pytest.skip("transformers cannot build this family at these sizes")
    ids = random_ids(2, 24)
    ids_file = save_ids(tmp_path / "ids.npy", ids)
    try:
        observed = outputs(model, ids_file, monkeypatch, observed=True)
    except EigenhouseError as refusal:
        assert model.config.get_text_config().model_type in str(refusal) or family in str(refusal)
        assert refusal.__cause__ is None, "It runs on its own, so only a deliberate refusal may stop it."
        return
    assert torch.equal(observed, outputs(model, ids_file, monkeypatch, observed=False))
    with torch.no_grad():
        alone = [model.base_model(input_ids=torch.as_tensor(row[None]), use_cache=False)[0] for row in ids]
    assert torch.equal(observed, torch.cat(alone))


def test_layers_that_share_keys_have_the_rows_of_the_layers_that_made_them(measure):
    stored = measure(small_model("gemma3n_text"), pre_rope=True)
    where = "probe = 'p' and kind = 'k' and layer {} 2"
    made, shared = (
        stored.numbers("head_pca", "explained_variance_ratio", where.format(s)) for s in ("<", ">=")
    )
    assert made.size
    np.testing.assert_array_equal(made, shared)

"""SmolLM2-135M and GPT-2, from the Hub."""

import pytest

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse import EigenhouseError
from tests.support.rows import fetch

MODEL = "HuggingFaceTB/SmolLM2-135M"


@pytest.mark.hub
def test_a_forecast_from_256_tokens_holds_at_4096():
    try:
        locate(MODEL, None).fetch(weights=True, tokenizer=True)
    except EigenhouseError as error:
        pytest.skip(str(error))
    common = {"only": "activations", "layers": "0-5"}
    ingest_model(MODEL, context=256, sequences=16, forecast=4096, **common)
    ingest_model(MODEL, context=4096, sequences=1, **common)
    (short,), (measured,) = fetch("select mean_r_q from pc0_by_checkpoint order by probe")
    ((forecast,),) = fetch(
        "select avg(r_q) from qk_rope_only where (probe, context_length, pc) = ('pydoc-16x256', 4096, 0)"
    )
    assert abs(forecast - measured) < 0.05
    assert measured - short > 0.15


@pytest.mark.hub
def test_gpt2_shows_its_known_heads_and_outlier_dimensions():
    try:
        locate("openai-community/gpt2", None).fetch(weights=True, tokenizer=False)
    except EigenhouseError as error:
        pytest.skip(str(error))
    probe = {"repeated_tokens": True, "sequences": 2, "context": 101}
    ingest_model("openai-community/gpt2", analyzers=["attention", "residual", "loss"], **probe)
    roles = {(layer, head): role for layer, head, role in fetch("select layer, head, role from head_roles")}
    assert [roles[4, 11], roles[3, 0]] == ["previous_token", "duplicate_token"]
    assert {roles[head] for head in ((5, 1), (5, 5), (6, 9), (7, 10))} == {"induction"}
    assert fetch(
        "select distinct max_abs_dim, max_abs_position from residual_metrics where max_abs > 2000"
    ) == [(447, 0)]
    ((early, late),) = fetch("select early_loss, late_loss from loss_by_checkpoint")
    assert late < 1 < 8 < early

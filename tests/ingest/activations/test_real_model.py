"""SmolLM2-135M and GPT-2, from the Hub."""

import pytest

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse import EigenhouseError
from tests.support.rows import fetch

MODEL = "HuggingFaceTB/SmolLM2-135M"


def download(repo):
    try:
        locate(repo, None).fetch(weights=True, tokenizer=True)
    except EigenhouseError as error:
        pytest.skip(str(error))


@pytest.mark.hub
def test_a_forecast_from_256_tokens_holds_at_4096():
    download(MODEL)
    common = {"only": "activations", "layers": "0-2"}
    ingest_model(MODEL, context=256, sequences=8, forecast=4096, **common)
    ingest_model(MODEL, context=4096, sequences=1, **common)
    (short,), (measured,) = fetch("select mean_r_q from pc0_by_checkpoint order by probe desc")
    ((forecast,),) = fetch(
        "select avg(r_q) from qk_rope_only where (probe, context_length, pc) = ('pydoc-8x256', 4096, 0)"
    )
    assert abs(forecast - measured) < 0.05
    assert measured - short > 0.15


@pytest.mark.hub
def test_gpt2_shows_its_known_heads_and_outlier_dimensions():
    download("openai-community/gpt2")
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


@pytest.mark.hub
def test_runs_of_spaces_give_gpt2s_first_layer_no_induction():
    download("openai-community/gpt2")
    ingest_model("openai-community/gpt2", analyzers=["attention"], layers="0", sequences=2)
    [(induction, duplicate)] = fetch("select induction, duplicate_token from head_attention where head = 1")
    assert induction < 0.01 < 0.4 < duplicate


@pytest.mark.hub
def test_smollm2_finds_a_needle_with_its_known_heads():
    download(MODEL)
    ingest_model(MODEL, analyzers=["retrieval"], needle=True, sequences=4, context=384)
    assert fetch("select accuracy > 0.8 from retrieval_by_length") == [(True,)]
    assert {(18, 6), (17, 3)} <= set(fetch("select layer, head from retrieval_heads where rank <= 4"))

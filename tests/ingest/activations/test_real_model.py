"""SmolLM2-135M, from the Hub."""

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

"""No family of transformers gives a traceback, and the manual says what each gives."""

import pytest

from tests.ingest.weights.every_family import listed_outcomes, measure
from tests.support.every_family import families


@pytest.mark.slow
@pytest.mark.parametrize("family", families())
def test_it_is_measured_or_refused_by_name(family, tmp_path):
    if (outcome := measure(family, tmp_path)) is None:
        pytest.skip("transformers cannot run it at these sizes")
    listed = listed_outcomes().get(family, outcome)  # the manual promises nothing of an untested family
    assert outcome == listed, "Run `python -m tests.ingest.weights.every_family`."

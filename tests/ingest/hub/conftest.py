import pytest

from tests.support.model_hub import serving, skip_waits


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving("lab/tiny", monkeypatch, tmp_path / "hf") as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    return skip_waits(monkeypatch)

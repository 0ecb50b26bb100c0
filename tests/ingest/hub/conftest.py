import shutil

import pytest

from tests.support.model_hub import serving, skip_waits
from tests.support.models import save_model


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("saved"))


@pytest.fixture
def folder(saved, tmp_path):
    """A model with its tokenizer, which a test may change."""
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving("lab/tiny", monkeypatch, tmp_path / "hf") as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    return skip_waits(monkeypatch)

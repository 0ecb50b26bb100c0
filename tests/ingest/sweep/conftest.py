import pytest

from tests.support.model_hub import serving, skip_waits
from tests.support.models import save_model
from tests.support.sweeps import SMOLLM3_NAMES


@pytest.fixture(autouse=True)
def _share_the_cores(monkeypatch):
    """OpenMP's idle threads spin by default, which slows the other processes of a test many times over."""
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def smollm3_run(tmp_path_factory):
    """A folder with a tiny model under each of SmolLM3's ten names. Do not change it."""
    folder = tmp_path_factory.mktemp("smollm3")
    for seed, name in enumerate(SMOLLM3_NAMES):
        save_model(folder / name, "smollm3", seed=seed)
    return folder


@pytest.fixture
def too_short_a_probe(tmp_path):
    """Flags that ask for more tokens than their text has."""
    (tmp_path / "short.txt").write_text("A short text. " * 20)
    return "--text", tmp_path / "short.txt", "--sequences", 10**4, "--context", 99


@pytest.fixture
def hub(monkeypatch, tmp_path, smollm3_run):
    """A Hub with those ten as branches, listed by name, and a `main` without weights."""
    (tmp_path / "main").mkdir()
    skip_waits(monkeypatch)
    with serving("HuggingFaceTB/SmolLM3-3B-checkpoints", monkeypatch, tmp_path / "hf") as server:
        server.push(tmp_path / "main")
        for name in sorted(SMOLLM3_NAMES):
            server.push(smollm3_run / name, name)
        yield server

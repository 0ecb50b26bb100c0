import shutil

import pytest

from tests.support.models import save_ids, save_model


@pytest.fixture(scope="package")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(("first", "second")):
        save_model(folder / name / "tiny", seed=seed)
    save_ids(folder / "ids.npy")
    return folder


@pytest.fixture
def files(originals, tmp_path):
    """A folder that a test may change, with two models that share a name, and token ids."""
    return shutil.copytree(originals, tmp_path / "files")

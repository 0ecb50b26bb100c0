"""Making sure that the model that is run has the weights that were read."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eigenhouse.ingest.basics.options import ModelOptions
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.models.weights.in_memory import prompt_method
from eigenhouse.ingest.sources import files
from eigenhouse.warehouse.basics.errors import EigenhouseError


@contextmanager
def same_set(source: Path | LiveModel, options: ModelOptions) -> Iterator[Path | LiveModel]:
    """Yield what to load: a folder with nothing else in it that transformers could prefer, or add."""
    is_trained = options.random_init is None
    if is_trained and isinstance(source, LiveModel) and (method := prompt_method(source.model)):
        raise EigenhouseError(
            f"This model has a {method} adapter, whose virtual tokens would be left out of the probe. "
            "To measure the model without them, give its `get_base_model()`."
        )
    if is_trained and isinstance(source, Path):
        names = files.listing(source)
        own = files.weight_files(names, options.weights)
        if "adapter_config.json" in names or files.other_sets(names, own):
            with tempfile.TemporaryDirectory(prefix="eigenhouse-") as temporary:
                _fill(Path(temporary), source, own)
                try:
                    yield Path(temporary)
                except EigenhouseError as error:
                    raise type(error)(str(error).replace(temporary, str(source))) from error
            return
    yield source


def _fill(folder: Path, source: Path, own: list[str]) -> None:
    main = files.set_name(own)
    usual = "model.safetensors" if ".safetensors" in main else "pytorch_model.bin"
    if main.endswith(".index.json"):
        usual += ".index.json"
    for name in own:
        link = folder / (usual if name == main else name)
        try:
            link.symlink_to((source / name).absolute())
        except OSError:  # Windows allows links only to some users
            shutil.copyfile(source / name, link)
    (folder / "config.json").write_text(json.dumps(files.config_in(source) | {"transformers_weights": None}))

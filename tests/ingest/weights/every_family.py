"""What an ingest gives for each text family of the installed transformers. Run it to list them."""

import functools
import logging
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import transformers

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.basics.library_calls import quiet
from eigenhouse.ingest.models.weights import open_weights
from eigenhouse.warehouse import EigenhouseError
from tests.support.every_family import families, small_model
from tests.support.models import random_ids, save_ids

PAGE = Path(__file__).parents[3] / "docs" / "families.md"


class Measured(NamedTuple):
    weights: str
    activations: str


def measure(family, folder):
    """Ingest a small model from its files. Anything but a refusal that names the family is raised."""
    with quiet(), warnings.catch_warnings(action="ignore"):
        if (model := small_model(family)) is None:
            return None
        model.save_pretrained(folder / "m")
    given = {"warehouse": folder / "w", "stack": "encoder" if model.config.is_encoder_decoder else None}
    names = {family, model.config.model_type, model.config.get_text_config().model_type}
    outcome = {}
    for only, probe in (
        ("weights", {}),
        ("activations", {"token_ids": save_ids(folder / "a.npy", random_ids(4, 16))}),
    ):
        try:
            ingest_model(folder / "m", only=only, **given, **probe)
            outcome[only] = "measured"
        except EigenhouseError as error:
            # The engine reports even a bug as a failure, with the bug as its cause.
            is_bug = not isinstance(error.__cause__, EigenhouseError | None)
            if is_bug or not any(name in str(error).replace(str(folder), "") for name in names):
                raise
            outcome[only] = "refused"
    if outcome["weights"] == "measured":
        matrices = open_weights(folder / "m", stack=given["stack"]).matrices()
        outcome["weights"] = "by head" if any(len(matrix.shape) == 3 for matrix in matrices) else "whole"
    return Measured(**outcome)


def page(outcomes):
    """Return the manual's page."""

    def listed(wanted):
        return ", ".join(f"`{family}`" for family, outcome in outcomes.items() if outcome == wanted)

    kinds = [Measured(w, a) for w in ("by head", "whole", "refused") for a in ("measured", "refused")]
    rows = "".join(
        f"| {kind.weights} | {kind.activations} | {listed(kind)} |\n" for kind in kinds if listed(kind)
    )
    return f"""# Families

What is measured of each text family of transformers {transformers.__version__}, by `model_type`.
A test builds each one small, saves it and ingests it. `python -m tests.ingest.weights.every_family` writes
this page from the results.

Weights that are stored whole keep their own names and are not split into heads, unless you give
[a layout](weights.md#a-layout-of-your-own). An encoder-decoder is listed by its
[encoder](weights.md#several-stacks). A refusal names the family and the cause.
[Weights](weights.md#models) has the models of images and audio.

| Weights | Activations | Families |
|---|---|---|
{rows}
These do not run at the test's small sizes, so they are untested: {listed(None)}.
"""


@functools.cache
def listed_outcomes():
    """Return what the manual says of each family. None stands for one that does not run at small sizes."""
    rows = re.findall(r"^\| ([a-z ]+) \| ([a-z]+) \| (.*) \|$", PAGE.read_text(), re.MULTILINE)
    untested = re.findall("`(.*?)`", PAGE.read_text().partition("so they are untested:")[2])
    listed = {name: Measured(w, a) for w, a, names in rows for name in re.findall("`(.*?)`", names)}
    return listed | dict.fromkeys(untested)


if __name__ == "__main__":
    logging.getLogger("eigenhouse").setLevel(logging.ERROR)
    found = {}
    for name in families():
        scratch = Path(tempfile.mkdtemp())
        found[name] = measure(name, scratch)
        shutil.rmtree(scratch)
    PAGE.write_text(page(found))

"""A small warehouse with every kind of result, and ways to read a report of it."""

import json
import re

import numpy as np

from benchmarks.synthetic import Shape, publish_suite
from eigenhouse.warehouse import label
from tests.support.rows import put

STEPS = (0, 10, 100, 143_000)


def spectrum(matrix, values, **place):
    values = np.asarray(values, dtype=float)
    ratio = values.sum() ** 2 / (values**2).sum() if values.any() else None
    shape = {"n_rows": len(values), "n_cols": len(values)}
    return (
        {"matrix": matrix, "singular_values": values.tolist(), "participation_ratio": ratio} | shape | place
    )


def publish_study(warehouse):
    """`run` has four checkpoints, `wide` has long spectra, and `shared` has two query heads to a KV head."""
    publish_suite(warehouse, [Shape("run", 3, 2, 8, STEPS), Shape("wide", 2, 2, 300)])
    label("run", warehouse=warehouse, note="Toy run.")
    facts = {"n_layers": 1, "n_heads": 4, "n_kv_heads": 2}
    spectra = [spectrum("W_Q", [9, head + 1], layer=0, head=head) for head in range(4)]
    spectra += [spectrum("W_K", [7, head + 1], layer=0, head=head) for head in range(2)]
    spectra += [
        spectrum("W_in", [3, 0], layer=0),
        spectrum("W_out", [0, 0], layer=0),
        spectrum("gate.w", [2, 1]),
    ]
    put("shared", warehouse=warehouse, facts=facts, weight_spectra=spectra)


def panels_of(path):
    """Return what a page tells the browser about its panels, by their ids."""
    document = re.search(r'id="page">(.*?)</script>', path.read_text(encoding="utf-8"), re.DOTALL)
    return json.loads(document[1])["panels"]


def text_of(path):
    """Return the words of a page, without its markup."""
    unlinked = re.sub(r'<a class="term"[^>]*>(.*?)</a>', r"\1", path.read_text(encoding="utf-8"))
    return " ".join(re.sub(r"(?s)<script.*?</script>|<[^>]*>", " ", unlinked).split())

"""Small checkpoints written by hand, and their rows."""

import io
import json

import numpy as np
import torch
from hypothesis import strategies as st
from safetensors.torch import save_file

from eigenhouse.ingest import Options
from eigenhouse.ingest.analyzers.spectra.measure import measure_matrices
from eigenhouse.ingest.models.weights import open_weights

LLAMA_CONFIG = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 24, "vocab_size": 40}
LLAMA_CONFIG |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
Q_PROJ = "model.layers.0.self_attn.q_proj.weight"
UP_PROJ = "model.layers.0.mlp.up_proj.weight"


def _random(shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def llama_state(seed=0):
    """Return the tensors of `LLAMA_CONFIG`."""
    in_layer = {f"self_attn.{role}_proj": (8 if role in "kv" else 16, 16) for role in "qkvo"}
    in_layer |= {"mlp.gate_proj": (24, 16), "mlp.up_proj": (24, 16), "mlp.down_proj": (16, 24)}
    in_layer |= {"input_layernorm": (16,)}
    shapes = {f"model.layers.{n}.{name}.weight": shape for n in (0, 1) for name, shape in in_layer.items()}
    return _random(shapes | {"model.embed_tokens.weight": (40, 16), "lm_head.weight": (40, 16)}, seed)


def lens_state(n_layers=1, seed=0):
    """Return a TransformerLens state dict with 4 heads of size 3 in a width of 16, buffers and all."""
    in_layer = {f"attn.W_{role}": (4, 16, 3) for role in "QKV"} | {f"attn.b_{role}": (4, 3) for role in "QKV"}
    in_layer |= {"attn.W_O": (4, 3, 16), "mlp.W_in": (16, 24), "mlp.W_out": (24, 16), "attn.IGNORE": ()}
    in_layer |= {"attn.mask": (5, 5), "attn.rotary_sin": (5, 3)}
    shapes = {f"blocks.{n}.{name}": shape for n in range(n_layers) for name, shape in in_layer.items()}
    return _random(
        shapes | {"embed.W_E": (14, 16), "pos_embed.W_pos": (5, 16), "unembed.W_U": (16, 13)}, seed
    )


def write_folder(folder, state=None, config=LLAMA_CONFIG):
    """Save a state dict (by default, the llama's) as `model.safetensors`, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(llama_state() if state is None else state, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def pickled(checkpoint):
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    return buffer.getvalue()


def rows_of(source, n_heads=None, measure=measure_matrices, **choices):
    """Return the rows of `weight_spectra` by `(layer, matrix, head, expert)`."""
    rows = (
        measure(open_weights(source, n_heads=n_heads, **choices), Options())
        .rows["weight_spectra"]
        .to_pylist()
    )
    by_key = {(row["layer"], row["matrix"], row["head"], row["expert"]): row for row in rows}
    assert len(by_key) == len(rows)
    return by_key


def findings_of(source, **choices):
    """Return the messages of the reader's findings, by kind."""
    return dict(measure_matrices(open_weights(source, **choices), Options()).findings)


def spectra_of(source, **choices):
    return spectra_in(rows_of(source, **choices))


def spectra_in(rows):
    """Return the singular values of the matrices that have a role."""
    return {key: row["singular_values"] for key, row in rows.items() if key[1].startswith("W_")}


def values_of(source, **choices):
    """Return every matrix's values, which show an order of rows that spectra hide."""
    return {(m.layer, m.name, m.expert): m.values() for m in open_weights(source, **choices).matrices()}


def assert_same_values(found, expected):
    assert found.keys() == expected.keys()
    for key, values in found.items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-6, atol=1e-7, err_msg=str(key))


def without_names(rows):
    """Return what must not depend on how a model was saved."""
    return {key: row | {"tensor_name": None} for key, row in rows.items()}


def svd(matrix):
    if isinstance(matrix, torch.Tensor):
        matrix = matrix.detach().double()
    return np.linalg.svd(np.asarray(matrix, dtype=np.float64), compute_uv=False)


def assert_spectrum(row, matrix):
    """Check a row against the SVD of a matrix, which may be padded with zeros."""
    expected, values = svd(matrix), np.array(row["singular_values"])
    assert len(values) == min(row["n_rows"], row["n_cols"])
    assert (values >= 0).all() and (np.diff(values) <= 0).all()
    padded = np.pad(values, (0, len(expected) - len(values)))
    np.testing.assert_allclose(padded, expected, rtol=0, atol=1e-9 * expected[0])


@st.composite
def damaged(draw, content):
    """Draw `content` with a few bytes changed, and sometimes cut short."""
    changed, places = bytearray(content), st.integers(0, len(content) - 1)
    for place, value in draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        changed[place] = value
    return bytes(changed[: draw(places) if draw(st.integers(0, 5)) == 5 else None])

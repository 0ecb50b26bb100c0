"""What a reader should know about how a checkpoint's matrices were identified."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from eigenhouse.ingest.basics.progress import some_names
from eigenhouse.ingest.models.architectures import layouts, names
from eigenhouse.ingest.models.architectures.config import Config
from eigenhouse.ingest.models.architectures.own_layout import WHOLE, starting_file
from eigenhouse.ingest.models.architectures.tower import Tower
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.matrix import Matrix
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.storage.jobs import Finding

_MASK_SAMPLE = 2**14  # values
_ASSUMED = {
    layouts.NANOGPT: (
        "With no config, c_attn was read as in GPT-2 and nanoGPT: all queries, then keys, then values. "
        "GPTBigCode orders the same shape by head."
    ),
    layouts.TIMM_VIT: (
        "With no config, attn.qkv was read as in timm: all queries, then keys, then values. If it is ordered "
        "by head, say so with --layout."
    ),
    layouts.LITGPT: (
        "With no config, the fused attention matrix was read as in litgpt: attn.qkv has all queries, then "
        "keys, then values, and attn.attn is ordered by group of heads. If it is not, say so with --layout."
    ),
    **dict.fromkeys(
        (layouts.MEGATRON, layouts.GATED_MEGATRON),
        "With no config, linear_qkv was read as each group's queries, key and value in turn. If it also "
        "holds a gate on the heads' outputs, say so with --layout.",
    ),
}


def other_sets(contents: Contents) -> list[Finding]:
    if not contents.left_out:
        return []
    message = (
        f"There are several sets of weights. Read: {contents.chosen}. "
        f"Left out: {some_names(contents.left_out)}. Choose another with --weights."
    )
    return [Finding("other_weights", message)]


def unknown_names(
    whole: Sequence[str],
    unclear: Mapping[str, names.Shape],
    tower: Tower,
    shapes: Mapping[str, names.Shape],
    stacks: Sequence[str],
) -> list[Finding]:
    """Report the matrices that are stored `whole`, and the tensors that are too `unclear` to store."""
    findings = []
    flags = " or ".join(f"--stack {stack}" for stack in stacks)
    if whole:
        kind, reason = "unknown_matrix", "Some matrices have no known role in the model's layers"
        if tower.layout is None:
            kind, reason = "unknown_layout", f"Nothing was split into heads, because {tower.doubt}"
        message = f"{reason}. Stored whole, under their own names: {some_names(whole)}."
        findings.append(
            Finding(kind, f"{message} Measure one stack alone with {flags}." if flags else message)
        )
    if unclear:
        message = (
            "These tensors have more than two axes, which could be heads, experts or a kernel, so they were "
            f"left out: {some_names([f'{name} {list(shape)}' for name, shape in unclear.items()])}."
        )
        findings.append(Finding("unknown_axes", message))
    # Embeddings and heads for a task have no role to be given, and a second stack has its own flag.
    nameless = {
        name: shapes[name]
        for name, place in tower.places.items()
        if place.form is None
        and (place.layer is not None or name in unclear or (tower.layout is None and not flags))
    }
    if findings and nameless:
        kind, message = findings.pop()
        offer = f"To give them roles, fill in this file and pass it with --layout:\n{starting_file(nameless)}"
        findings.append(Finding(kind, f"{message} {offer}"))
    return findings


def skipped_matrices(skipped: Iterable[Tensor]) -> Iterator[Finding]:
    """Name the matrices that were skipped for their names, unless their values show them to be masks."""
    if doubtful := [one for one in skipped if not (names.is_mask(one.name) and _has_two_values(one))]:
        described = some_names([f"{tensor.name} {list(tensor.shape)}" for tensor in doubtful])
        yield Finding(
            "skipped_matrix",
            f"These are named as buffers or biases are, so they have no spectrum: {described}. If one was "
            f'learned, give it a role in a file for --layout, or "{WHOLE}" to measure it under its own name.',
        )


def _has_two_values(tensor: Tensor) -> bool:
    return len(np.unique(tensor.read(0, min(tensor.size, _MASK_SAMPLE)))) <= 2


def padded_vocabulary(matrices: Iterable[Matrix], config: Config) -> Iterator[Finding]:
    n_rows = next((matrix.shape[0] for matrix in matrices if matrix.name == "W_E"), 0)
    if config.family and config.n_tokens and n_rows > config.n_tokens:
        yield Finding(
            "padded_vocabulary",
            f"The embedding has {n_rows:,} rows, and the config's vocabulary has {config.n_tokens:,} tokens. "
            "It is measured as it is stored, with the rows that pad it.",
        )


def assumed_layout(tower: Tower) -> list[Finding]:
    return [Finding("assumed_layout", _ASSUMED[tower.layout])] if tower.layout in _ASSUMED else []


def stored_forms(tensors: Iterable[Tensor], resolved: Sequence[str], *, adapter: bool) -> Iterator[Finding]:
    if kinds := sorted({tensor.stored_as for tensor in tensors if tensor.stored_as}):
        yield Finding(
            "quantized",
            f"The weights are quantized ({', '.join(kinds)}), so these are spectra of rounded values. "
            "Rounding raises the small singular values most.",
        )
    if resolved:
        message = "Measured as the model uses them, with their masks or norms applied"
        yield Finding("resolved_weights", f"{message}: {some_names(resolved)}.")
    if adapter:
        message = "These are spectra of a LoRA adapter's scaled update, not of the model's weights."
        yield Finding("adapter_update", message)

"""From a checkpoint's tensors to its matrices and its facts."""

import functools
import itertools
from collections.abc import Hashable, Iterable
from dataclasses import replace

from eigenhouse.ingest.models.architectures import layouts, names
from eigenhouse.ingest.models.architectures.config import read_config
from eigenhouse.ingest.models.architectures.heads import check_sizes, find_heads
from eigenhouse.ingest.models.architectures.tower import find_tower, implies_output_matrix
from eigenhouse.ingest.models.weights import lora
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.matrix import Matrix, matrices_of
from eigenhouse.ingest.models.weights.parallel import in_parallel
from eigenhouse.ingest.models.weights.quantization import dequantized
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import CheckpointFacts, Finding, fingerprint
from eigenhouse.warehouse.tables.weights import MATRICES

MAX_NAME_LENGTH = 1000
MAX_AXES = 8


class Weights:
    """One checkpoint's weights. Analyzers may use `facts` and `matrices()`."""

    def __init__(self, contents: Contents, n_heads: int | None) -> None:
        self._config = config = read_config(contents.config)
        self._stored = tensors = dequantized(_parameters(contents), contents.config, contents.origin)
        self._is_adapter = lora.is_adapter(tensors, contents.adapter_config)
        if self._is_adapter:
            tensors = lora.updates(tensors, contents.adapter_config)
        shapes = {name: t.shape for name, t in tensors.items() if names.is_matrix(name, t.shape)}
        if not shapes:
            raise EigenhouseError(
                f"{contents.origin} has no matrix among its {len(contents.tensors)} tensors. "
                "Give the file or folder with the model's weights."
            )
        self._tower = tower = find_tower(shapes, config, partial=self._is_adapter)
        self._heads = find_heads(tower, shapes, config, n_heads)
        check_sizes(tower, shapes, config, partial=self._is_adapter)
        self._vectors = [tensor for name, tensor in tensors.items() if name not in shapes]
        self._untied = sorted(
            (
                matrix
                for name, place in tower.places.items()
                for matrix in matrices_of(tensors[name], place, tower.layout, self._heads)
            ),
            key=_order,
        )
        for first, second in itertools.pairwise(self._untied):
            if _order(first) == _order(second):
                raise EigenhouseError(
                    f"{first.tensor_name} and {second.tensor_name} both hold {first.name}. "
                    "Save only the one that the model uses."
                )

    def matrices(self, layers: Iterable[int] | None = None) -> list[Matrix]:
        """Return the matrices of `layers` (by default, all) and those outside the layers, still unread."""
        if layers is None:
            return list(self._matrices)
        chosen = set(layers)
        present = {matrix.layer for matrix in self._matrices if matrix.layer is not None}
        known = set(range(self._depth or 0)) if self._is_adapter else set()
        if absent := chosen - present - known:
            have = f"layers {min(present)} to {max(present)}" if present else "no numbered layers"
            raise EigenhouseError(
                f"There is no layer {min(absent)}: the weights have {have}. Change --layers."
            )
        return [matrix for matrix in self._matrices if matrix.layer is None or matrix.layer in chosen]

    @functools.cached_property
    def facts(self) -> CheckpointFacts:
        """The checkpoint's shape and hash. Every value is read once for it."""
        parameters = self._distinct_parameters()
        tensors = [tensor for _, tensor in parameters]
        hashes = in_parallel(lambda tensor: tensor.hash, tensors, n_values=sum(t.size for t in tensors))
        sizes = self._heads or self._config
        layout = None if self._tower.layout is None or self._is_adapter else self._tower.layout.name
        return CheckpointFacts(
            architecture=self._config.architecture or layout,
            n_layers=self._depth,
            n_heads=sizes.n_heads,
            n_kv_heads=self._config.n_kv_heads if self._is_adapter else sizes.n_kv_heads,
            d_head=sizes.d_head,
            d_model=sizes.d_model,
            n_parameters=sum(tensor.size for tensor in tensors if tensor.factors is None),
            weights_hash=fingerprint(sorted(zip((key for key, _ in parameters), hashes, strict=True))),
        )

    @property
    def _depth(self) -> int | None:
        if self._is_adapter or self._tower.layout is None:
            return self._config.n_layers
        return 1 + max(matrix.layer or 0 for matrix in self._untied)

    @functools.cached_property
    def _matrices(self) -> list[Matrix]:
        outer = {matrix.name: matrix for matrix in self._untied if matrix.layer is None}
        embedding, output = outer.get("W_E"), outer.get("W_U")
        if embedding is None or self._is_adapter:
            return self._untied
        if output is None:
            tied = implies_output_matrix(self._stored, self._tower, self._config)
        else:
            # A `.bin` may hold the one matrix twice.
            first, second = embedding._tensor, output._tensor
            shared = first.address is not None and first.address == second.address
            tied = shared or (self._config.tied is not False and first.hash == second.hash)
        if not tied:
            return self._untied
        return [*(m for m in self._untied if m is not output), replace(embedding, name="W_U", tied=True)]

    def _distinct_parameters(self) -> list[tuple[str, Tensor]]:
        """Return each tensor once, under a key that does not depend on how it was saved."""
        placed: dict[Tensor, str] = {}
        others = list(self._vectors)
        for matrix in self._matrices:
            if matrix.name not in MATRICES:
                others.append(matrix._tensor)
            else:
                placed.setdefault(matrix._tensor, f"{matrix.layer}.{matrix.name}.{matrix.expert}")
        if self._is_adapter:
            placed, others = {t: key for t, key in placed.items() if t.factors}, list(self._stored.values())
        seen: set[Hashable] = {tensor.address for tensor in placed}
        for tensor in sorted(others, key=lambda tensor: tensor.name):
            if tensor.address is None or tensor.address not in seen:
                seen.add(tensor.address)
                placed[tensor] = names.without_containers(tensor.name)
        return [(key, tensor) for tensor, key in placed.items()]

    def _findings(self, matrices: list[Matrix]) -> list[Finding]:
        """Return what a reader should know about how `matrices` were identified."""
        findings = []
        unknown = [matrix.name for matrix in matrices if matrix.name not in MATRICES]
        if unknown:
            listed = ", ".join(unknown[:3]) + (f" and {len(unknown) - 3} more" if len(unknown) > 3 else "")
            kind, reason = "unknown_matrix", "Some matrices have no known role in the text model"
            if self._tower.layout is None:
                kind, reason = "unknown_layout", f"Nothing was split into heads, because {self._tower.doubt}"
            findings.append(Finding(kind, f"{reason}. Stored whole, under their own names: {listed}."))
        if self._tower.layout is layouts.NANOGPT and self._heads and self._config.n_heads is None:
            message = (
                "With no config, c_attn was read as in GPT-2 and nanoGPT: all queries, then keys, then "
                "values. GPTBigCode orders the same shape by head."
            )
            findings.append(Finding("assumed_layout", message))
        if self._is_adapter:
            message = "These are spectra of a LoRA adapter's scaled update, not of the model's weights."
            findings.append(Finding("adapter_update", message))
        return findings


def _parameters(contents: Contents) -> dict[str, Tensor]:
    """Return the tensors that are not buffers, by their names without wrappers."""
    tensors: dict[str, Tensor] = {}
    for tensor in contents.tensors:
        name = names.unwrapped(tensor.name)
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or len(tensor.shape) > MAX_AXES:
            raise EigenhouseError(
                f"{contents.origin} is damaged: the tensor {name!r:.80} has an unusable name or over "
                f"{MAX_AXES} axes. Save it again."
            )
        if name in tensors:
            raise EigenhouseError(f"{contents.origin} has two tensors called {name}. Save one model alone.")
        if not names.is_buffer(name, tensor.shape):
            tensors[name] = replace(tensor, name=name)
    return dict(sorted(tensors.items()))


def _order(matrix: Matrix) -> tuple[int, int, str, int]:
    rank = MATRICES.index(matrix.name) if matrix.name in MATRICES else len(MATRICES)
    layer, expert = (-1 if number is None else number for number in (matrix.layer, matrix.expert))
    return layer, rank, matrix.name, expert

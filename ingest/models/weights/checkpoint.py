"""From a checkpoint's tensors to its matrices and its facts."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from eigenhouse.ingest.models.architectures import layouts, names
from eigenhouse.ingest.models.architectures.config import read_config
from eigenhouse.ingest.models.architectures.heads import Heads, check_sizes, find_heads
from eigenhouse.ingest.models.architectures.layouts import ROLES, Form
from eigenhouse.ingest.models.architectures.own_layout import OwnLayout
from eigenhouse.ingest.models.architectures.stacks import choose_stack, stacks_in
from eigenhouse.ingest.models.architectures.tower import Tower, find_tower, implies_output_matrix, whole_tower
from eigenhouse.ingest.models.weights import identity, lora, remarks
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.megatron import unstacked
from eigenhouse.ingest.models.weights.latent import multiplied_out
from eigenhouse.ingest.models.weights.matrix import Matrix, flattened, matrices_of
from eigenhouse.ingest.models.weights.parametrized import resolved
from eigenhouse.ingest.models.weights.quantization import dequantized
from eigenhouse.ingest.models.weights.tensor import FLOAT_BYTES, Tensor
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Finding
from eigenhouse.warehouse.tables.weights import MATRICES

MAX_NAME_LENGTH = 1000
MAX_AXES = 8
_FLAT_PARAMETER = re.compile(r"(^|[._])flat_param(_\d+)?$")


class Weights:
    """One checkpoint's weights. Analyzers may use `facts` and `matrices()`."""

    def __init__(
        self,
        contents: Contents,
        n_heads: int | None,
        stack: str | None = None,
        layout: OwnLayout | None = None,
    ) -> None:
        self._contents, self._stack = contents, stack
        tensors, self._worked_out = resolved(unstacked(_named(contents)))
        skipped = _skipped_for_their_names(tensors)
        tensors = {name: t for name, t in sorted(tensors.items()) if not names.is_buffer(name, t.shape)}
        tensors = dequantized(tensors, contents.config, contents.origin)
        self._side, own = choose_stack(tensors, contents.config, stack)
        in_stack = choose_stack([*tensors, *skipped], contents.config, stack)[1] if skipped else []
        self._skipped = {name: skipped[name] for name in in_stack if name in skipped}
        # The user's layout may give roles to skipped tensors. They still stay out of the hash, so that the
        # hash is the same with any layout.
        self._claimed = {name: t for name, t in self._skipped.items() if layout and layout.names(name)}
        self._config = config = read_config(contents.config, self._side)
        self._is_adapter = lora.is_adapter(tensors, contents.adapter_config)
        self._stored = tensors = {name: tensors[name] for name in own}
        if self._is_adapter:
            tensors = lora.updates(tensors, contents.adapter_config, contents.adapter_scales)
        elif config.family and config.family.layout is layouts.DEEPSEEK and config.n_heads:
            tensors = multiplied_out(tensors, config.n_heads)
        self._tensors = tensors
        self._shapes = {name: t.shape for name, t in tensors.items() if names.is_matrix(name, t.shape)}
        self._refuse_slices()
        self._recognized = self._find_tower(self._shapes, partial=self._is_adapter)
        self._shapes |= {name: tensor.shape for name, tensor in self._claimed.items()}
        self._tower, self._heads = self._place(n_heads, layout)
        self._untied = self._split(self._tower)
        if not self._untied:
            raise self._no_matrix()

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
        parameters = self._parameters()
        layout = None if self._tower.layout is None or self._is_adapter else self._tower.layout.name
        sizes = {}
        for name in ("n_heads", "n_kv_heads", "d_head", "d_model"):
            found = {getattr(heads, name) for heads in self._heads.values() or [self._config]}
            sizes[name] = found.pop() if len(found) == 1 else None  # no one number is right for every layer
        if self._is_adapter:
            sizes["n_kv_heads"] = self._config.n_kv_heads
        return CheckpointFacts(
            architecture=self._config.architecture or layout,
            n_layers=self._depth,
            n_parameters=sum(tensor.size for tensor in parameters if tensor.factors is None),
            weights_hash=identity.weights_hash(parameters),
            stored_dtype=identity.stored_dtype(t for t in parameters if t.factors is None),
            **sizes,
        )

    def _find_tower(self, shapes: Mapping[str, names.Shape], *, partial: bool) -> Tower:
        family = self._config.family
        vision = self._stack == "vision" or (family is not None and family.vision)
        return find_tower(shapes, self._config, partial=partial, vision=vision, known=self._contents.layout)

    def _refuse_slices(self) -> None:
        """Refuse what FSDP and ZeRO leave of a matrix on one rank: a flat part of it, or nothing."""
        flat = [name for name, t in self._tensors.items() if t.ndim == 1 and name.endswith("weight")]
        slices = list(filter(_FLAT_PARAMETER.search, self._tensors))
        if flat:
            places = self._find_tower(self._shapes | dict.fromkeys(flat, (2, 6)), partial=False).places
            slices = [name for name in flat if places[name].form] + slices
        if slices:
            raise EigenhouseError(
                f"{slices[0]} in {self._contents.origin} is {list(self._tensors[slices[0]].shape)}: "
                "it is one rank's flat slice of a sharded model, not a matrix. Save the full state dict, or "
                "give the torch.distributed.checkpoint folder. For DeepSpeed, run its zero_to_fp32.py."
            )

    def _place(self, n_heads: int | None, own: OwnLayout | None) -> tuple[Tower, dict[int | None, Heads]]:
        tower, shapes, config = self._recognized, self._shapes, self._config
        if tower.layout is None and {"encoder", "decoder"} <= set(self._other_stacks):
            tower = replace(tower, doubt="the model has an encoder and a decoder")
        if own is not None:
            if None not in (n_heads, own.n_heads) and n_heads != own.n_heads:
                raise EigenhouseError(
                    f"--n-heads is {n_heads}, but {own.origin} says {own.n_heads}. Leave it out."
                )
            tower, n_heads = own.applied(tower, shapes), n_heads or own.n_heads
        try:
            heads = find_heads(tower, shapes, config, n_heads)
        except EigenhouseError as error:
            # Unrelated models use some of these layouts' names too. So if the names were the only evidence
            # for the layout, it is given up and the matrices are measured whole.
            is_guess = tower.layout in (*layouts.LATER_LAYOUTS, layouts.GATED_MEGATRON)
            if not is_guess or config.family or n_heads:
                raise
            return whole_tower(shapes, f"its heads could not be told apart ({str(error).rstrip('.')})"), {}
        check_sizes(tower, shapes, config, partial=self._is_adapter)
        if config.keys_are_values and tower.layout is layouts.GEMMA4 and not self._is_adapter:
            tower = self._with_keys_as_values(tower)
        return tower, heads

    def _with_keys_as_values(self, tower: Tower) -> Tower:
        places = dict(tower.places)
        for keys, place in tower.places.items():
            if place.roles == ("W_K",) and (values := keys.replace("k_proj", "v_proj")) not in self._tensors:
                self._tensors = self._tensors | {values: self._tensors[keys]}
                places[values] = place._replace(form=Form(("W_V",)))
        return replace(tower, places=places)

    def _tensor(self, name: str) -> Tensor:
        return self._claimed.get(name) or self._tensors[name]

    def _split(self, tower: Tower) -> list[Matrix]:
        found: list[Matrix] = []
        for name, place in tower.places.items():
            found += matrices_of(self._tensor(name), place, self._heads.get(place.layer))
        found.sort(key=_order)
        for first, second in itertools.pairwise(found):
            if _order(first) == _order(second):
                raise EigenhouseError(
                    f"{first.tensor_name} and {second.tensor_name} both hold {first.name}. "
                    "Save only the one that the model uses."
                )
        return found

    def _no_matrix(self) -> EigenhouseError:
        reasons = dict(self._findings([]))
        remedy = "Give the file or folder with the model's weights."
        return EigenhouseError(
            f"{self._contents.origin} has no matrix among its {len(self._contents.tensors)} tensors. "
            f"{reasons.get('unknown_axes') or reasons.get('skipped_matrix') or remedy}"
        )

    @property
    def _depth(self) -> int | None:
        if self._is_adapter or self._tower.layout is None:
            return self._config.n_layers
        return 1 + max(matrix.layer or 0 for matrix in self._untied)

    @property
    def _other_stacks(self) -> list[str]:
        """The values of `--stack` that would measure something that is now stored whole."""
        present = [] if self._stack else stacks_in(self._stored, self._contents.config)
        family = self._config.family
        if {"encoder", "decoder"} <= set(present):
            return present
        return ["vision"] if "vision" in present and not (family and family.vision) else []

    @functools.cached_property
    def _matrices(self) -> list[Matrix]:
        return self._with_ties(self._untied)

    def _with_ties(self, matrices: list[Matrix]) -> list[Matrix]:
        outer = {matrix.name: matrix for matrix in matrices if matrix.layer is None}
        embedding, output = outer.get("W_E"), outer.get("W_U")
        if embedding is None or self._is_adapter:
            return matrices
        if output is None:
            family = self._config.family
            predicts = not (family and family.two_stacks and self._side == "encoder")
            tied = predicts and implies_output_matrix(self._stored, self._tower, self._config)
        else:
            # A `.bin` may hold the one matrix twice.
            first, second = embedding._tensor, output._tensor
            shared = first.address is not None and first.address == second.address
            tied = shared or (self._config.tied is not False and first.hash == second.hash)
        if not tied:
            return matrices
        return [*(m for m in matrices if m is not output), replace(embedding, name="W_U", tied=True)]

    def _parameters(self) -> dict[Tensor, str]:
        """Return the tensors that the hash covers, each with its key.

        Only `ORIGINAL_LAYOUTS` are used here, so that neither `--layout` nor support for a new layout changes
        the hash of a checkpoint.
        """
        by_role = self._recognized.layout in layouts.ORIGINAL_LAYOUTS
        tensors = self._tensors if by_role or self._is_adapter else self._stored
        shapes = {name: t.shape for name, t in tensors.items() if names.is_matrix(name, t.shape)}
        tower = self._recognized if by_role else whole_tower(shapes)
        if tower is self._tower:
            matrices = self._matrices
        else:
            placed = (matrices_of(tensors[name], at, None) for name, at in tower.places.items() if at.form)
            matrices = self._with_ties(sorted(itertools.chain(*placed), key=_order))
        with_roles = [matrix for matrix in matrices if matrix.name in MATRICES]
        if self._is_adapter:
            # The factors alone would not show a scale that was changed in memory.
            is_rescaled = lora.is_rescaled(self._contents.adapter_scales, self._contents.adapter_config)
            updates = [m for m in (self._matrices if is_rescaled else with_roles) if m.is_update]
            return identity.distinct_parameters(updates, self._stored.values())
        others = [
            tensor if name not in shapes or tensor.ndim == 2 else flattened(tensor)
            for name, tensor in tensors.items()
            if name not in shapes or not tower.places[name].form
        ]
        return identity.distinct_parameters(with_roles, others)

    def _findings(self, matrices: list[Matrix]) -> list[Finding]:
        """Return what a reader should know about how `matrices` were identified."""
        tower = self._tower
        whole = list(dict.fromkeys(matrix.name for matrix in matrices if matrix.name not in ROLES))
        unclear = {
            name: self._shapes[name]
            for name, place in tower.places.items()
            if place.form is None and not any(matrices_of(self._tensor(name), place, None))
        }
        skipped = [t for name, t in self._skipped.items() if name not in self._claimed]
        guessed = self._heads and self._config.n_heads is None
        return [
            *remarks.other_sets(self._contents),
            *remarks.unknown_names(whole, unclear, tower, self._shapes, self._other_stacks),
            *remarks.skipped_matrices(skipped),
            *remarks.padded_vocabulary(self._untied, self._config),
            *(remarks.assumed_layout(tower) if guessed else []),
            *remarks.stored_forms(self._stored.values(), self._worked_out, adapter=self._is_adapter),
        ]


def _named(contents: Contents) -> dict[str, Tensor]:
    """Return the tensors by their names without wrappers."""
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
        tensors[name] = replace(tensor, name=name)
    return tensors


def _skipped_for_their_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the float matrices that are named as buffers or biases, though they may have been learned."""
    return {
        name: tensor
        for name, tensor in sorted(tensors.items())
        if FLOAT_BYTES.get(tensor.dtype, 0) > 1
        and names.is_skipped(name, tensor.shape)
        and not names.is_bias_of_a_weight(name, tensors)
    }


def _order(matrix: Matrix) -> tuple[int, int, str, int]:
    rank = ROLES.index(matrix.name) if matrix.name in ROLES else len(ROLES)
    layer, expert = (-1 if number is None else number for number in (matrix.layer, matrix.expert))
    return layer, rank, matrix.name, expert

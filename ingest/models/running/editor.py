"""Running a batch through a model, with any edits to its heads, and numbering the layers that attend."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from eigenhouse.ingest.basics.edits import Edit, Heads
from eigenhouse.ingest.models.architectures.running import attention_layers
from eigenhouse.ingest.models.running import references
from eigenhouse.ingest.models.running.batches import BATCH_TOKENS, of_one_length
from eigenhouse.ingest.models.running.configs import WEIGHTS_ALONE
from eigenhouse.ingest.models.running.drivers import Driver
from eigenhouse.ingest.models.running.edits import EDITS, REBUILDING
from eigenhouse.ingest.models.running.rebuilding import is_rebuilt_exactly
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.token_ids import Ids
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.basics.errors import EigenhouseError

# A function that is called with each layer's edited attention. If it returns a tensor, that replaces `z`.
See = Callable[[int, Attention], Tensor | None]


class Prepared(NamedTuple):
    """An edit, with what it needs for one batch."""

    name: str  # a key of `EDITS`
    sets: Sequence[Heads]  # the heads to edit in each copy of the batch, or one set for all copies
    references: Mapping[int, Any]  # by layer


class Shape(NamedTuple):
    """The heads of one layer."""

    n_heads: int
    n_kv_heads: int
    cached: int  # the numbers in one key and one value


class Editor:
    """A model, its probe, and the `edits` that make it the model to be measured. Use it under `borrowed`."""

    def __init__(
        self, driver: Driver, tokens: Tokens, forward_tokens: int | None, edits: Sequence[Edit] = ()
    ) -> None:
        self.driver, self.tokens, self._edits = driver, tokens, edits
        usual = BATCH_TOKENS["cpu" if driver.device.type == "cpu" else "gpu"]
        self.batch_tokens = min(usual, forward_tokens or usual)
        self._unedited = Editor(driver, tokens, forward_tokens) if edits else None
        self._attending, self._rebuilt = attention_layers(driver.config), set[int]()
        self.called: list[int] = []  # the layers that attended in the last run
        for edit in edits:
            self.check_heads(edit.heads)

    def batches(self, rows: Ids | None = None) -> Iterator[Ids]:
        """Yield the probe's sequences, or those of `rows`, as the rows of one forward pass at a time."""
        return of_one_length(self.tokens, self.batch_tokens, rows)

    def own_edits(self, rows: Ids) -> list[Prepared]:
        """Return the edits that belong to the model. Their references are from the model without them."""
        unedited = self._unedited or self
        return [unedited.prepare(edit.kind, edit.heads, rows) for edit in self._edits]

    def prepare(self, kind: str, heads: Heads, rows: Ids) -> Prepared:
        """Return a further edit. This may run the model, so call it between runs."""
        name, _, argument = kind.partition("=")
        needed: Mapping[int, Any] = defaultdict(lambda: int(argument) if name == "window" else None)
        if name == "mean":
            needed = self._mean_outputs
        elif name == "no-axis":
            needed = self._key_axes[argument]
        elif name == "patch":
            needed = self._corrupted_outputs(rows, heads)
        return Prepared(name, [heads], needed)

    def run(self, ids: Ids, edits: Sequence[Prepared], see: See | None = None, first_layer: int = 0) -> Any:
        """Run the model's body on `ids`. A caller that skips the layers before `first_layer` says so."""
        to_come = [layer for layer in self._attending if layer >= first_layer]
        self.called = []

        def receive(seen: Attention) -> Tensor | None:
            if see is None and not edits:
                return None
            self.called.append(layer := self._layer_of(seen, ids.shape, to_come))
            shown = self.apply(edits, layer, seen)
            z = see(layer, shown) if see else None
            return shown.z if z is None and shown is not seen else z

        # The tap is used even when nobody watches attention, because it is what keeps the memory for a long
        # context proportional to its length.
        with self.driver.tapped(receive):
            output = self.driver.run(torch.from_numpy(ids).contiguous().to(self.driver.device))
        if edits and self.called != to_come:
            raise self.unsupported()
        return output

    def ids(self, rows: Ids) -> Ids:
        return self.tokens.ids[rows, : self.tokens.lengths[rows[0]]]

    def apply(self, edits: Sequence[Prepared], layer: int, seen: Attention) -> Attention:
        """Return a layer's attention as it is with `edits`."""
        edited, heads = seen, range(seen.q.shape[1])
        for edit in sorted(edits, key=lambda edit: list(EDITS).index(edit.name)):
            chosen = np.array([[one is None or (layer, head) in one for head in heads] for one in edit.sets])
            if chosen.any():
                self._check(edit, layer, seen)
                chosen = chosen.repeat(len(seen.q) // len(chosen) if len(chosen) > 1 else 1, 0)
                where = torch.from_numpy(chosen).to(seen.q.device)[..., None, None]
                edited = EDITS[edit.name](edited, where, edit.references[layer])
        return seen if edited is seen else replace(edited, unedited=seen)

    @functools.cached_property
    def shapes(self) -> dict[int, Shape]:
        """The heads of each layer that attends, as a run on two tokens shows them."""
        found = {}

        def note(layer: int, seen: Attention) -> None:
            found[layer] = Shape(seen.q.shape[1], seen.k.shape[1], seen.k.shape[-1] + seen.v.shape[-1])

        self.run(np.resize(self.ids(np.zeros(1, np.int64)), (1, 2)), (), note)
        if not found or self.called != self._attending:
            raise self.unsupported()
        return found

    def check_heads(self, heads: Heads) -> None:
        """Refuse a head that the model turns out to lack, where its config did not show that."""
        require_heads(heads, {layer: shape.n_heads for layer, shape in self.shapes.items()})

    def unsupported(self) -> EigenhouseError:
        seen = f"only for layers {self.called} of {len(self._attending)}" if self.called else "not at all"
        return EigenhouseError(
            f"This {self.driver.config.model_type} model does not send each layer's queries and keys through "
            f"transformers' attention interface (it was called {seen}), so they cannot be seen. "
            f"A newer transformers may. You can also {WEIGHTS_ALONE}, or save the vectors "
            "yourself for `ingest captures`."
        )

    def _layer_of(self, seen: Attention, shape: tuple[int, ...], to_come: list[int]) -> int:
        config, layer = self.driver.config, getattr(seen.module, "layer_idx", None)
        if layer is None:
            # The module does not know its number, so it is taken to be the next layer that should attend.
            remaining = to_come[len(self.called) :]
            layer = remaining[0] if remaining else config.num_hidden_layers
        fits = seen.q.ndim == 4 and seen.q.shape[::2] == seen.k.shape[::2] == shape
        if layer in self.called or not fits or seen.q.shape[1] % seen.k.shape[1]:
            raise EigenhouseError(
                f"Layer {layer} of this {config.model_type} model does not attend once, with a query "
                f"and a key for each token, so its heads cannot be measured. You can {WEIGHTS_ALONE}."
            )
        return int(layer)

    def _check(self, edit: Prepared, layer: int, seen: Attention) -> None:
        place = f"layer {layer} of this {self.driver.config.model_type} model"
        if seen.z.shape[:-1] != seen.q.shape[:-1]:
            raise EigenhouseError(f"The outputs of the heads of {place} cannot be reached, nor edited.")
        if edit.name in REBUILDING and layer not in self._rebuilt:
            # A bridge shows its scores only after any cap, which other keys would change.
            is_hidden = edit.name == "no-axis" and getattr(self.driver.model, "is_bridge", False)
            if is_hidden or not is_rebuilt_exactly(seen):
                raise EigenhouseError(
                    f"The attention of {place} cannot be rebuilt exactly from its queries, keys, mask, cap, "
                    f"bias and sinks, so it cannot be edited with {edit.name}. Use mean, zero or patch."
                )
            self._rebuilt.add(layer)

    def _whole_pass(self, see: See) -> None:
        for rows in self.batches():
            self.run(self.ids(rows), self.own_edits(rows), see)

    @functools.cached_property
    def _mean_outputs(self) -> dict[int, Tensor]:
        return references.mean_outputs(self._whole_pass)

    @functools.cached_property
    def _key_axes(self) -> dict[str, dict[int, tuple[Tensor, Tensor]]]:
        return references.key_axes(self._whole_pass, self.tokens.skip_first)

    def _corrupted_outputs(self, rows: Ids, heads: Heads) -> dict[int, Tensor]:
        scoring, found = self.tokens.scoring, {}
        assert scoring is not None and scoring.corrupted is not None  # `require_edit` saw to that

        def keep(layer: int, seen: Attention) -> None:
            if heads is None or any(layer == edited_layer for edited_layer, _ in heads):
                found[layer] = seen.z

        self.run(scoring.corrupted[rows, : self.tokens.lengths[rows[0]]], self.own_edits(rows), keep)
        return found


def require_edit(edit: Edit, config: Any, tokens: Tokens) -> None:
    """Refuse an edit that cannot apply, from the config and the probe alone."""
    if edit.kind == "patch" and (tokens.scoring is None or tokens.scoring.corrupted is None):
        raise EigenhouseError(
            "`patch` takes each head's output from a corrupted prompt, and this probe has none. "
            "Give a --task with the column corrupted_prompt."
        )
    # Some families have more heads in some layers. Only running them shows how many.
    counts = [name for name in vars(config) if "num_attention_heads" in name]
    varies = len(counts) > 1 or getattr(config, "is_heterogeneous", False)
    n_heads = None if varies else getattr(config, "num_attention_heads", None)
    require_heads(edit.heads, dict.fromkeys(attention_layers(config), n_heads))


def require_heads(heads: Heads, n_heads: Mapping[int, int | None]) -> None:
    """Refuse heads beyond those of each layer that attends. A count of None is unknown."""
    for layer, head in sorted(heads or ()):
        if layer not in n_heads:
            is_run = list(n_heads) == list(range(len(n_heads)))
            layers = f"0 to {len(n_heads) - 1}" if is_run else ", ".join(map(str, n_heads))
            raise EigenhouseError(f"There is no head {layer}.{head}: the layers that attend are {layers}.")
        if (count := n_heads[layer]) is not None and head >= count:
            raise EigenhouseError(f"There is no head {layer}.{head}: that layer has heads 0 to {count - 1}.")

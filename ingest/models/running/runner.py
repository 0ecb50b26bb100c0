"""Sending a probe through a model once, and telling its watchers what passes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch

from eigenhouse.ingest.foreign import explained, quiet
from eigenhouse.ingest.models.architectures.running import attention_layers
from eigenhouse.ingest.models.running.batches import Batch, make_batches
from eigenhouse.ingest.models.running.borrowing import borrowed
from eigenhouse.ingest.models.running.configs import WEIGHTS_ALONE
from eigenhouse.ingest.models.running.observer import Watcher
from eigenhouse.ingest.models.running.tap import Attention, Stop, tapped
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.ingest.progress import progress
from eigenhouse.warehouse.errors import EigenhouseError

BATCH_TOKENS = {"cpu": 1024, "gpu": 8192}


def run_probe(model: Any, tokens: Tokens, layers: Sequence[int] | None, watchers: Sequence[Watcher]) -> None:
    """Run the model up to the last of `layers`, and leave it as it was. All of them are seen, or none."""
    config, device = model.config.get_text_config(), device_of(model)
    run = _Run(config, layers, watchers)
    with (
        quiet(),
        explained(f"Cannot run this {config.model_type} model", f"Check the probe, or {WEIGHTS_ALONE}."),
        borrowed(model),
        ExitStack() as watching,
        progress("Running the probe", int(tokens.lengths.sum())) as advance,
    ):
        for context in (*(watcher.watching() for watcher in watchers), tapped(model, run.receive)):
            watching.enter_context(context)
        for batch in make_batches(tokens, BATCH_TOKENS["cpu" if device.type == "cpu" else "gpu"]):
            run.forward(model.base_model, batch, device)
            advance(batch.ids.size)


def device_of(model: Any) -> torch.device:
    """Return where a model takes its input."""
    return torch.device(model.get_input_embeddings().weight.device)


class _Run:
    """Sorts the attention calls of each forward pass into layers, and checks that none is missing."""

    def __init__(self, config: Any, layers: Sequence[int] | None, watchers: Sequence[Watcher]) -> None:
        self._config, self._watchers = config, watchers
        self._attending = attention_layers(config)
        self._wanted = _choose_layers(self._attending, config, layers)

    def forward(self, body: Any, batch: Batch, device: torch.device) -> None:
        self._batch = batch
        self._called: list[int] = []
        ids = torch.from_numpy(batch.ids).to(device)
        with suppress(Stop):
            body(input_ids=ids, use_cache=False, output_attentions=False, output_hidden_states=False)
        if self._called != self._attending[: len(self._called)] or self._wanted[-1] not in self._called:
            raise self._unsupported()

    def receive(self, seen: Attention) -> None:
        own_index = getattr(seen.module, "layer_idx", None)
        layer = len(self._called) if own_index is None else own_index
        fits = seen.q.ndim == 4 and seen.q.shape[::2] == seen.k.shape[::2] == self._batch.ids.shape
        if layer in self._called or not fits or seen.q.shape[1] % seen.k.shape[1]:
            raise EigenhouseError(
                f"Layer {layer} of this {self._config.model_type} model does not attend once, with a query "
                f"and a key for each token, so its heads cannot be measured. You can {WEIGHTS_ALONE}."
            )
        self._called.append(layer)
        for watcher in self._watchers if layer in self._wanted else ():
            watcher.attention(layer, seen, self._batch)
        # Layers that are numbered by their order need one whole pass, to show that there is a call for each.
        if layer == self._wanted[-1] and own_index is not None:
            raise Stop

    def _unsupported(self) -> EigenhouseError:
        seen = f"only for layers {self._called} of {len(self._attending)}" if self._called else "not at all"
        return EigenhouseError(
            f"This {self._config.model_type} model does not send each layer's queries and keys through "
            f"transformers' attention interface (it was called {seen}), so they cannot be seen. "
            f"A newer transformers may. You can also {WEIGHTS_ALONE}, or save the vectors "
            "yourself for `ingest captures`."
        )


def _choose_layers(attending: list[int], config: Any, layers: Sequence[int] | None) -> list[int]:
    if layers and max(layers) >= config.num_hidden_layers:
        raise EigenhouseError(
            f"--layers names layer {max(layers)}, and this model has {config.num_hidden_layers}. "
            f"Choose from 0-{config.num_hidden_layers - 1}."
        )
    wanted = [layer for layer in attending if layers is None or layer in layers]
    if not wanted:
        raise EigenhouseError(
            f"None of the chosen layers of this {config.model_type} model attends; those that do are "
            f"{attending}. Change --layers, or {WEIGHTS_ALONE}."
        )
    return wanted

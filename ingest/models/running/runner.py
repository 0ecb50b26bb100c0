"""Running a model on a probe, and recording every layer that was asked for, or none."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch

from eigenhouse.ingest.analyzers.position_pca.recorder import LayerRecord
from eigenhouse.ingest.analyzers.position_pca.rows import POINTS_PER_KIND
from eigenhouse.ingest.math.jackknife import MAX_GROUPS
from eigenhouse.ingest.math.moments import Moments
from eigenhouse.ingest.models.architectures.running import (
    attention_layers,
    declares_rotation,
    position_table_length,
)
from eigenhouse.ingest.models.running.batches import Batch, Sample, make_batches, sample_tokens
from eigenhouse.ingest.models.running.configs import WEIGHTS_ALONE, explained, quiet
from eigenhouse.ingest.models.running.live import borrowed
from eigenhouse.ingest.models.running.rotary import TableMaker, watching_rotary_modules
from eigenhouse.ingest.models.running.tap import Attention, Stop, tapped
from eigenhouse.ingest.options import Options
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.ingest.progress import progress
from eigenhouse.warehouse.errors import EigenhouseError

MAX_FORECAST = 2**24  # models take positions as float32, which counts no further
BATCH_TOKENS = {"cpu": 1024, "gpu": 8192}


@dataclass(frozen=True, eq=False)
class Capture:
    """What one pass over a probe recorded."""

    layers: dict[int, LayerRecord]
    sample: Sample
    n_layers: int
    device: str


def capture(model: Any, tokens: Tokens, options: Options) -> Capture:
    """Run the model without its output head, and leave it as it was."""
    config, device = model.config.get_text_config(), model.get_input_embeddings().weight.device
    sample = sample_tokens(tokens, POINTS_PER_KIND if options.projections else 0)
    _check_forecasts(config, options)
    run = _Run(config, options, min(len(tokens.ids), MAX_GROUPS), len(sample.positions))
    with (
        quiet(),
        explained(f"Cannot run this {config.model_type} model", f"Check the probe, or {WEIGHTS_ALONE}."),
        borrowed(model),
        watching_rotary_modules(model) if options.forecast else nullcontext(run.makers) as run.makers,
        tapped(model, run.receive),
        progress("Running the probe", int(tokens.lengths.sum())) as advance,
    ):
        for batch in make_batches(tokens, sample, BATCH_TOKENS["cpu" if device.type == "cpu" else "gpu"]):
            run.forward(model.base_model, batch, device)
            advance(batch.ids.size)
    return Capture(run.layers, sample, config.num_hidden_layers, str(device))


class _Run:
    """Sorts the attention calls of each forward pass into layers, and checks that none is missing."""

    def __init__(self, config: Any, options: Options, n_groups: int, n_points: int) -> None:
        self.layers: dict[int, LayerRecord] = {}
        self.makers: list[TableMaker] = []
        self._config, self._options, self._sizes = config, options, (n_groups, n_points)
        self._attending = attention_layers(config)
        self._wanted = _choose_layers(self._attending, config, options)
        self._forecasts: dict[tuple[int, str], dict[int, Moments]] = {}

    def forward(self, body: Any, batch: Batch, device: torch.device) -> None:
        self._batch = batch
        self._called: list[int] = []
        ids = torch.from_numpy(batch.ids).to(device)
        with suppress(Stop):
            body(input_ids=ids, use_cache=False, output_attentions=False, output_hidden_states=False)
        self.makers.clear()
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
        if layer in self._wanted:
            if layer not in self.layers:
                self.layers[layer] = self._start_layer(seen)
            self.layers[layer].add(seen, self._batch)
        # Layers that are numbered by their order need one whole pass, to show that there is a call for each.
        if layer == self._wanted[-1] and own_index is not None:
            raise Stop

    def _start_layer(self, seen: Attention) -> LayerRecord:
        record = LayerRecord(seen, *self._sizes, self._options, rotary=declares_rotation(self._config))
        for index, maker in enumerate(self.makers):
            if record.rotation is not None and torch.equal(maker.tables[0].cpu(), seen.tables[0].cpu()):
                key = index, repr(record.rotation)
                if key not in self._forecasts:
                    self._forecasts[key] = {
                        n: maker.forecast(record.rotation, n) for n in self._options.forecast
                    }
                record.forecasts = self._forecasts[key]
        return record

    def _unsupported(self) -> EigenhouseError:
        seen = f"only for layers {self._called} of {len(self._attending)}" if self._called else "not at all"
        return EigenhouseError(
            f"This {self._config.model_type} model does not send each layer's queries and keys through "
            f"transformers' attention interface (it was called {seen}), so they cannot be captured. "
            f"You can {WEIGHTS_ALONE}, or save the vectors yourself for `ingest captures`."
        )


def _choose_layers(attending: list[int], config: Any, options: Options) -> list[int]:
    if options.layers and max(options.layers) >= config.num_hidden_layers:
        raise EigenhouseError(
            f"--layers names layer {max(options.layers)}, and this model has {config.num_hidden_layers}. "
            f"Choose from 0-{config.num_hidden_layers - 1}."
        )
    wanted = [layer for layer in attending if options.layers is None or layer in options.layers]
    if not wanted:
        raise EigenhouseError(
            f"None of the chosen layers of this {config.model_type} model attends; those that do are "
            f"{attending}. Change --layers, or {WEIGHTS_ALONE}."
        )
    return wanted


def _check_forecasts(config: Any, options: Options) -> None:
    limit = (declares_rotation(config) and position_table_length(config)) or MAX_FORECAST
    if max(options.forecast, default=0) > limit:
        raise EigenhouseError(
            f"--forecast is {max(options.forecast):,}, and this model's rotation is defined for {limit:,} "
            f"positions. Pass --forecast {limit} or less."
        )

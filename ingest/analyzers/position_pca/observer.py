"""Keeping the moments of every chosen layer as the probe passes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from eigenhouse.ingest.analyzers.interface import Observer, Result
from eigenhouse.ingest.analyzers.position_pca.fitting import make_results
from eigenhouse.ingest.analyzers.position_pca.recorder import LayerRecord, Recording, Sample
from eigenhouse.ingest.analyzers.position_pca.rotary import TableMaker, watching_rotary_modules
from eigenhouse.ingest.analyzers.position_pca.rows import POINTS_PER_KIND
from eigenhouse.ingest.analyzers.settings import PcaSettings
from eigenhouse.ingest.math.moments import Moments
from eigenhouse.ingest.models.architectures.running import declares_rotation, position_table_length
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.models.running.own import OwnModel, driver_of
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_FORECAST = 2**24  # models take positions as float32, which counts no further


class PcaObserver(Observer):
    """Starts a layer's record at its first call, and fits them all at the end."""

    _hooks_need_whole_pass = False  # a rotary module runs before the layers that use it

    def __init__(self, model: Any, tokens: Tokens, options: PcaSettings) -> None:
        self._model, self._tokens, self._options = model, tokens, options
        config = model.config.get_text_config()
        _check_forecasts(config, tokens, options)
        is_own, device = isinstance(model, OwnModel), str(driver_of(model).device)
        self._rotary = declares_rotation(config) or is_own
        sample = Sample.of(tokens, POINTS_PER_KIND if options.projections else 0)
        self._recording = Recording(tokens, options, sample, config.num_hidden_layers, device, is_own)
        self._makers: list[TableMaker] = []
        self._forecasts: dict[tuple[int, str], dict[int, Moments]] = {}

    def watching(self) -> AbstractContextManager[Any]:
        return watching_rotary_modules(self._model, self._makers) if self._options.forecast else nullcontext()

    def attention(self, layer: int, seen: Attention, batch: Batch) -> None:
        records = self._recording.layers
        if layer in records:
            self._makers.clear()  # only the first batch needs them
        else:
            records[layer] = self._start_layer(seen)
        records[layer].add(seen, batch)

    def results(self) -> list[Result]:
        return make_results(self._recording)

    def _start_layer(self, seen: Attention) -> LayerRecord:
        record = LayerRecord(seen, self._recording, rotary=self._rotary)
        for index, maker in enumerate(self._makers):
            if record.rotation is not None and torch.equal(maker.tables[0].cpu(), seen.tables[0].cpu()):
                key = index, repr(record.rotation)
                if key not in self._forecasts:
                    self._forecasts[key] = {
                        n: maker.forecast(record.rotation, self._tokens.skip_first, n)
                        for n in self._options.forecast
                    }
                record.forecasts = self._forecasts[key]
        return record


def _check_forecasts(config: Any, tokens: Tokens, options: PcaSettings) -> None:
    if options.forecast and min(options.forecast) < tokens.skip_first + 2:
        raise EigenhouseError(
            f"--skip-first {tokens.skip_first} leaves too little of a forecast of {min(options.forecast)} "
            f"tokens. Pass --forecast {tokens.skip_first + 2} or more."
        )
    limit = (declares_rotation(config) and position_table_length(config)) or MAX_FORECAST
    if max(options.forecast, default=0) > limit:
        raise EigenhouseError(
            f"--forecast is {max(options.forecast):,}, and this model's rotation is defined for {limit:,} "
            f"positions. Pass --forecast {limit} or less."
        )

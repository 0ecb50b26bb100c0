"""`ingest model`: one checkpoint."""

import os
from collections.abc import Sequence
from typing import Any

from eigenhouse.ingest.analyzers.options import Options, options_by_probe
from eigenhouse.ingest.commands.checkpoint import CheckpointUnit
from eigenhouse.ingest.commands.chosen_heads import with_heads_listed
from eigenhouse.ingest.commands.passes import default_model_name, make_pass
from eigenhouse.ingest.engine import as_command
from eigenhouse.ingest.engine.unit import Guard, Request
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse.writing import Location, Store

_BOTH_NAMES = "both --model and --checkpoint"


def model_request(
    source: Any,
    *,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    revision: str | None = None,
    step: int | None = None,
    phase: str | None = None,
    tokenizer: Any = None,
    force: bool = False,
    **options: Any,
) -> Request:
    """Measure one checkpoint and store the results. Jobs that are up to date are skipped.

    `source` is a Hub id, a model folder, a weights file, a `torch.nn.Module` or a state dict; a model in
    memory needs a `tokenizer` for a text probe. `options` are the fields of `Options`.
    """
    store, passes = Store(warehouse), options_by_probe(options)
    chosen = passes[0]
    is_live = not isinstance(source, str | os.PathLike)
    located = LiveModel(source, tokenizer, chosen) if is_live else locate(source, revision, chosen.weights)
    name = (revision or "main") if checkpoint is None else checkpoint
    unit = model_unit(
        located, with_heads_listed(passes, store, located.name, model), model, name, phase, step
    )
    if model is not None and checkpoint is None:
        unit.guard = Guard("checkpoint", "--checkpoint", _BOTH_NAMES)
    return Request(store, str(unit.model), [unit], force, place_is_given=True, is_named=model is not None)


ingest_model = as_command(model_request, "ingest_model")


def model_unit(
    source: Source,
    passes: Sequence[Options],
    model: str | None,
    checkpoint: str,
    phase: str | None,
    step: int | None,
) -> CheckpointUnit:
    """Return the unit for one checkpoint. If the user gave no name, it replaces no other source's results."""
    return CheckpointUnit.of(
        source,
        passes[0],
        [make_pass(source, options) for options in passes],
        model=default_model_name(source.name, passes[0]) if model is None else model,
        checkpoint=checkpoint,
        guard=Guard("checkpoint", "--model", _BOTH_NAMES) if model is None else None,
        phase=phase,
        step=step,
    )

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
from eigenhouse.ingest.sources.hub import locate_on_hub
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse.writing import Location, Store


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
    _passes: Sequence[Options] = (),  # a project gives these in place of `options`
    **options: Any,
) -> Request:
    """Measure one checkpoint and store the results. Jobs that are up to date are skipped.

    `source` is a Hub id, a model folder, a weights file, a `torch.nn.Module` or a state dict; a model in
    memory needs a `tokenizer` for a text probe. `options` are the fields of `Options`.
    """
    store, passes = Store(warehouse), _passes or options_by_probe(options)
    located = source_of(source, revision, passes[0], tokenizer)
    passes = with_heads_listed(passes, store, located.name, model)
    # Unless the user gave both names, it replaces no other source's results.
    guard = None
    if model is None or checkpoint is None:
        missing = "--model" if model is None else "--checkpoint"
        guard = Guard("checkpoint", missing, "both --model and --checkpoint")
    name = default_model_name(located.name, passes[0]) if model is None else model
    checkpoint = (revision or "main") if checkpoint is None else checkpoint
    chosen = [make_pass(located, one) for one in passes]
    place = {"model": name, "checkpoint": checkpoint, "phase": phase, "step": step}
    unit = CheckpointUnit.of(located, passes[0], chosen, guard=guard, **place)
    return Request(store, name, [unit], force, place_is_given=True, is_named=model is not None)


ingest_model = as_command(model_request, "ingest_model")


class HubId(str):
    """A project's source that is known to be no path, so it must not be tried against the current folder."""


def source_of(given: Any, revision: str | None, options: Options, tokenizer: Any = None) -> Source:
    """Return the source for a path, a Hub id or a model in memory."""
    if isinstance(given, HubId):
        return locate_on_hub(str(given), revision, options.weights)
    if isinstance(given, str | os.PathLike):
        return locate(given, revision, options.weights)
    return LiveModel(given, tokenizer, options)

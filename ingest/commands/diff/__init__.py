"""`ingest diff`: the exact update from a base to one checkpoint."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eigenhouse.ingest.analyzers.options import Options, make_options
from eigenhouse.ingest.basics.settings import recorded
from eigenhouse.ingest.commands.checkpoint import with_layout_digest
from eigenhouse.ingest.commands.diff.sides import Side, as_stored, refuse_other_base
from eigenhouse.ingest.commands.diff.unit import DiffUnit
from eigenhouse.ingest.engine import as_command
from eigenhouse.ingest.engine.unit import Guard, Request
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.sources.hub import locate_on_hub
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.writing import Location, Store

_VERSION = 1
_SHARED = ("layers", "n_heads", "stack", "layout")  # the options that hold for both sides


def diff_request(
    source: Any,
    *,
    base: Any,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    revision: str | None = None,
    base_model: str | None = None,
    base_checkpoint: str | None = None,
    base_revision: str | None = None,
    layers: str | Sequence[int] | None = None,
    n_heads: int | None = None,
    stack: str | None = None,
    layout: Any = None,
    weights: str | None = None,
    base_weights: str | None = None,
    force: bool = False,
) -> Request:
    """Store the exact update from `base` to `source` in `weight_changes`, unless it is up to date.

    Each is a Hub id, a model folder, a weights file, a `torch.nn.Module` or a state dict. One that the
    warehouse already holds keeps the names that it has there, unless you give others.
    """
    store, shared = Store(warehouse), {"layers": layers, "n_heads": n_heads, "stack": stack, "layout": layout}

    def side(given: Any, choice: str | None, revision: str | None, *names: str | None) -> Side:
        options = make_options(**shared, weights=choice)
        is_live = not isinstance(given, str | os.PathLike)
        located = LiveModel(given, None, options) if is_live else locate(given, revision, choice)
        return as_stored(store, Side(located, options, revision, names[0], names[1]))

    tuned = side(source, weights, revision, model, checkpoint)
    return _request(store, tuned, side(base, base_weights, base_revision, base_model, base_checkpoint), force)


ingest_diff = as_command(diff_request, "ingest_diff")


def entry_request(store: Store, keys: Mapping[str, Any], force: bool) -> Request:
    """Return the request for a project's entry. Its names follow from the file alone, whatever is stored."""

    def side(source: Path | str, prefix: str) -> Side:
        revision, model, checkpoint = (keys.get(prefix + key) for key in ("revision", "model", "checkpoint"))
        choice = keys.get(prefix + "weights")
        options = make_options(weights=choice, **{key: keys.get(key) for key in _SHARED})
        find = locate if isinstance(source, Path) else locate_on_hub
        return Side(find(str(source), revision, choice), options, revision, model, checkpoint)

    return _request(store, side(keys["source"], ""), side(keys["base"], "base_"), force)


def _request(store: Store, tuned: Side, base: Side, force: bool) -> Request:
    """Return the request for two located checkpoints. The job is named after its base."""
    (model, checkpoint), (base_model, base_checkpoint) = tuned.place, base.place
    check_name(base_model, "base model")
    check_name(base_checkpoint, "base checkpoint")
    key = JobKey(model, checkpoint, f"diff:{base_model}@{base_checkpoint}")
    earlier, stamp = store.manifest(key), base.source.stamp()
    is_untouched = earlier is not None and not force and earlier.memo.get("base_stamp") == stamp
    digest = earlier.memo["base_digest"] if earlier and is_untouched else base.source.digest()
    if tuned.place == base.place and tuned.source.digest() != digest:
        raise EigenhouseError(
            f"Both checkpoints would be called {model} at {checkpoint}. Tell them apart with --model and "
            "--base-model, or with --checkpoint and --base-checkpoint."
        )
    if not base.is_named:
        refuse_other_base(store, base, digest, earlier)
    unit = DiffUnit(
        model=model,
        checkpoint=checkpoint,
        origin=tuned.source.origin,
        revision=tuned.source.revision,
        wanted={key: _settings(tuned.options, base)},
        guard=None if tuned.is_named else Guard("checkpoint", "--model", "both --model and --checkpoint"),
        tuned=tuned,
        base=base,
        memo={"base_stamp": stamp, "base_digest": digest, "built_in": True},
    )
    return Request(store, model, [unit], force)


def _settings(tuned: Options, base: Side) -> dict[str, Any]:
    settings = with_layout_digest({"version": _VERSION, **recorded(tuned, (*_SHARED, "weights"))}, tuned)
    if base.options.weights is not None:
        settings["base_weights"] = base.options.weights
    return settings | {"base": {"source": base.source.origin, "revision": base.source.revision}}

"""`ingest diff`: the exact update from a base to one checkpoint."""

from collections.abc import Sequence
from typing import Any

from eigenhouse.ingest.analyzers.options import Options, make_options
from eigenhouse.ingest.basics.settings import recorded
from eigenhouse.ingest.commands.checkpoint import with_layout_digest
from eigenhouse.ingest.commands.diff.sides import Side, as_stored, refuse_other_base
from eigenhouse.ingest.commands.diff.unit import DiffUnit
from eigenhouse.ingest.commands.model import source_of
from eigenhouse.ingest.engine import as_command
from eigenhouse.ingest.engine.unit import Guard, Request
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.writing import Location, Store

_VERSION = 1
_RECORDED = ("layers", "n_heads", "stack", "layout", "weights")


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
    _takes_stored_names: bool = True,  # not in a project, whose names follow from its file alone
) -> Request:
    """Store the exact update from `base` to `source` in `weight_changes`, unless it is up to date.

    Each is a Hub id, a model folder, a weights file, a `torch.nn.Module` or a state dict. One that the
    warehouse already holds keeps the names that it has there, unless you give others.
    """
    store = Store(warehouse)

    def side(given: Any, choice: str | None, revision: str | None, *names: str | None) -> Side:
        options = make_options(layers=layers, n_heads=n_heads, stack=stack, layout=layout, weights=choice)
        found = Side(source_of(given, revision, options), options, revision, *names)
        return as_stored(store, found) if _takes_stored_names else found

    tuned = side(source, weights, revision, model, checkpoint)
    return _request(store, tuned, side(base, base_weights, base_revision, base_model, base_checkpoint), force)


ingest_diff = as_command(diff_request, "ingest_diff")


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
    settings = with_layout_digest({"version": _VERSION, **recorded(tuned, _RECORDED)}, tuned)
    if base.options.weights is not None:
        settings["base_weights"] = base.options.weights
    return settings | {"base": {"source": base.source.origin, "revision": base.source.revision}}

"""`ingest model`: one checkpoint."""

from typing import Any

from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.engine.pipeline import Target, compute, plan, store_jobs, stored_origin
from eigenhouse.ingest.engine.replacing import refuse_other_source
from eigenhouse.ingest.options import Options, make_options
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse.store import Location, Store


def default_model_name(source_name: str, options: Options) -> str:
    """Return the name for a model that was given none. An untrained twin is a model of its own."""
    return source_name if options.random_init is None else f"{source_name}-random-{options.random_init}"


def ingest_model(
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
) -> Outcome:
    """Measure one checkpoint and store the results. Jobs that are up to date are skipped.

    `source` is a Hub id, a model folder, a weights file, a `torch.nn.Module` or a state dict; a model in
    memory needs a `tokenizer` for a text probe. `options` are the fields of `Options`.
    """
    store = Store(warehouse)
    chosen = make_options(**options)
    located: Source = locate(source, revision, tokenizer=tokenizer, n_heads=chosen.n_heads)
    target = Target(
        located,
        default_model_name(located.name, chosen) if model is None else model,
        (revision or "main") if checkpoint is None else checkpoint,
        phase,
        step,
    )
    task = plan(store, target, chosen, force=force)
    subject = Subject(located, chosen)
    if task.steps and (model is None or checkpoint is None):
        refuse_other_source(
            store,
            target.model,
            target.checkpoint,
            stored_origin(located, chosen),
            flag="--model" if model is None else "--checkpoint",
            weights_hash=lambda: subject.weights.facts.weights_hash,
        )
    return Outcome(store_jobs(store, target, compute(task, subject)), list(task.skipped))

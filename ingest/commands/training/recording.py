"""`record`: one step of a model that is being trained."""

import operator
from contextlib import suppress
from typing import Any

from eigenhouse.ingest.commands.model import ingest_model
from eigenhouse.ingest.options import require_count
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.progress import log
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.labels import check_place
from eigenhouse.warehouse.names import check_name
from eigenhouse.warehouse.store import Location, Store


def record(
    module: Any,
    /,
    *,
    model: str,
    step: int,
    phase: str | None = None,
    tokenizer: Any = None,
    warehouse: Location = None,
    force: bool = False,
    **options: Any,
) -> Outcome:
    """Measure a live model, and store it as the checkpoint `step-N` or `PHASE-step-N` of `model`.

    `module` is a `torch.nn.Module` or a state dict. Its mode, gradients, attention setting and the random
    state are left as they were. `options` are the fields of `Options`.
    """
    if not isinstance(step, bool):
        with suppress(TypeError):
            step = operator.index(step)  # a NumPy or torch integer
    require_count(step, "step", 0)
    check_place(phase, step)
    check_name(model, "model")
    for name in ("dtype", "random_init", "revision", "checkpoint"):
        if name in options:
            raise EigenhouseError(
                f"`record` measures the model as it is and names the checkpoint itself. Leave out {name}, "
                "or call `ingest_model`."
            )
    store, checkpoint = Store(warehouse), f"step-{step}" if phase is None else f"{phase}-step-{step}"
    before = _weights_hashes(store, model, checkpoint)
    outcome = ingest_model(
        module,
        warehouse=store.path,
        model=model,
        checkpoint=checkpoint,
        step=step,
        phase=phase,
        tokenizer=tokenizer,
        force=force,
        dtype="auto",
        **options,
    )
    if before and _weights_hashes(store, model, checkpoint) != before:
        log.warning(
            "%s at %s was stored with other weights, and is now replaced. Unless this run resumes that one, "
            "the curve mixes two runs: give each its own `model`.",
            model,
            checkpoint,
        )
    return outcome


def _weights_hashes(store: Store, model: str, checkpoint: str) -> set[str | None]:
    return {job.checkpoint_facts.get("weights_hash") for job in store.jobs_of(model, checkpoint)}

"""`record`: one step of a model that is being trained."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from eigenhouse.ingest import engine
from eigenhouse.ingest.basics.outcome import Outcome
from eigenhouse.ingest.basics.settings import require_count
from eigenhouse.ingest.commands.model import model_request
from eigenhouse.ingest.commands.training.logged import Metrics, Place, metric_rows, setting_rows, store_rows
from eigenhouse.ingest.engine.unit import Request
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.tables.training import GRADIENT_NORMS, RECORDED_METRICS, RECORDED_SETTINGS
from eigenhouse.warehouse.writing import Location, check_place


def step_request(module: Any, model: str, step: int, phase: str | None, options: dict[str, Any]) -> Request:
    """Return the request that measures a live model. `options` are further arguments of `ingest_model`."""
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
    checkpoint = f"step-{step}" if phase is None else f"{phase}-step-{step}"
    request = model_request(
        module, model=model, checkpoint=checkpoint, step=step, phase=phase, dtype="auto", **options
    )
    request.is_recorded = True
    return request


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
    metrics: Metrics | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Outcome:
    """Measure a live model, and store it as the checkpoint `step-N` or `PHASE-step-N` of `model`.

    `module` is a `torch.nn.Module` or a state dict. Its mode, gradients, attention setting and the random
    state are left as they were. If it has gradients, their norms are stored too. `metrics` is a dict of this
    step's numbers, such as its loss, or a list of dicts that each have a `step`. `settings` is a dict of the
    run's hyperparameters. `options` are the fields of `Options`.
    """
    from eigenhouse.ingest.commands.training.gradients import gradient_norms, gradients_of

    options |= {"tokenizer": tokenizer, "warehouse": warehouse, "force": force}
    request = step_request(module, model, step, phase, options)
    rows = {
        RECORDED_METRICS: metric_rows({} if metrics is None else metrics, operator.index(step)),
        RECORDED_SETTINGS: setting_rows({} if settings is None else settings),
    }
    outcome = engine.run(request)
    rows[GRADIENT_NORMS] = gradient_norms(module, gradients_of(module), options)
    outcome.extend(store_rows(request.store, Place.of(request), rows))
    return outcome

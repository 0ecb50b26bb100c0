"""The table of what went wrong in training."""

from collections.abc import Sequence

import pyarrow as pa

from eigenhouse.reports.layout.parts import Table
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import FINITE, one_of, select
from eigenhouse.reports.reading.reader import Reader

_HEADINGS = {
    "step": "Step",
    "kind": "Incident",
    "layer": "Layer",
    "measure": "Curve",
    "baseline": "Before",
    "value": "Then",
    "previous_step": "Last point before",
}


def incidents_table(
    reader: Reader, incidents: pa.Table, models: Sequence[Model], *, of_one_model: bool
) -> list[Table]:
    """Return the chosen model's incidents, or else the first of each run. Nothing if there are none."""
    if set(names(models)).isdisjoint(incidents["model"].to_pylist()):
        return []
    reader.answer("incidents", incidents)
    headings = {"phase": "Phase"} if incidents["phase"].null_count < len(incidents) else {}
    headings = ({} if of_one_model else {"model": "Run"}) | headings | _HEADINGS | {"probe": "Probe"}
    columns = (
        "model, phase, step, kind, layer, measure, if(isfinite(baseline), baseline, null) as baseline, "
        f"{FINITE}, previous_step, probe"
    )
    where = [one_of("model", names(models)), *([] if of_one_model else ["place = 1"])]
    query = select(columns, "incidents", where, "model, place", matches=["model"] if of_one_model else ())
    if of_one_model:
        title, guide = "What went wrong, in order", "Each row is the start of an incident in one curve."
    else:
        title, guide = "What went wrong first", "The first incident of each run that has one."
    return [Table("incidents", title, guide, query, headings)]

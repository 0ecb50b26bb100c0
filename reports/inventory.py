"""What a warehouse holds, from its catalog alone: this decides which pages exist."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eigenhouse.reports.charts.palette import model_colour
from eigenhouse.reports.reader import Reader
from eigenhouse.warehouse.selection import choose
from eigenhouse.warehouse.tables import RESULT_TABLES
from eigenhouse.warehouse.tables.weights import MATRICES

_TOY = r"^Toy\b"
_RESULTS = f"""
select model, checkpoint, phase, step, note, probe, analyzer, tables
from checkpoints inner join jobs using (model, checkpoint)
order by coalesce(regexp_matches(note, '{_TOY}'), false), family nulls last,
    max(n_parameters) over (partition by model) nulls last, natural_order(lower(model)),
    model, ordinal, natural_order(probe)
"""


class Checkpoint(NamedTuple):
    name: str
    phase: str | None
    step: int | None


@dataclass(eq=False)
class Model:
    name: str
    colour: str
    note: str | None
    # The checkpoints with rows in a table, by table and probe, in training order.
    results: dict[tuple[str, str | None], list[Checkpoint]] = field(default_factory=lambda: defaultdict(list))

    @property
    def is_toy(self) -> bool:
        return bool(re.match(_TOY, self.note or ""))

    @property
    def label(self) -> str:
        return f"{self.name} (toy)" if self.is_toy else self.name

    @property
    def n_checkpoints(self) -> int:
        return len({checkpoint for stored in self.results.values() for checkpoint in stored})

    @property
    def ends(self) -> set[str]:
        """The checkpoints that are first or last to have some result."""
        return {stored[end].name for stored in self.results.values() for end in (0, -1)}

    @property
    def probes(self) -> list[str]:
        return list(dict.fromkeys(probe for _, probe in self.results if probe is not None))

    def checkpoints(self, table: str, probe: str | None = None) -> list[Checkpoint]:
        return self.results.get((table, probe), [])


def read_models(reader: Reader, names: Collection[str], probes: Collection[str]) -> list[Model]:
    """Return the named models (or all), with their results on the named probes (or all)."""
    rows = reader.rows(_RESULTS)
    names = choose(names, {row["model"] for row in rows}, "There is no model {} to report on.")
    chosen = [row for row in rows if not names or row["model"] in names]
    probes = choose(probes, {row["probe"] for row in chosen} - {None}, "There is no probe {} to report on.")
    models: dict[str, Model] = {}
    # Colours go by place in the whole warehouse, so narrowing a report changes none.
    for row in rows:
        models.setdefault(row["model"], Model(row["model"], model_colour(len(models)), row["note"]))
    # A user's table may have the name of a built-in one, whose charts it cannot fill.
    own = {
        job.key.analyzer: {table.name for table in job.custom_tables} & set(RESULT_TABLES)
        for job in reader.snapshot.manifests
        if job.custom_tables
    }
    for row in chosen:
        if not probes or row["probe"] is None or row["probe"] in probes:
            checkpoint = Checkpoint(row["checkpoint"], row["phase"], row["step"])
            for table in (name for name in row["tables"] if name not in own.get(row["analyzer"], ())):
                known = models[row["model"]].results[table, row["probe"]]
                if checkpoint not in known[-1:]:
                    known.append(checkpoint)
    if names:
        return [model for model in models.values() if model.name in names]
    return [model for model in models.values() if model.probes or not probes]


def probes_by_reach(models: Sequence[Model]) -> list[str]:
    """Return the probes with joint components, those that cover most models first."""
    used = [probe for model in models for probe in model.probes if model.checkpoints("qk_pca", probe)]
    return sorted(set(used), key=lambda probe: (-used.count(probe), probe))


def in_model_order(matrices: Iterable[str]) -> list[str]:
    """Return matrices from input to output, then any others by name."""
    return sorted(
        matrices, key=lambda name: (MATRICES.index(name) if name in MATRICES else len(MATRICES), name)
    )

"""What a warehouse holds, from its catalog alone: this decides which pages exist."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eigenhouse.reports.charts.palette import model_colour
from eigenhouse.reports.reading.queries import literal
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.warehouse.basics.selection import choose
from eigenhouse.warehouse.tables import RESULT_TABLES
from eigenhouse.warehouse.tables.weights import MATRICES

BY_HEAD = ("W_Q", "W_K", "W_V", "W_O", "W_QK", "W_OV")  # the matrices that each head has its own of
_TOY = r"^Toy\b"
_RESULTS = f"""
select model, checkpoint, phase, step, ordinal, note, family, probe, analyzer, tables,
    architecture, n_layers, n_heads, n_kv_heads
from checkpoints inner join jobs using (model, checkpoint)
order by coalesce(regexp_matches(note, '{_TOY}'), false), family nulls last,
    max(n_parameters) over (partition by model) nulls last, natural_order(lower(model)),
    model, ordinal, natural_order(probe)
"""
_PAIRS = """
select model, checkpoint, base_model, base_checkpoint
from weight_changes inner join checkpoints using (model, checkpoint)
where model in ({}) group by 1, 2, 3, 4 order by min(ordinal), base_model, natural_order(base_checkpoint)
"""


class Checkpoint(NamedTuple):
    name: str
    phase: str | None
    step: int | None


class Pair(NamedTuple):
    """A checkpoint of a model, and the base that its exact update is from."""

    checkpoint: str
    base_model: str
    base_checkpoint: str


class Shape(NamedTuple):
    architecture: str | None = None
    n_layers: int | None = None
    n_heads: int | None = None
    n_kv_heads: int | None = None


@dataclass(eq=False)
class Model:
    name: str
    colour: str
    note: str | None
    group: str | None = None
    shape: Shape = field(default_factory=Shape)
    pairs: list[Pair] = field(default_factory=list)
    timeline: list[Checkpoint] = field(default_factory=list)  # every checkpoint, by its ordinal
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
    def is_run(self) -> bool:
        return any(len(stored) > 1 for stored in self.results.values())

    @property
    def ends(self) -> set[str]:
        """The checkpoints that are first or last to have some result."""
        return {stored[end].name for stored in self.results.values() for end in (0, -1)}

    @property
    def probes(self) -> list[str]:
        return list(dict.fromkeys(probe for _, probe in self.results if probe is not None))

    def probes_with(self, table: str) -> list[str]:
        return [probe for probe in self.probes if self.checkpoints(table, probe)]

    def checkpoints(self, table: str, probe: str | None = None) -> list[Checkpoint]:
        return self.results.get((table, probe), [])


Last = Mapping[Model, str]  # the checkpoint that each model is shown at


def names(models: Iterable[Model]) -> list[str]:
    return [model.name for model in models]


def last_with(models: Iterable[Model], table: str, probe: str | None = None) -> Last:
    """Return the last checkpoint of each model that has rows in a table."""
    return {model: stored[-1].name for model in models if (stored := model.checkpoints(table, probe))}


def read_models(reader: Reader, named: Collection[str], probes: Collection[str]) -> list[Model]:
    """Return the named models (or all), with their results on the named probes (or all)."""
    rows = reader.rows(_RESULTS)
    named = choose(named, {row["model"] for row in rows}, "There is no model {} to report on.")
    chosen = [row for row in rows if not named or row["model"] in named]
    probes = choose(probes, {row["probe"] for row in chosen} - {None}, "There is no probe {} to report on.")
    models: dict[str, Model] = {}
    # Colours go by place in the whole warehouse, so narrowing a report changes none.
    for row in rows:
        model = models.setdefault(
            row["model"], Model(row["model"], model_colour(len(models)), row["note"], row["family"])
        )
        model.shape = Shape(*(row[name] for name in Shape._fields))
        model.timeline[row["ordinal"] :] = [Checkpoint(row["checkpoint"], row["phase"], row["step"])]
    # A user's table may have the name of a built-in one, whose charts it cannot fill.
    own = {
        job.key.analyzer: {table.name for table in job.custom_tables} & set(RESULT_TABLES)
        for job in reader.snapshot.manifests
        if job.custom_tables
    }
    for row in chosen:
        if not probes or row["probe"] is None or row["probe"] in probes:
            checkpoint = models[row["model"]].timeline[row["ordinal"]]
            for table in (name for name in row["tables"] if name not in own.get(row["analyzer"], ())):
                known = models[row["model"]].results[table, row["probe"]]
                if checkpoint not in known[-1:]:
                    known.append(checkpoint)
    if tuned := [model.name for model in models.values() if model.checkpoints("weight_changes")]:
        for model_name, *pair in (row.values() for row in reader.rows(_PAIRS.format(literal(tuned)))):
            models[model_name].pairs.append(Pair(*pair))
    return [m for m in models.values() if (m.name in named if named else m.probes or not probes)]


def probes_by_reach(models: Sequence[Model]) -> list[str]:
    """Return the probes with joint components, those that cover most models first."""
    used = [probe for model in models for probe in model.probes_with("qk_pca")]
    return sorted(set(used), key=lambda probe: (-used.count(probe), probe))


def in_model_order(matrices: Iterable[str]) -> list[str]:
    """Return matrices from input to output, then any others by name."""
    return sorted(
        matrices, key=lambda name: (MATRICES.index(name) if name in MATRICES else len(MATRICES), name)
    )

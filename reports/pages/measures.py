"""What pages say of measures. All of it follows from their declarations, but for some words on groups."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from eigenhouse.reports.layout.controls import Option
from eigenhouse.reports.pages.reasons import NO_FREQUENCIES, NO_HEAD_WEIGHTS, NO_NEEDLE
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.warehouse.tables.measures import Measure


class Group(NamedTuple):
    """Measures that share a table. One that is `missing` is explained by its analyzer, unless it says why."""

    title: str
    guide: str = ""
    missing: str = ""


# These come first, in this order. Any other group goes by its name.
_GROUPS = {
    "position": Group(
        "Position",
        "How closely queries and keys follow token position, on PC0 and on any component of their own.",
    ),
    "attention": Group("Attention", "Where each head’s attention goes. Its shares give a head its role."),
    "drift": Group(
        "Gap and drift", "Measures of position that the gap cannot move, and how much of PC0 that gap is."
    ),
    "rope": Group(
        "Rotary frequencies", "The wavelengths of the rotary pairs that each head uses.", NO_FREQUENCIES
    ),
    "retrieval": Group("Retrieval", "How much each head attends to a needle.", NO_NEEDLE),
    "effects": Group("Effects", "Only an exact effect is measured. The estimates merely screen the heads."),
    "weights": Group(
        "Ranks of weights", "The participation ratio of each head’s own weights.", NO_HEAD_WEIGHTS
    ),
    "movement": Group(
        "Movement",
        "The relative change of each head’s weights, from its base or from the run’s first checkpoint.",
        "That needs an earlier checkpoint with sketches, or `eigenhouse ingest diff` against one base.",
    ),
}


def group(name: str) -> Group:
    return _GROUPS.get(name) or Group(name[:1].upper() + name[1:].replace("_", " "))


def by_group(measures: Iterable[Measure]) -> dict[str, list[Measure]]:
    grouped: dict[str, list[Measure]] = {name: [] for name in _GROUPS}
    for measure in measures:
        grouped.setdefault(measure.group, []).append(measure)
    return {name: members for name, members in grouped.items() if members}


def least_values(reader: Reader, view: str) -> dict[str, float | None]:
    rows = reader.rows(f"select measure, min(value) as least from {view} group by 1")
    return {row["measure"]: row["least"] for row in rows}


def stored(declared: Iterable[Measure], least: Mapping[str, float | None]) -> list[Measure]:
    """Return the measures that have a `least` value, group by group. A log scale needs it to be over 0."""
    found = (one for members in by_group(declared).values() for m in members for one in m.among(least))
    return [replace(m, scale="plain") if m.scale == "log" and (least[m.name] or 0) <= 0 else m for m in found]


def offered(measures: Iterable[Measure]) -> list[Option]:
    return [Option(m.name, m.label, meaning=m.description) for m in measures]

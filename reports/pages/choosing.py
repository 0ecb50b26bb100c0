"""The selectors that filter, sort and group many models, and show a screenful at a time."""

from collections.abc import Mapping, Sequence

from eigenhouse.reports.charts.compare import AT_ONCE, describe
from eigenhouse.reports.layout.controls import Control, Option, When, choice, hidden
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.metadata import Metadata
from eigenhouse.reports.reading.reader import Reader

_FEWEST_TO_SORT = 6
_MOST_GROUPINGS = 6  # each multiplies the lists that the page holds
_SORTS = {
    "mean_r_q": "Mean r_q",
    "mean_r_k": "Mean r_k",
    "mean_explained_variance": "PC0 variance",
    "mean_normalized_participation_ratio": "Dimensions used",
}


def model_controls(reader: Reader, models: Sequence[Model], metadata: Metadata) -> list[Control]:
    """Return controls that end in `models`, the list of those to show, and what is `known` of them all."""
    everyone = names(models)
    is_many, is_paged = len(models) >= _FEWEST_TO_SORT, len(models) > AT_ONCE
    groupings = _groupings(models, metadata) if is_many else {}
    filters = {"": ("All models", set(everyone))} | {
        f"{name}={level}": (f"{name} {level}", group)
        for name, levels in groupings.items()
        for level, group in levels.items()
    }
    orders = {"": ("Group and size", everyone)} | (_by_measure(reader, everyone) if is_many else {})
    known = [Option(describe(models, {}), when={"order": list(orders)})]
    for name, levels in groupings.items():
        level_of = {model: level for level, group in levels.items() for model in everyone if model in group}
        orders[f"by {name}"] = f"Grouped by {name}", [*level_of, *(m for m in everyone if m not in level_of)]
        known.append(Option(describe(models, level_of), when={"order": [f"by {name}"]}))
    lists, stretches = [], []
    for only, (_, group) in filters.items():
        for start in range(0, len(group), AT_ONCE):
            label = f"{start + 1}–{min(start + AT_ONCE, len(group))} of {len(group)}"
            stretches.append(Option(start + 1, label, {"only": [only]}))
        for order, (_, ordered) in orders.items():
            kept = [model for model in ordered if model in group]
            for start in range(0, len(kept), AT_ONCE):
                when: When = {"only": [only], "order": [order], "from": [start + 1]}
                lists.append(Option(kept[start : start + AT_ONCE], when=when))
    return [
        choice("only", "Only", {key: label for key, (label, _) in filters.items()}, says="{}" * is_many),
        choice("order", "Order", {key: label for key, (label, _) in orders.items()}, says="{}" * is_paged),
        Control("from", "Models", stretches, kind="select" if is_paged else "hidden", says="{}" * is_paged),
        hidden("models", lists),
        hidden("known", known),
    ]


def _groupings(models: Sequence[Model], metadata: Metadata) -> Mapping[str, Mapping[str, set[str]]]:
    """Return the models at each value of whatever divides them: their group, or a setting."""
    groups: dict[str, list[str]] = {}
    for model in (model for model in models if model.group):
        groups.setdefault(str(model.group), []).append(model.name)
    everyone = set(names(models))
    found = {
        name: {level: everyone & set(held) for level, held in levels.items() if everyone & set(held)}
        for name, levels in ({"group": groups} | metadata.settings).items()
    }
    return dict([item for item in found.items() if len(item[1]) > 1][:_MOST_GROUPINGS])


def _by_measure(reader: Reader, everyone: list[str]) -> dict[str, tuple[str, list[str]]]:
    rows = reader.rows(
        f"select model, {', '.join(f'max({c}) as {c}' for c in _SORTS)} from model_comparison group by 1"
    )
    orders = {}
    for column, title in _SORTS.items():
        if values := {row["model"]: row[column] for row in rows if row[column] is not None}:
            ordered = sorted(everyone, key=lambda model, of=values: (model not in of, -of.get(model, 0)))  # type: ignore[misc]
            orders[column] = f"{title}, highest first", ordered
    return orders

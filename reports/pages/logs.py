"""The selectors and queries of logged curves that are drawn on a run's timeline."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from eigenhouse.reports.layout.controls import (
    Control,
    Option,
    When,
    choice,
    follower,
    following,
    hidden,
    log_switch,
)
from eigenhouse.reports.layout.labels import short_names
from eigenhouse.reports.reading.columns import score_kind
from eigenhouse.reports.reading.inventory import Model
from eigenhouse.reports.reading.metadata import Metadata, Series
from eigenhouse.reports.reading.queries import FINITE, Match, Query, select

NOTHING = ""  # no column has an empty name
NO_LOG = "No log of this model is stored. Add one with `eigenhouse ingest metadata`."
_KINDS = {"accuracy": "Accuracies", "loss": "Losses"}
_MOST_LINES = 6  # of one kind at once; every column is offered alone too
_LOG_PAST = 100  # a loss that spans more than this factor starts on a log scale


@dataclass(frozen=True)
class Logs:
    """The logs of a page's models."""

    metadata: Metadata
    models: Sequence[Model]

    @property
    def _series(self) -> list[Series]:
        return [series for model in self.models for series in self.metadata.series.get(model.name, ())]

    @functools.cached_property
    def _by_model(self) -> dict[str, dict[str, list[str]]]:
        """The columns that each choice draws for each model: those of a kind together, then each alone."""
        found = {}
        for model in self.models:
            placed = {s.name: [s.name] for s in self.metadata.series.get(model.name, ()) if s.is_placed}
            kinds = {f"*{kind}": [name for name in placed if score_kind(name) == kind] for kind in _KINDS}
            found[model.name] = {kind: group[:_MOST_LINES] for kind, group in kinds.items() if group} | placed
        return found

    @property
    def choices(self) -> list[str]:
        return list(dict.fromkeys(key for of_model in self._by_model.values() for key in of_model))

    def controls(self, name: str, label: str, nth: int) -> list[Control]:
        """Return the selectors of the dataset `name`, which starts as a model's `nth` kind of score."""
        titles = dict(zip(self.choices, short_names(self.choices, 18), strict=True))
        offered, columns, defaults = [], [], {}
        for key in self.choices:
            groups = {model: of_model[key] for model, of_model in self._by_model.items() if key in of_model}
            kind = key.removeprefix("*") if key.startswith("*") and key[1:] in _KINDS else ""
            titles[key] = kind.title() or titles[key]
            when = {} if len(groups) == len(self.models) else {"model": list(groups)}
            offered.append(Option(key, _KINDS.get(kind, key), when))
            for alike in following("model", groups):
                is_common = len(alike.when["model"]) == len(groups)
                columns.append(Option(alike.value, when={name: [key], **({} if is_common else alike.when)}))
        for model, of_model in self._by_model.items():
            kinds = [f"*{kind}" for kind in _KINDS if f"*{kind}" in of_model] or [*of_model, NOTHING][:1]
            defaults[model] = kinds[nth] if nth < len(kinds) else NOTHING
        losses = [s for s in self._series if defaults[s.model] == "*loss" and score_kind(s.name) == "loss"]
        is_wide = bool(losses) and 0 < _LOG_PAST * min(s.least for s in losses) < max(s.most for s in losses)
        return [
            follower(f"{name}_default", "model", defaults),
            choice(name, label, [*offered, Option(NOTHING, "Nothing")], default_of=f"{name}_default"),
            log_switch(f"{name}_scale", is_on=is_wide, label="Log", applies={name: self.choices}),
            hidden(f"{name}_columns", columns),
            follower(f"{name}_title", name, titles),
        ]

    def states(self, name: str) -> list[tuple[When, bool | None]]:
        """Return when the dataset is drawn on a linear scale, on a log scale, and (None) not at all."""
        drawn = [({name: list(self.choices), f"{name}_scale": [s]}, s == "log") for s in ("linear", "log")]
        return [*drawn, ({name: [NOTHING]}, None)]

    def query(self, name: str) -> Query:
        return select(
            f"model, table_name, name, phase, step, place, {FINITE}",
            self.metadata.source,
            ["place is not null"],
            "name, table_name, place, step",
            name=name,
            when={name: list(self.choices)},
            matches=["model", Match("name", f"{name}_columns", many=True)],
            split=["model", "name"],
        )

    @property
    def caveats(self) -> str:
        """Sentences on how the logs are drawn, and on those that are not."""
        sentences = []
        if self.choices:
            sentences.append("Logs are at their own steps, with a break where a value is NaN.")
        if any(series.is_thinned for series in self._series):
            sentences.append("Long ones are thinned to the highest and lowest value of each stretch.")
        if unplaced := sorted({series.table_name for series in self._series if not series.is_placed}):
            sentences.append(
                f"Some of {', '.join(unplaced)} has no place among these checkpoints, so only the Runs page "
                "draws it. Check its steps; where they restart, it needs a phase."
            )
        return " ".join(filter(None, [*sentences, self.metadata.columns_left_out if sentences else ""]))

"""The selectors and queries of logged curves that are drawn on a run's timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eigenhouse.reports.columns import score_kind
from eigenhouse.reports.controls import Control, Option, When, choice, following, hidden, log_switch
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.labels import short_names
from eigenhouse.reports.metadata import Metadata, Series
from eigenhouse.reports.queries import Match, Query, same, select

NOTHING = ""  # no column has an empty name
FINITE = "if(isfinite(value), value, null) as value"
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

    @property
    def choices(self) -> dict[str, list[str]]:
        """The columns that each choice draws: those of a kind together, then each alone."""
        names = list(dict.fromkeys(series.name for series in self._series if series.is_placed))
        kinds = {f"*{kind}": [n for n in names if score_kind(n) == kind][:_MOST_LINES] for kind in _KINDS}
        return {kind: group for kind, group in kinds.items() if group} | {name: [name] for name in names}

    def controls(self, name: str, label: str, default: str) -> list[Control]:
        """Return the selectors of the dataset `name`: its columns, their scale, and what follows."""
        choices = self.choices
        titles = dict(zip(choices, short_names(list(choices), 18), strict=True))
        titles |= {f"*{kind}": kind.title() for kind in _KINDS}
        offered = [Option(key, _KINDS.get(key[1:], key) if key[:1] == "*" else key) for key in choices]
        shown = [series for series in self._series if series.name in choices.get(default, ())]
        is_wide = default == "*loss" and 0 < _LOG_PAST * min(s.least for s in shown) < max(
            s.most for s in shown
        )
        return [
            choice(name, label, [*offered, Option(NOTHING, "Nothing")], default),
            replace(log_switch(f"{name}_scale", is_on=is_wide, label="Log"), applies={name: list(choices)}),
            hidden(f"{name}_columns", following(name, choices)),
            hidden(f"{name}_title", following(name, {key: titles[key] for key in choices})),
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
            matches=[*same("model"), Match("name", f"{name}_columns", many=True)],
            split=["model", "name"],
        )

    @property
    def caveats(self) -> str:
        """Sentences on how the logs are drawn, and on those that are not."""
        sentences = (
            ["Logs are at their own steps, with a break where a value is NaN."] if self.choices else []
        )
        if any(series.is_thinned for series in self._series):
            sentences.append("Long ones are thinned to the highest and lowest value of each stretch.")
        if unplaced := sorted({series.table_name for series in self._series if not series.is_placed}):
            sentences.append(
                f"Some of {', '.join(unplaced)} has no place among these checkpoints, so only the Runs page "
                "draws it. Check its steps; where they restart, it needs a phase."
            )
        return " ".join(filter(None, [*sentences, self.metadata.left_out if sentences else ""]))

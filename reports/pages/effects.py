"""The panels about what editing heads does: one at a time, and in sets against their random control."""

from collections.abc import Iterator, Sequence

from eigenhouse.reports.charts.dots import dot_rows
from eigenhouse.reports.layout.controls import choice
from eigenhouse.reports.layout.parts import Chart
from eigenhouse.reports.pages.one_head import AT, HEAD_LABEL
from eigenhouse.reports.reading.queries import select
from eigenhouse.reports.reading.reader import Reader

_MOST_HEADS = 12
HARM = "'Rise in the score (nats)'"
_LARGEST = f"""(
    from head_effects
    qualify row_number() over (
        partition by model, checkpoint, probe, intervention
        order by coalesce(effect, estimate) desc nulls last, layer, head
    ) <= {_MOST_HEADS}
)"""


def effect_panels(reader: Reader, where: Sequence[str]) -> Iterator[Chart]:
    """Yield nothing if no effect is stored. The page's tables of measures say so."""
    kinds = reader.distinct(f"select intervention from head_effects where {where[0]}", "intervention")
    if not kinds:
        return
    heads = select(
        f"model, checkpoint, intervention, layer, head, {HEAD_LABEL}, effect, effect_se, estimate",
        _LARGEST,
        where,
        "coalesce(effect, estimate) desc nulls last, layer, head",
        matches=[*AT, "intervention"],
    )
    yield Chart(
        "largest-effects",
        "The heads whose edit does most harm",
        "Only a filled dot is a measured effect. A head with just an open one was not run, and its estimate "
        "may be far off.",
        heads,
        dot_rows(HARM, ("effect", "Exact effect"), ("estimate", "Estimate"), error="effect_se"),
        controls=[choice("intervention", "Edit", kinds, "mean")],
        clicks=["layer", "head"],
        about=["intervention"],
        figure_for_each="intervention",
    )
    dots = ("effect", "The set"), ("random_effect", "Random sets, mean")
    sets = select(
        "model, checkpoint, head_set || ', ' || intervention as label, n_heads, effect, effect_se, "
        "random_effect, random_min as low, random_max as high",
        "set_effects",
        where,
        "intervention, head_set",
        matches=AT,
    )
    yield Chart(
        "sets",
        "Sets of heads, against random sets",
        "A set matters if it does more harm than random sets of its size. A set of every head has no such "
        "control.",
        sets,
        dot_rows(HARM, *dots, error="effect_se", spread="Their range"),
        missing="No set was edited. Ingest with `--analyzer effects`, and `--head-set` or `--prune`.",
    )

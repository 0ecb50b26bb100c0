"""The entry page: what is stored, what stands out, and what to distrust."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from eigenhouse.reports.inventory import Model, probes_by_reach
from eigenhouse.reports.parts import Content, Page, Section, Table
from eigenhouse.reports.provenance import scope, unlike_probes
from eigenhouse.reports.queries import Query, among, literal, select
from eigenhouse.reports.reader import Reader
from eigenhouse.reports.templating import count, decimal

_MOST_OF_A_KIND = 2
_COLUMNS = {
    "model": "Model",
    "probe": "Probe",
    "checkpoint": "Checkpoint",
    "n_layers": "Layers",
    "n_parameters": "Parameters",
    "n_heads": "Heads measured",
    "mean_explained_variance": "PC0 variance",
    "mean_r_q": "Mean r_q",
    "mean_r_k": "Mean r_k",
    "share_position_dominated": "Position-dominated",
    "mean_normalized_participation_ratio": "Dimensions used",
}
_LARGEST_CHANGE = """
select matrix, early.mean_participation_ratio as was, late.mean_participation_ratio as became,
    late.n_matrices, late.is_update
from (from dimensionality_by_checkpoint where {first}) as early
inner join (from dimensionality_by_checkpoint where {last}) as late using (matrix, n_matrices)
where was > 0 and became > 0
order by abs(ln(became / was)) desc, matrix
limit 1
"""


class Headline(NamedTuple):
    """A sentence from the data, and the page that shows more."""

    text: str
    tab: str
    model: str | None = None
    probe: str | None = None


def page(whole: Reader, models: Sequence[Model], warnings: Query) -> Page:
    ends = {model.name: model.ends for model in models}
    reader = whole.narrowed(ends, lambda key: key.checkpoint in ends[str(key.model)])
    return Page("Overview", "index", reader, partial(_content, models, warnings))


def _content(models: Sequence[Model], warnings: Query, reader: Reader) -> Content:
    if not models:
        return Content("Nothing is stored yet", "", [], "empty.html.j2")
    comparison = Table(
        "comparison",
        "Each model at its last measured checkpoint",
        "Means are over heads, on the first joint component of queries and keys (PC0). `r_q` and `r_k` are "
        "correlations with token position, and dimensions used is the participation ratio over the most "
        "that the matrix allows, averaged over matrices with each head’s counted as one.",
        select(
            ", ".join(_COLUMNS),
            "model_comparison",
            scope(models),
            f"list_position([{literal(model.name for model in models)}], model), probe",
        ),
        _COLUMNS,
    )
    findings = Table(
        "warnings",
        "Warnings",
        "Reasons to distrust a number, each kind at the latest checkpoint that has it.",
        warnings,
        {
            "model": "Model",
            "checkpoint": "Checkpoint",
            "probe": "Probe",
            "message": "Finding",
            "n_checkpoints": "Checkpoints",
        },
    )
    stored = [count(len(models), "model"), count(sum(model.n_checkpoints for model in models), "checkpoint")]
    if probes := {probe for model in models for probe in model.probes}:
        stored.append(count(len(probes), "probe"))
    return Content(
        "Overview",
        f"{', '.join(stored[:-1])} and {stored[-1]}.",
        [Section("", [comparison]), Section("", [findings])],
        "overview.html.j2",
        {"headlines": [*_on_position(reader, models), *_on_dimensions(reader, models)]},
    )


def _on_position(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    """Toys are ranked only when there is nothing else."""
    for probe in probes_by_reach(models)[:_MOST_OF_A_KIND]:
        measured = [model for model in models if model.checkpoints("qk_pca", probe)]
        ranked = {model.name: model for model in [m for m in measured if not m.is_toy] or measured}
        last = [(name, model.checkpoints("qk_pca", probe)[-1].name, probe) for name, model in ranked.items()]
        where = among("model, checkpoint, probe", last)
        rows = reader.rows(
            f"from pc0_by_checkpoint where {where} and mean_r_q not null order by mean_r_q, model"
        )
        if not rows:
            continue
        least, most = (
            f"{decimal(row['mean_r_q'])} in {ranked[row['model']].label}" for row in (rows[0], rows[-1])
        )
        span = f"is {most}" if len(rows) == 1 else f"runs from {least} to {most}"
        text = (
            f"On {probe}, {'toys aside, ' if len(ranked) < len(measured) else ''}the queries’ mean "
            f"correlation with position on the first joint component {span}.{unlike_probes(reader, [where])}"
        )
        for row in reader.rows(
            f"from forecast_by_context where {where} and not is_forecast "
            "and rope_only_r_q not null and measured_r_q not null order by measured_r_q desc, model limit 1"
        ):
            text += (
                f" Rotation alone would give {decimal(row['rope_only_r_q'])} in "
                f"{ranked[row['model']].label}, against {decimal(row['measured_r_q'])} measured "
                "in the same heads."
            )
        yield Headline(text, "Models compared", probe=probe)


def _on_dimensions(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    runs = [model for model in models if len(model.checkpoints("weight_spectra")) > 1]
    runs.sort(key=lambda model: (model.is_toy, -len(model.checkpoints("weight_spectra"))))
    for model in runs[:_MOST_OF_A_KIND]:
        first, *_, last = (checkpoint.name for checkpoint in model.checkpoints("weight_spectra"))
        ends = {
            end: among("model, checkpoint", [(model.name, name)])
            for end, name in (("first", first), ("last", last))
        }
        for row in reader.rows(_LARGEST_CHANGE.format(**ends)):
            was, became = decimal(row["was"], 1), decimal(row["became"], 1)
            matrix = f"the update to {row['matrix']}" if row["is_update"] else row["matrix"]
            if was != became:
                yield Headline(
                    f"In {model.label}, the {'mean ' if row['n_matrices'] > 1 else ''}participation ratio of "
                    f"{matrix} {'fell' if row['became'] < row['was'] else 'rose'} from {was} "
                    f"to {became} between {first} and {last}, "
                    "the largest relative change of any kind of matrix.",
                    "Dimensionality",
                    model.name,
                )

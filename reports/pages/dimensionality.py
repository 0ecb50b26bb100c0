"""One model's weight spectra, and how they change over training."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import weights as charts
from eigenhouse.reports.charts.common import caption
from eigenhouse.reports.charts.logs import strip
from eigenhouse.reports.charts.timeline import TIME
from eigenhouse.reports.layout.controls import Control, Option, log_switch
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Page, Section, Variant, on_scales
from eigenhouse.reports.output.templating import count
from eigenhouse.reports.pages.logs import NO_LOG, Logs
from eigenhouse.reports.pages.matrices import OWN_HEAD, Matrices, read_matrices
from eigenhouse.reports.pages.sharing import sharing, subject_controls
from eigenhouse.reports.pages.time_controls import checkpoint_slider, time_controls
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.metadata import Metadata
from eigenhouse.reports.reading.queries import Match, Query, select
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey

_MOST_BARS, _FEWEST_BARS = 128, 16
_VALUES_A_PAGE = 8_000_000  # about 40 MB of the report; past it, heads' spectra get fewer bars
_LAYER = Match("layer", "layer", or_null=True)
_TICKED = Match("matrix", "matrices", many=True)
# What the charts call each column of `dimensionality_by_layer`.
_RATIOS = {
    "participation_ratio": "mean_participation_ratio",
    "normalized": "mean_normalized_participation_ratio",
    "random": "random_participation_ratio",
    "random_normalized": "random_share",
}
_OF_LAYER = ", ".join(f"{column} as {name}" for name, column in _RATIOS.items())
_IS_DEFINED = "participation_ratio is not null"
_JOINED = "{} inner join checkpoints using (model, checkpoint)".format
_ENDS_OF_MEANS = """(
    select model, matrix, layer, avg(singular_values[1]) as top, avg(singular_values[-1]) as bottom
    from weight_spectra where participation_ratio is not null group by model, checkpoint, matrix, layer
)"""
_RATIO_CONTROLS = [
    Control("ratio", "Normalized", [Option("dimensions"), Option("normalized", "normalized")], kind="switch"),
    Control("baseline", "Random baseline", [Option("off"), Option("on")], "on", "switch"),
]


def pages(survey: Survey) -> Iterator[Page]:
    page = partial(Page, "Dimensionality", "dimensionality", lists_probes=False)
    for group in sharing([model for model in survey.models if model.checkpoints("weight_spectra")]):
        reader = survey.reader.narrowed(names(group), lambda key: key.probe is None)
        weight = len(group[0].checkpoints("weight_spectra"))
        yield page(reader, partial(_content, group, survey.metadata), names(group), weight=weight)


def _content(models: Sequence[Model], metadata: Metadata, reader: Reader) -> Content:
    stored = {model: model.checkpoints("weight_spectra") for model in models}
    matrices = read_matrices(reader)
    leads = {
        model.name: f"Singular values of the weights, at {count(len(checkpoints), 'checkpoint')}."
        + " They are those of an adapter’s update, not of the weights that it adapts."
        * (model.name in matrices.updated)
        for model, checkpoints in stored.items()
    }
    page = partial(Content, leads, shared=subject_controls(models), about=["model"])
    if not matrices.names:
        return page([])
    metadata.lend(reader, models)
    reader.keep("dimensionality_by_layer")
    is_run, is_deep = len(stored[models[0]]) > 1, len(matrices.layers) > 1
    logs = Logs(metadata, models)
    panels: list[Chart | Absent] = [_spectrum(matrices, is_run)]
    controls = [*matrices.controls(), *checkpoint_slider(stored)]
    if is_deep:
        panels.insert(int(is_run), _by_layer(matrices))
    if is_run:
        panels.insert(0, _trajectory(matrices, logs))
        panels[2:2] = [_all_layers(matrices)] if is_deep else []
        panels += [] if logs.caveats else [Absent("Loss and accuracy", NO_LOG)]
        controls[-1:-1] = time_controls(models, metadata.series)
    elif logs.caveats:
        panels.append(Absent("Loss and accuracy", "With one checkpoint, only the Runs page draws its log."))
    controls[-1:-1] = _RATIO_CONTROLS if is_run or is_deep else []
    return page([Section("", panels, controls)])


def _trajectory(matrices: Matrices, logs: Logs) -> Chart:
    datasets = ("first", "second") if logs.choices else ()
    follows = ["checkpoint", "group", "layer", "head", *charts.RATIO_CONTROLS]
    follows += [f"{name}_title" for name in datasets]
    title = caption(charts.CHOSEN) if matrices.layers else {}
    specs = []
    for states in itertools.product(*map(logs.states, datasets)):
        drawn = [(name, log) for name, (_, log) in zip(datasets, states, strict=True) if log is not None]
        plots = [
            charts.trajectory(matrices.names, labelled=not drawn),
            *(strip(name, log=log, is_last=name == drawn[-1][0]) for name, log in drawn),
        ]
        when = {name: values for w, _ in states for name, values in w.items()}
        specs.append(Variant(TIME.stacked(plots, *follows) | title, when))
    lines = partial(select, where=[], order="matrix, ordinal", split=["model", "layer"])
    of_means = f"model, checkpoint, step, matrix, layer, n_matrices, {_OF_LAYER}"
    of_one_head = (
        f"model, checkpoint, step, matrix, layer, {OWN_HEAD}, participation_ratio, "
        "normalized_participation_ratio as normalized, random_participation_ratio as random, "
        "random_participation_ratio / least(n_rows, n_cols) as random_normalized"
    )
    queries = matrices.queries(
        partial(lines, of_means, _JOINED("dimensionality_by_layer")),
        partial(lines, of_one_head, _JOINED("weight_metrics")),
        ["model", _LAYER, _TICKED],
    )
    choosers = zip(datasets, ("Under it", "And"), range(2), strict=False)
    return Chart(
        "trajectory",
        "Participation ratio over training",
        "A falling line is a matrix that comes to use fewer dimensions, and the upright line is the chosen "
        f"checkpoint. {logs.caveats}".strip(),
        [*queries, *map(logs.query, datasets)],
        specs,
        controls=[control for chooser in choosers for control in logs.controls(*chooser)],
        about=["layer", "head", "ratio"],
        empty="Tick a matrix to draw it.",
    )


def _reach(matrices: Matrices) -> list[Query]:
    """Return the largest and the least singular value that the chosen matrix has at any checkpoint."""
    ends = partial(select, where=[], order="layer", name="reach", split=["model", "matrix"], group_by="all")
    of_means = "model, matrix, layer, max(top) as largest, min(nullif(bottom, 0)) as least"
    of_one_head = (
        f"model, matrix, layer, {OWN_HEAD}, max(singular_values[1]) as largest, "
        "min(nullif(singular_values[-1], 0)) as least"
    )
    return matrices.queries(
        partial(ends, of_means, _ENDS_OF_MEANS),
        partial(ends, of_one_head, "weight_spectra"),
        ["model", "matrix", _LAYER],
    )


def _spectrum(matrices: Matrices, is_run: bool) -> Chart:
    def spectra(columns: str, source: str, n_bars: int, *where: str) -> Callable[..., Query]:
        columns = f"model, checkpoint, matrix, layer, {columns}, len(singular_values) as n_values"
        ranks = f"thinned_ranks(len(singular_values), {n_bars})"
        bars = {"rank": ranks, "singular_value": f"list_select(singular_values, {ranks})"}
        return partial(select, columns, source, where, "rank", split=["model", "matrix", "layer"], lists=bars)

    n_bars = max(_FEWEST_BARS, min(_MOST_BARS, _VALUES_A_PAGE // max(matrices.n_spectra, 1)))
    queries = matrices.queries(
        spectra("n_matrices, mean_participation_ratio as participation_ratio", "mean_spectra", _MOST_BARS),
        spectra(f"{OWN_HEAD}, participation_ratio", "weight_spectra", n_bars, _IS_DEFINED),
        ["model", "checkpoint", "matrix", _LAYER],
    )
    return Chart(
        "spectrum",
        "Singular values",
        "Even bars use many dimensions and a few tall ones use few. The participation ratio counts them, "
        "from every value.",
        [*queries, *(_reach(matrices) if is_run else ())],
        on_scales("scale", partial(charts.spectrum, matrices.names)),
        controls=[matrices.matrix_control(), log_switch("scale")],
        about=["checkpoint"],
        figure_for_each="matrix",
        empty="There is no spectrum here: the matrix was not measured, or is all zero or not finite.",
    )


def _all_layers(matrices: Matrices) -> Chart:
    spec = TIME.stacked([charts.trajectory(matrices.names)], "checkpoint", *charts.RATIO_CONTROLS)
    means = ", ".join(f"weighted_avg({column}, n_matrices) as {name}" for name, column in _RATIOS.items())
    query = select(
        f"model, checkpoint, ordinal, step, matrix, {means}",
        _JOINED("dimensionality_by_layer"),
        [],
        "matrix, ordinal",
        matches=["model", _TICKED],
        split=["model"],
        group_by="model, checkpoint, ordinal, step, matrix",
    )
    return Chart(
        "all-layers",
        "The whole model over training",
        "Each line is the mean over all layers, heads and experts.",
        query,
        spec,
        about=["ratio"],
        empty="Tick a matrix to draw it.",
    )


def _by_layer(matrices: Matrices) -> Chart:
    query = select(
        f"model, checkpoint, matrix, layer, n_matrices, {_OF_LAYER}",
        "dimensionality_by_layer",
        ["layer is not null"],
        "matrix, layer",
        matches=["model", "checkpoint", _TICKED],
        split=["model", "checkpoint"],
    )
    return Chart(
        "by-layer",
        "Participation ratio by layer",
        "Each point is the mean over a layer’s heads or experts; click one to see its spectrum.",
        query,
        charts.by_layer(matrices.names, 1 + matrices.layers[-1]),
        clicks=["layer", "matrix"],
        about=["checkpoint", "ratio"],
        empty="None of the ticked matrices is inside a layer.",
    )

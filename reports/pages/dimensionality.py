"""One model's weight spectra, and how they change over training."""

from collections.abc import Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import weights as charts
from eigenhouse.reports.controls import Control, Option
from eigenhouse.reports.inventory import Checkpoint, Model
from eigenhouse.reports.pages.matrices import MEAN, OWN_HEAD, OWN_HEAD_MATCHES, Matrices, read_matrices
from eigenhouse.reports.pages.metadata import NO_MEASURE, Joined, joined_metadata
from eigenhouse.reports.pages.path import path_panels
from eigenhouse.reports.pages.time_controls import checkpoint_slider, spacing_control, timelines
from eigenhouse.reports.parts import Chart, Content, Page, Section, Variant, always, file_stem, variants
from eigenhouse.reports.queries import Match, equal, same, select
from eigenhouse.reports.reader import Reader
from eigenhouse.reports.templating import count

_MOST_BARS, _FEWEST_BARS = 128, 16
_VALUES_A_MODEL = 8_000_000  # about 40 MB of the report; past it, heads' spectra get fewer bars
_LAYER = Match("layer", "layer", or_null=True)
_TICKED = Match("matrix", "matrices", many=True)
_RATIO = "mean_participation_ratio as participation_ratio"
_LOG = Control("scale", "Log scale", [Option("linear", "Linear"), Option("log", "Log")], kind="switch")


def pages(whole: Reader, model: Model) -> Iterator[Page]:
    if checkpoints := model.checkpoints("weight_spectra"):
        reader = whole.narrowed([model.name], lambda key: key.probe is None)
        stem = file_stem("dimensionality", model.name)
        yield Page(
            "Dimensionality", stem, reader, partial(_content, model), model.name, weight=len(checkpoints)
        )


def _content(model: Model, reader: Reader) -> Content:
    checkpoints = model.checkpoints("weight_spectra")
    where = equal(model=model.name)
    matrices = read_matrices(reader, where)
    lead = f"Singular values of the weights, at {count(len(checkpoints), 'checkpoint')}."
    if matrices.are_updates:
        lead += " They are those of an adapter’s update, not of the weights that it adapts."
    if not matrices.names:
        return Content(model.name, lead, [])
    controls = matrices.controls()
    panels = [_spectrum(matrices, where)]
    if len(matrices.layers) > 1:
        panels.insert(int(len(checkpoints) > 1), _by_layer(matrices, where))
    if len(checkpoints) > 1:
        metadata = joined_metadata(reader, model)
        panels.insert(0, _trajectory(checkpoints, matrices, metadata, where))
        if len(matrices.layers) > 1:
            panels.insert(2, _all_layers(checkpoints, matrices, where))
        panels += path_panels(reader, model, where)
    return Content(model.name, lead, [Section("", panels, [*controls, checkpoint_slider(checkpoints)])])


def _trajectory(
    checkpoints: Sequence[Checkpoint], matrices: Matrices, metadata: Joined, where: Sequence[str]
) -> Chart:
    strips: dict[tuple[str, ...], tuple[charts.Strip, ...]] = {(NO_MEASURE,): metadata.strips}
    if others := tuple(str(option.value) for option in metadata.control.options[1:]):
        strips[others] = (*metadata.strips, charts.Strip("other", "Value"))
    specs = [
        Variant(
            charts.trajectory(timeline, matrices.names, shown, of_layer=bool(matrices.layers)),
            {"spacing": [spacing], "measure": measures},
        )
        for spacing, timeline in timelines(checkpoints).items()
        for measures, shown in strips.items()
    ]
    joined = "{} inner join checkpoints using (model, checkpoint)".format
    of_means = select(
        f"checkpoint, step, matrix, layer, n_matrices, {_RATIO}",
        joined("dimensionality_by_layer"),
        where,
        "matrix, ordinal",
        when={"head": [MEAN]},
        matches=[_LAYER, _TICKED],
        split=["layer"],
    )
    of_one_head = select(
        f"checkpoint, step, matrix, layer, {OWN_HEAD}, participation_ratio",
        joined("weight_metrics"),
        where,
        "matrix, ordinal",
        when={"head": matrices.heads},
        matches=[_LAYER, _TICKED, *OWN_HEAD_MATCHES],
        split=["layer"],
        store_only=[matrices.in_attention],
    )
    return Chart(
        "trajectory",
        "Participation ratio over training",
        "A falling line is a matrix that comes to use fewer dimensions, and the upright line is the chosen "
        f"checkpoint.{metadata.caveat}",
        specs,
        [of_means, *([of_one_head] if matrices.heads else []), *metadata.queries],
        half=True,
        controls=[spacing_control(checkpoints), metadata.control],
        empty="Tick a matrix to draw it.",
    )


def _spectrum(matrices: Matrices, where: Sequence[str]) -> Chart:
    def thinned(most: int) -> dict[str, str]:
        ranks = f"thinned_ranks(len(singular_values), {most})"
        return {"rank": ranks, "singular_value": f"list_select(singular_values, {ranks})"}

    spectra = partial(select, order="rank", split=["matrix", "layer"])
    chosen = [*same("checkpoint", "matrix"), _LAYER]
    queries = [
        spectra(
            f"checkpoint, matrix, layer, n_matrices, {_RATIO}, len(singular_values) as n_values",
            "mean_spectra",
            where,
            when={"head": [MEAN]},
            matches=chosen,
            lists=thinned(_MOST_BARS),
        )
    ]
    if matrices.heads:
        of_one_head = spectra(
            f"checkpoint, matrix, layer, {OWN_HEAD}, participation_ratio, len(singular_values) as n_values",
            "weight_spectra",
            [*where, "participation_ratio is not null"],
            when={"head": matrices.heads},
            matches=[*chosen, *OWN_HEAD_MATCHES],
            lists=thinned(max(_FEWEST_BARS, min(_MOST_BARS, _VALUES_A_MODEL // matrices.n_spectra))),
            store_only=[matrices.in_attention],
        )
        queries.append(of_one_head)
    return Chart(
        "spectrum",
        "Singular values",
        "Even bars use many dimensions and a few tall ones use few; the participation ratio, "
        "(Σs)² / Σs², counts them.",
        variants(
            "scale",
            {scale: charts.spectrum(matrices.names, log=scale == "log") for scale in ("linear", "log")},
        ),
        queries,
        half=True,
        controls=[matrices.matrix_control(), _LOG],
        figure_for_each="matrix",
        empty="There is no spectrum here: the matrix was not measured, or is all zero or not finite.",
    )


def _all_layers(checkpoints: Sequence[Checkpoint], matrices: Matrices, where: Sequence[str]) -> Chart:
    specs = {
        name: charts.trajectory(timeline, matrices.names) for name, timeline in timelines(checkpoints).items()
    }
    columns = f"checkpoint, step, matrix, n_matrices, {_RATIO}"
    return Chart(
        "all-layers",
        "The whole model over training",
        "Each line is the mean over all layers, heads and experts.",
        variants("spacing", specs),
        [select(columns, "dimensionality_by_checkpoint", where, "matrix, ordinal", matches=[_TICKED])],
        half=True,
        empty="Tick a matrix to draw it.",
    )


def _by_layer(matrices: Matrices, where: Sequence[str]) -> Chart:
    query = select(
        f"checkpoint, matrix, layer, n_matrices, {_RATIO}",
        "dimensionality_by_layer",
        [*where, "layer is not null"],
        "matrix, layer",
        matches=[*same("checkpoint"), _TICKED],
        split=["checkpoint"],
    )
    return Chart(
        "by-layer",
        "Participation ratio by layer",
        "Each point is the mean over a layer’s heads or experts; click one to see its spectrum.",
        always(charts.by_layer(matrices.in_layers, 1 + matrices.layers[-1])),
        [query],
        half=True,
        clicks=["layer", "matrix"],
        empty="None of the ticked matrices is inside a layer.",
    )

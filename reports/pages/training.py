"""One model's queries and keys over training, on one probe."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import training as charts
from eigenhouse.reports.charts.common import HEAD_TYPES_GUIDE, MEAN_R_K, MEAN_R_Q, Measure
from eigenhouse.reports.charts.heads import portrait
from eigenhouse.reports.charts.timeline import Timeline
from eigenhouse.reports.controls import Option, choice
from eigenhouse.reports.inventory import Checkpoint, Model
from eigenhouse.reports.pages.time_controls import checkpoint_slider, spacing_control, timelines
from eigenhouse.reports.parts import (
    Chart,
    Content,
    Page,
    Section,
    Spec,
    Variant,
    always,
    file_stem,
    variants,
)
from eigenhouse.reports.queries import Query, equal, same, select
from eigenhouse.reports.reader import Reader

_BY_DEPTH = {
    "r_q": MEAN_R_Q,
    "r_k": MEAN_R_K,
    "variance": Measure("mean_explained_variance", "PC0 explained variance", "purples"),
}


def pages(whole: Reader, model: Model) -> Iterator[Page]:
    for probe in model.probes:
        if len(model.checkpoints("qk_pca", probe)) > 1:
            yield _page(whole, model, probe)


def _page(whole: Reader, model: Model, probe: str) -> Page:
    reader = whole.narrowed([model.name], lambda key: key.probe == probe)
    stem = file_stem("training", model.name, probe)
    return Page("Training", stem, reader, partial(_content, model, probe), model.name, probe)


def _content(model: Model, probe: str, _: Reader) -> Content:
    checkpoints = model.checkpoints("qk_pca", probe)
    where = equal(model=model.name, probe=probe)
    return Content(
        model.name,
        f"The first joint component of queries and keys (PC0) over {len(checkpoints)} checkpoints.",
        [_means(model, checkpoints, where), _heads(checkpoints, where)],
    )


def _means(model: Model, checkpoints: Sequence[Checkpoint], where: Sequence[str]) -> Section:
    def spaced(draw: Callable[[Timeline], Spec]) -> list[Variant]:
        return variants(
            "spacing", {name: draw(timeline) for name, timeline in timelines(checkpoints).items()}
        )

    def in_order(columns: str, view: str = "pc0_by_checkpoint", order: str = "ordinal") -> list[Query]:
        return [select(f"checkpoint, phase, step, n_heads, {columns}", view, where, order)]

    panels = [
        Chart(
            "variance",
            "Variance on the first component",
            "The line is the mean over heads, the band is one standard deviation either side, and any dashed "
            "lines divide phases.",
            spaced(lambda timeline: charts.variance(timeline, model.colour)),
            in_order("mean_explained_variance, sd_explained_variance"),
        ),
        Chart(
            "correlations",
            "Correlation with position",
            "The queries’ sign is made positive, so keys below zero move against them.",
            spaced(charts.correlations),
            in_order("mean_r_q, mean_r_k"),
            half=True,
        ),
        Chart(
            "head-types",
            "Head types",
            HEAD_TYPES_GUIDE,
            spaced(charts.head_types),
            in_order("head_type, share", "head_types_by_checkpoint", "ordinal, head_type"),
            half=True,
        ),
    ]
    return Section("Means over heads", panels, [spacing_control(checkpoints)])


def _heads(checkpoints: Sequence[Checkpoint], where: Sequence[str]) -> Section:
    even = Timeline(tuple(checkpoints))
    columns = ", ".join(measure.column for measure in _BY_DEPTH.values())
    by_depth = Chart(
        "by-depth",
        "Where in the model it happens",
        "Each column is a checkpoint, with the first layers at the bottom; a blank row has no measured head.",
        variants("measure", {key: charts.depth_heatmap(even, m) for key, m in _BY_DEPTH.items()}),
        [
            select(
                f"checkpoint, depth_bin, position_by_depth.n_heads, {columns}",
                "position_by_depth inner join checkpoints using (model, checkpoint)",
                where,
                "ordinal, depth_bin",
            )
        ],
        half=True,
        controls=[choice("measure", "Show", [Option(key, m.title) for key, m in _BY_DEPTH.items()])],
        figure_for_each="measure",
    )
    heads = select(
        "checkpoint, layer, head, r_q, r_k, head_type",
        "head_taxonomy",
        where,
        "layer, head",
        matches=same("checkpoint"),
        split=["checkpoint"],
    )
    at_checkpoint = Chart(
        "portrait",
        "Every head at one checkpoint",
        "Each dot is a head, and the grid lines are the borders between head types.",
        always(portrait()),
        [heads],
        half=True,
        controls=[checkpoint_slider(checkpoints)],
    )
    return Section("By depth and by head", [by_depth, at_checkpoint])

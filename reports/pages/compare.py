"""Models side by side, each at its last checkpoint, on one probe."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from eigenhouse.reports.charts import compare as charts
from eigenhouse.reports.charts.common import HEAD_TYPES_GUIDE, MEAN_R_K, MEAN_R_Q, Measure
from eigenhouse.reports.controls import Option, choice, options
from eigenhouse.reports.inventory import Model, in_model_order, probes_by_reach
from eigenhouse.reports.parts import Chart, Content, Page, Section, always, file_stem, variants
from eigenhouse.reports.provenance import unlike_probes
from eigenhouse.reports.queries import Query, among, equal, same, select
from eigenhouse.reports.reader import Reader
from eigenhouse.warehouse.jobs import JobKey

Last = Mapping[Model, str]  # the checkpoint that each model is shown at
_MOST_COMPONENTS = 10
_ROLES = {
    "r_q": MEAN_R_Q,
    "r_k": MEAN_R_K,
    "abs_r_k": Measure("mean_abs_r_k", "Mean |r_k|"),
    "separation": Measure("mean_qk_separation", "Mean Q–K separation", "purples", None, ".1f"),
}
_FORECASTS = {"rope_only_r_q": "r_q", "rope_only_r_k": "r_k", "rope_only_explained_variance": "PC0 variance"}


def pages(whole: Reader, models: Sequence[Model]) -> Iterator[Page]:
    """Yield a page for each probe. Weights need no probe, so they are on all, or on one of their own."""
    weighed = _last(models, "weight_spectra", None)
    probes: Sequence[str | None] = probes_by_reach(models)
    for probe in probes or ([None] if weighed else []):
        probed = _last(models, "qk_pca", probe)
        jobs = {(model.name, name, probe) for model, name in probed.items()}
        jobs |= {(model.name, name, None) for model, name in weighed.items()}
        reader = whole.narrowed({name for name, _, _ in jobs}, partial(_is_among, jobs))
        content = partial(_content, probed, weighed, probe)
        yield Page("Models compared", file_stem("compare", probe), reader, content, probe=probe)


def _last(models: Sequence[Model], table: str, probe: str | None) -> Last:
    return {model: stored[-1].name for model in models if (stored := model.checkpoints(table, probe))}


def _is_among(jobs: set[tuple[str, str, str | None]], key: JobKey) -> bool:
    return (key.model, key.checkpoint, key.probe) in jobs


def _at(last: Last) -> str:
    return among("model, checkpoint", [(model.name, name) for model, name in last.items()])


def _drawn(reader: Reader, last: Last, query: Query) -> list[Model]:
    """Return the models that have rows."""
    names = reader.distinct(query.stored, "model")
    return [model for model in last if model.name in names]


def _content(probed: Last, weighed: Last, probe: str | None, reader: Reader) -> Content:
    lead = "Each model at its last measured checkpoint."
    sections = []
    if probe is not None:
        where = [*equal(probe=probe), _at(probed)]
        lead += unlike_probes(reader, where)
        sections += [
            _position(reader, probed, where),
            _heads(probed, where),
            *_control(reader, probed, where),
        ]
    sections += _weights(reader, weighed)
    return Content("Models compared", lead, sections)


def _position(reader: Reader, last: Last, where: Sequence[str]) -> Section:
    models = list(last)

    def by_depth(measure: Measure, title: str, guide: str) -> Chart:
        columns = f"model, checkpoint, depth_bin, n_heads, {measure.column}"
        query = select(columns, "position_by_depth", where, "model, depth_bin")
        name = measure.column.removeprefix("mean_").replace("_", "-")
        return Chart(
            f"{name}-by-depth",
            title,
            guide,
            always(charts.depth_heatmap(models, measure)),
            [query],
            half=True,
        )

    def roles(columns: str) -> Query:
        shown = [*where, f"pc < {_MOST_COMPONENTS}"]
        return select(f"model, checkpoint, pc, n_heads, {columns}", "component_roles", shown, "model, pc")

    variance = roles("mean_explained_variance")
    n_components = 1 + max(reader.distinct(variance.stored, "pc"), default=0)
    return Section(
        "Position in queries and keys",
        [
            by_depth(
                MEAN_R_Q,
                "Queries, by depth",
                "The darker a cell, the more closely queries follow token position along the first joint "
                "component (PC0); a dash is a depth with no measured head.",
            ),
            by_depth(
                MEAN_R_K,
                "Keys, by depth",
                "Blue keys move along PC0 with the queries as position grows; red keys move against them.",
            ),
            Chart(
                "component-roles",
                "What each component does",
                "A component may follow position (`r_q`, `r_k`), or hold queries and keys apart.",
                variants(
                    "role",
                    {key: charts.component_heatmap(models, m, n_components) for key, m in _ROLES.items()},
                ),
                [roles(", ".join(measure.column for measure in _ROLES.values()))],
                half=True,
                controls=[choice("role", "Show", [Option(key, m.title) for key, m in _ROLES.items()])],
                figure_for_each="role",
            ),
            Chart(
                "variance-by-component",
                "Variance by component",
                "A steep line means that a few directions hold most of the variance, which includes the gap "
                "between the mean query and the mean key.",
                always(charts.variance_by_component(models)),
                [variance],
                half=True,
            ),
        ],
    )


def _heads(last: Last, where: Sequence[str]) -> Section:
    models = list(last)
    portraits = Chart(
        "portraits",
        "Queries against keys, head by head",
        "Each dot is a head’s correlation with position on PC0, and the grid lines are the borders between "
        "head types.",
        always(charts.portraits(models)),
        [select("model, layer, head, r_q, r_k, head_type", "head_taxonomy", where, "model, layer, head")],
    )
    types = Chart(
        "head-types",
        "Head types",
        HEAD_TYPES_GUIDE,
        always(charts.head_types(models)),
        [select("model, head_type, n_heads, share", "head_types_by_checkpoint", where, "model, head_type")],
    )
    return Section("Heads", [portraits, types])


def _control(reader: Reader, last: Last, where: Sequence[str]) -> Iterator[Section]:
    columns = "model, n_heads, measured_r_q, rope_only_r_q, measured_r_k, rope_only_r_k"
    measured = select(columns, "forecast_by_context", [*where, "not is_forecast"], "model")
    if not (models := _drawn(reader, last, measured)):
        return
    panels = [
        Chart(
            "against-rope",
            "Measured against RoPE only",
            "A filled dot is measured, and an open one is what rotation would give if the vectors before it "
            "ignored position.",
            always(charts.against_control(models)),
            [measured],
            half=True,
        )
    ]
    columns = f"model, context_length, is_forecast, {', '.join(_FORECASTS)}"
    by_length = select(columns, "forecast_by_context", where, "model, context_length")
    if True in reader.distinct(by_length.stored, "is_forecast"):
        lengths = reader.distinct(by_length.stored, "context_length")
        specs = {
            key: charts.forecast(models, key, f"RoPE-only {name}", lengths)
            for key, name in _FORECASTS.items()
        }
        panels.append(
            Chart(
                "forecast",
                "Forecast by context length",
                "What rotation alone would give at the probe’s length and at others: a correlation "
                "rises while PC0’s rotary pairs turn through a short arc, and falls once they go round.",
                variants("forecast", specs),
                [by_length],
                half=True,
                controls=[choice("forecast", "Show", [Option(*item) for item in _FORECASTS.items()])],
                figure_for_each="forecast",
            )
        )
    yield Section("How much is rotation alone", panels)


def _weights(reader: Reader, last: Last) -> Iterator[Section]:
    if not last:
        return
    measure = Measure("mean_normalized_participation_ratio", "Share of dimensions used", "greens")
    query = select(
        f"model, checkpoint, matrix, depth_bin, n_matrices, mean_participation_ratio, {measure.column}",
        "dimensionality_by_depth",
        [_at(last), "starts_with(matrix, 'W_')", "is_update is not true"],
        "model, matrix, depth_bin",
        matches=same("matrix"),
    )
    if models := _drawn(reader, last, query):
        matrices = options(in_model_order(reader.distinct(query.stored, "matrix")))
        chart = Chart(
            "dimensionality-by-depth",
            "Participation ratio by depth",
            "Each cell is the participation ratio over the matrix’s smaller side, so 1 is a flat spectrum; "
            "compare like shapes, since a random square matrix gives 0.72 and a thin one nearly 1.",
            always(charts.depth_heatmap(models, measure, "n_matrices")),
            [query],
            controls=[choice("matrix", "Matrix", matrices)],
            figure_for_each="matrix",
        )
        yield Section("Weights", [chart])

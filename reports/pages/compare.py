"""Models side by side, each at its last checkpoint, on one probe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from eigenhouse.reports.charts import compare as charts
from eigenhouse.reports.charts.heatmap import DEPTHS, N_BINS, WITH_DEPTH, components, heatmap
from eigenhouse.reports.charts.keys import Measure
from eigenhouse.reports.layout.controls import Option, choice
from eigenhouse.reports.layout.glossary import HEAD_TYPES_GUIDE
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Page, Section, variants
from eigenhouse.reports.pages.choosing import model_controls
from eigenhouse.reports.pages.reasons import NO_GEOMETRY, NO_ROPE
from eigenhouse.reports.pages.sharing import at, of_model
from eigenhouse.reports.reading.inventory import Last, Model, in_model_order, last_with, probes_by_reach
from eigenhouse.reports.reading.metadata import Metadata
from eigenhouse.reports.reading.provenance import unlike_probes
from eigenhouse.reports.reading.queries import Match, Query, equal, literal
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey

_MOST_COMPONENTS = 10
_ROLES = {
    "r_q": Measure("mean_r_q", "Mean r_q"),
    "r_k": Measure("mean_r_k", "Mean r_k", "redblue", (-1, 1)),
    "abs_r_k": Measure("mean_abs_r_k", "Mean |r_k|"),
    "separation": Measure("mean_qk_separation", "Mean Q–K separation", "purples", None, ".1f"),
}
# The kinds of mean in `position_by_depth`, by what their columns have after `mean_`. PC0's have nothing.
_BASES = {
    "pc0": ("On PC0", "The published measure, which includes the gap and rotation."),
    "centred": ("Centred", "Without the gap between queries and keys."),
    "rope_only": ("RoPE only", "What rotation alone would give. A model without it has no row."),
    "excess": ("Excess", "PC0’s correlation less what rotation alone would give."),
    "excess_centred": ("Centred excess", "What neither the gap nor rotation explains."),
}
_FORECASTS = {"rope_only_r_q": "r_q", "rope_only_r_k": "r_k", "rope_only_explained_variance": "PC0 variance"}
_SHOWN = Match("model", "models", many=True)
_NOT_THESE = "None of the models that are shown has this."
_LATEST = """(model, checkpoint) in (
        select model, arg_max(checkpoint, ordinal) from jobs inner join checkpoints using (model, checkpoint)
        where {} group by model
    )"""
_Select = Callable[..., Query]
_WHICH = ["only", "order", "from"]
_chart = partial(Chart, about=["probe", *_WHICH], empty=_NOT_THESE)


def pages(survey: Survey) -> Iterator[Page]:
    """Yield a page for each probe. Weights need no probe, so they are on all, or on one of their own."""
    weighed = last_with(survey.models, "weight_spectra")
    probes: Sequence[str | None] = probes_by_reach(survey.models)
    for probe in probes or ([None] if weighed else []):
        probed = last_with(survey.models, "qk_pca", probe)
        jobs = {(model.name, name, probe) for model, name in probed.items()}
        jobs |= {(model.name, name, None) for model, name in weighed.items()}
        content = partial(_content, list({**probed, **weighed}), probed, probe, survey.metadata)
        yield Page("Models compared", "compare", survey.reader.of_jobs(jobs), content, probe=probe)


def _at_last(table: str, where: Sequence[str]) -> _Select:
    """Return `select` for the models that are shown. Its SQL finds their last checkpoints in `table`."""
    latest = _LATEST.format(" and ".join([f"list_contains(tables, {literal(table)})", *where]))

    def query(columns: str, view: str, order: str, *more: str, matches: Sequence[Match | str] = ()) -> Query:
        columns, conditions = f"model, checkpoint, {columns}", [*where, latest, *more]
        return of_model(columns, view, conditions, order, matches=[_SHOWN, *matches])

    return query


def _content(
    models: Sequence[Model], probed: Last, probe: str | None, metadata: Metadata, reader: Reader
) -> Content:
    lead = "Each model at its last measured checkpoint."
    if probe is None:
        why = "No model was run on a probe. Ingest them again without `--only weights`."
        sections = [Section("", [Absent("Position in queries and keys", why)])]
    else:
        lead += unlike_probes(reader, [*equal(probe=probe), at(probed)])
        query = _at_last("qk_pca", equal(probe=probe))
        sections = [_controlled(reader, query), _position(reader, query), _heads(query)]
    sections.append(_weights(reader, _at_last("weight_spectra", [])))
    shared = [choice("probe", "", [probe] if probe else []), *model_controls(reader, models, metadata)]
    return Content(lead, sections, shared=shared)


def _controlled(reader: Reader, query: _Select) -> Section:
    measured = ("Measured", "measured_r_q", "measured_r_k")
    control = ("RoPE only", "rope_only_r_q", "rope_only_r_k")
    published = ("On PC0", "mean_r_q", "mean_r_k")
    centred = ("Centred", "mean_centred_r_q", "mean_centred_r_k")
    rotated = ", ".join(["n_heads", *measured[1:], *control[1:]])
    both = "pc0_by_checkpoint inner join geometry_by_checkpoint as geometry using (model, checkpoint, probe)"
    panels: list[Chart | Absent] = [
        _chart(
            "against-centred",
            "With and without the gap",
            "The gap between queries and keys can raise PC0’s correlation or hide it. Where the open dot "
            "lies farther from 0, the gap hides it.",
            query(", ".join(["geometry.n_heads", *published[1:], *centred[1:]]), both, "model"),
            charts.pairs(published, centred),
            missing=NO_GEOMETRY,
        ),
        _chart(
            "against-rope",
            "Measured against RoPE only",
            "An open dot is what rotation would give if the vectors before it ignored position. A model "
            "without RoPE has no row.",
            query(rotated, "forecast_by_context", "model", "not is_forecast"),
            charts.pairs(measured, control),
            missing=NO_ROPE,
        ),
        _forecast(reader, query),
    ]
    return Section("What lies behind the correlation with position", panels)


def _forecast(reader: Reader, query: _Select) -> Chart | Absent:
    by_length = query(
        f"context_length, is_forecast, {', '.join(_FORECASTS)}", "forecast_by_context", "context_length"
    )
    title = "Forecast by context length"
    if True not in (kinds := reader.distinct(by_length.stored, "is_forecast")):
        return Absent(title, "None was asked for. Ingest with `--forecast LENGTH`." if kinds else NO_ROPE)
    lengths = reader.distinct(by_length.stored, "context_length")
    specs = {key: charts.forecast(key, f"RoPE-only {name}", lengths) for key, name in _FORECASTS.items()}
    return _chart(
        "forecast",
        title,
        "What rotation alone would give at the probe’s length and at others: a correlation "
        "rises while PC0’s rotary pairs turn through a short arc, and falls once they go round.",
        by_length,
        variants("forecast", specs),
        controls=[choice("forecast", "Show", _FORECASTS)],
        figure_for_each="forecast",
    )


def _position(reader: Reader, query: _Select) -> Section:
    reader.keep("position_by_depth")
    prefixes = {key: "mean" if key == "pc0" else f"mean_{key}" for key in _BASES}
    means = {key: [f"{prefix}_r_q", f"{prefix}_r_k"] for key, prefix in prefixes.items()}
    depths = {}
    for key, of_sides in means.items():
        rows = query(
            f"depth_bin, {N_BINS}, n_heads, {', '.join(f'{c}, {c}_se' for c in of_sides)}",
            WITH_DEPTH("position_by_depth"),
            "depth_bin",
            *[f"coalesce({', '.join(of_sides)}) is not null"] * (key != "pc0"),
        )
        if len(reader.table(rows.stored)):
            depths[key] = replace(rows, when={"basis": [key]})

    def by_depth(side: int, title: str, guide: str) -> Chart:
        name = ("r_q", "r_k")[side]
        colours = {
            key: _ROLES["r_k"]._replace(column=means[key][side], title=f"Mean {name}") for key in depths
        }
        return _chart(
            f"{name.replace('_', '-')}-by-depth",
            title,
            guide,
            list(depths.values()),
            variants("basis", {key: heatmap(charts.MODELS, DEPTHS, m) for key, m in colours.items()}),
            about=["probe", "basis", *_WHICH],
        )

    columns = ", ".join(["mean_explained_variance", *(measure.column for measure in _ROLES.values())])
    roles = query(f"pc, n_heads, {columns}", "component_roles", "pc", f"pc < {_MOST_COMPONENTS}")
    across = components(1 + max(reader.distinct(roles.stored, "pc"), default=0))
    offered = {key: m for key, m in _ROLES.items() if reader.distinct(roles.stored, m.column)}
    panels = [
        by_depth(
            0,
            "Queries, by depth",
            "The mean correlation of queries with token position. A cell is a tenth of the layers, or one "
            "layer of a shallow model, and a dash has no measured head.",
        ),
        by_depth(
            1,
            "Keys, by depth",
            "The same for keys. Unless an excess is shown, blue keys move with the queries as position "
            "grows, and red keys against them.",
        ),
        _chart(
            "component-roles",
            "What each component does",
            "A component may follow position (`r_q`, `r_k`), or hold queries and keys apart.",
            roles,
            variants("role", {key: heatmap(charts.MODELS, across, m) for key, m in offered.items()}),
            controls=[choice("role", "Show", [Option(key, m.title) for key, m in offered.items()])],
            figure_for_each="role",
        ),
        _chart(
            "variance-by-component",
            "Variance by component",
            "A steep line means that a few directions hold most of the variance, which includes the gap "
            "between the mean query and the mean key.",
            roles,
            charts.variance_by_component(),
        ),
    ]
    title = "Position in queries and keys"
    if not offered:
        return Section(title, [Absent(title, "No head has a defined component.")])
    bases = [Option(key, label, meaning=meaning) for key, (label, meaning) in _BASES.items() if key in depths]
    return Section(title, panels, [choice("basis", "By depth, show", bases)])


def _heads(query: _Select) -> Section:
    portraits = _chart(
        "portraits",
        "Queries against keys, head by head",
        "Each dot is a head’s correlation with position on PC0, and the grid lines are the borders between "
        "head types.",
        query("layer, head, r_q, r_k, head_type", "head_taxonomy", "layer, head", "head_type is not null"),
        charts.portraits(),
        half=False,
    )
    rows = query("head_type, n_heads, share", "head_types_by_checkpoint", "head_type")
    types = _chart("head-types", "Head types", HEAD_TYPES_GUIDE, rows, charts.head_types(), half=False)
    return Section("Heads", [portraits, types])


def _weights(reader: Reader, query: _Select) -> Section:
    measure = Measure("mean_normalized_participation_ratio", "Share of dimensions used", "greens")
    rows = query(
        f"matrix, depth_bin, {N_BINS}, n_matrices, mean_participation_ratio, {measure.column}",
        WITH_DEPTH("dimensionality_by_depth"),
        "matrix, depth_bin",
        "starts_with(matrix, 'W_')",
        "is_update is not true",
        matches=["matrix"],
    )
    chart = _chart(
        "dimensionality-by-depth",
        "Participation ratio by depth",
        "Each cell is the participation ratio over the matrix’s smaller side, so 1 is a flat spectrum; "
        "compare like shapes, since a random square matrix gives 0.72 and a thin one nearly 1.",
        rows,
        heatmap(charts.MODELS, DEPTHS, measure, "n_matrices"),
        half=False,
        controls=[choice("matrix", "Matrix", in_model_order(reader.distinct(rows.stored, "matrix")))],
        about=["matrix", *_WHICH],
        figure_for_each="matrix",
        missing="No weights of a known layout are stored, but for adapters’ updates.",
    )
    return Section("Weights", [chart])

"""One model's activations over training, on one probe."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import training as charts
from eigenhouse.reports.charts.heads import portrait
from eigenhouse.reports.charts.keys import SCALES
from eigenhouse.reports.charts.logs import strip
from eigenhouse.reports.charts.timeline import TIME
from eigenhouse.reports.layout.controls import choice, follower
from eigenhouse.reports.layout.glossary import HEAD_TYPES_GUIDE
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Page, Section, Variant, variants
from eigenhouse.reports.pages.curves import OF_SPECTRA
from eigenhouse.reports.pages.incidents import incidents_table
from eigenhouse.reports.pages.logs import NO_LOG, Logs
from eigenhouse.reports.pages.measures import least_values, offered, stored
from eigenhouse.reports.pages.reasons import NO_GEOMETRY, not_run
from eigenhouse.reports.pages.sharing import of_each, of_model, sharing, subject_controls
from eigenhouse.reports.pages.time_controls import checkpoint_slider, time_controls
from eigenhouse.reports.reading.inventory import Checkpoint, Model, names
from eigenhouse.reports.reading.queries import FINITE, Match, Query, literal, one_of, select
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.reports.reading.timeline import timeline
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.tables.measures import Measure

_OverTraining = Callable[..., Query]
# Colours span the values that occur, since a mean over a layer's heads seldom nears the end of a fixed scale.
_COLOURS = SCALES | {"share": SCALES["plain"]}
_HOW_COMBINED = "The mean over heads and layers, unless the key says otherwise."
_REPEATEDLY = "at two or more checkpoints"
_ROLES = {
    "max_previous_token": "Previous token",
    "max_induction": "Induction",
    "max_duplicate_token": "Duplicate token",
    "mean_first_token": "First token (mean)",
}


def pages(survey: Survey) -> Iterator[Page]:
    """Yield a page for each probe. Other measures of weights than spectra are on all, or on their own."""
    measures = [m for m in survey.reader.measures if m.group not in OF_SPECTRA]
    of_weights = [m for m in measures if "probe" not in m.origin.keys]
    for alike in sharing(survey.models):
        repeated = {key for key, checkpoints in alike[0].results.items() if checkpoints[1:]}
        probes: list[str | None] = [p for p in alike[0].probes if any(of == p for _, of in repeated)]
        if not probes and any((m.source, None) in repeated for m in of_weights):
            probes = [None]
        for probe in probes:
            reads = partial(_is_read, probe, {m.analyzer for m in of_weights})
            content = partial(_content, survey, alike, probe, measures)
            reader = survey.reader.narrowed(names(alike), reads)
            yield Page("Training", "training", reader, content, names(alike), probe, lists_probes=bool(probe))


def _is_read(probe: str | None, of_weights: set[str], key: JobKey) -> bool:
    return key.analyzer in of_weights if key.probe is None else key.probe == probe


def _content(
    survey: Survey, models: Sequence[Model], probe: str | None, measures: Sequence[Measure], reader: Reader
) -> Content:
    survey.metadata.lend(reader, models)
    results = {m: {table: at for (table, of), at in m.results.items() if of == probe} for m in models}
    longest = {model: max(tables.values(), key=len) for model, tables in results.items()}
    repeated = {table for table, checkpoints in results[models[0]].items() if checkpoints[1:]}
    where = [f"probe = {literal(probe)}"]

    def curve(columns: str, view: str, order: str = "ordinal") -> Query:
        return of_model(f"model, checkpoint, phase, step, {columns}", view, where, order)

    first = [_logged(Logs(survey.metadata, models)), *(_of_the_pass(repeated, curve) if probe else [])]
    gone_wrong = incidents_table(reader, survey.incidents, models, of_one_model=True)
    sections = [
        Section("", gone_wrong),
        Section("", first, time_controls(models, survey.metadata.series)),
        _any_measure(reader, models, probe, measures, bool(gone_wrong)),
    ]
    if "qk_pca" in repeated:
        sections.append(_position(curve, {model: results[model]["qk_pca"] for model in models}, where))
    else:
        why = not_run("position_pca", _REPEATEDLY)
        sections.append(Section("", [Absent("Position in queries and keys", why)]))
    what = "What the model does on this probe" if probe else "What was measured of the weights"
    leads = {model.name: f"{what}, over {len(longest[model])} checkpoints." for model in models}
    return Content(leads, sections, shared=subject_controls(models, probe), about=["model", "probe"])


def _any_measure(
    reader: Reader,
    models: Sequence[Model],
    probe: str | None,
    declared: Sequence[Measure],
    has_incidents: bool,
) -> Section:
    """Return a chosen measure over the whole model, and layer by layer."""
    where = [f"probe = {literal(probe)}"]
    if of_weights := {c.source for m in declared if "probe" not in m.origin.keys for c in m.curves}:
        where = [f"({where[0]} or (probe is null and {one_of('source', sorted(of_weights))}))"]
    where.append("depth_bin is null")
    reader.keep("curves", " and ".join(where))
    least = least_values(reader, "curves")
    # A measure may have curves of other names, such as `max_induction`.
    renamed = {m.name: [curve.name for curve in m.summaries] for m in declared if m.summaries}
    least |= {name: least[curves[0]] for name, curves in renamed.items() if curves[0] in least}
    measures = stored(declared, least)
    lines = {m.name: charts.chosen_measure(log=m.scale == "log") for m in measures}
    on_probe = f"(probe = {literal(probe)} or probe is null)"
    reader.keep("layer_measures", f"{on_probe} and {one_of('measure', lines)}")
    of_layers = {m.name: m.scale for m in stored(declared, least_values(reader, "layer_measures"))}
    whole = of_model(
        f"model, checkpoint, phase, step, measure, curve_label(source, measure) as label, {FINITE}",
        "curves",
        where,
        "measure, ordinal",
        matches=["model", Match("measure", "measure_curves", many=True)],
    )
    by_layer = of_model(
        f"model, checkpoint, layer, measure, {FINITE}",
        "layer_measures",
        [on_probe],
        "ordinal, layer",
        matches=["model", "measure"],
        split=["model", "measure"],
    )
    crosses = of_model(
        "model, checkpoint, step, layer, kind, measure",
        "incidents",
        [one_of("model", names(models)), "layer is not null", on_probe],
        "place",
        name="incidents",
    )
    places = {tuple(row.values()) for row in reader.rows("select distinct model, checkpoint from curves")}
    columns = {m: [c for c in m.timeline if (m.name, c.name) in places] for m in models}
    cells = {name: charts.layer_heatmap(_COLOURS[of_layers.get(name, "plain")]) for name in lines}
    chart = partial(Chart, about=["measure"])
    panels = [
        chart("measure", "Over the whole model", _HOW_COMBINED, whole, variants("measure", lines)),
        chart(
            "by-depth",
            "Where in the model it happens",
            "Each column is a checkpoint, with the first layer at the bottom."
            + " A cross is the start of an incident, in any measure." * has_incidents,
            [by_layer, *[crosses] * has_incidents],
            variants("measure", cells),
            controls=[of_each("columns", {m: timeline(at, margin=0.5) for m, at in columns.items() if at})],
            empty="This measure is of the whole model.",
        ),
    ]
    likeliest = ["logit_spread"] * has_incidents + ["effective_rank", "r_q"]
    default = next((name for name in likeliest if name in lines), None)
    controls = [
        choice("measure", "Show", offered(measures), default, travels_as="measure"),
        follower("measure_label", "measure", {m.name: m.label for m in measures}),
        follower("measure_curves", "measure", {name: renamed.get(name, [name]) for name in lines}),
    ]
    return Section("Any measure", panels, controls)


def _logged(logs: Logs) -> Chart | Absent:
    title = "What was logged"
    if not logs.choices:
        return Absent(title, logs.caveats or NO_LOG)
    specs = [
        Variant(TIME.stacked([strip("rows", log=log, is_last=True, is_alone=True)], "rows_title"), when)
        for when, log in logs.states("rows")
        if log is not None
    ]
    controls, empty = logs.controls("rows", "Show", -1), "Choose a column, if this model has a log."
    return Chart("logged", title, logs.caveats, logs.query("rows"), specs, controls=controls, empty=empty)


def _of_the_pass(repeated: set[str], curve: _OverTraining) -> Iterator[Chart | Absent]:
    losses = {"loss": "All tokens", "early_loss": "First tenth", "late_loss": "Last tenth"}
    loss = Chart(
        "loss",
        "Loss on the probe",
        "Next-token cross-entropy. The more the end of the context gains on its start, the more the model "
        "uses what came before.",
        curve(", ".join(losses), "loss_by_checkpoint"),
        charts.lines("Loss in nats", *losses.items()),
    )
    yield loss if "probe_loss" in repeated else Absent(loss.title, not_run("loss", _REPEATEDLY))
    of_attention = [
        Chart(
            "roles",
            "Attention roles",
            "The score of the head that is strongest in each role, which is where a new circuit shows first.",
            curve(", ".join(_ROLES), "attention_by_checkpoint"),
            charts.lines("Share of attention", *_ROLES.items(), from_zero=True),
        ),
        Chart(
            "max-logit",
            "The spread of attention logits",
            "The most by which a logit exceeds the mean of its row, in any head. A spread that keeps growing "
            "can make training unstable.",
            curve("logit_spread", "attention_by_checkpoint"),
            charts.lines("Spread of logits", ("logit_spread", "Spread of logits"), log=True),
        ),
        Chart(
            "plasticity",
            "Plasticity",
            "Mean plasticity of heads, for queries early and late in the context.",
            curve("early_plasticity, late_plasticity", "plasticity_by_checkpoint"),
            charts.lines("Plasticity", ("early_plasticity", "Early"), ("late_plasticity", "Late")),
        ),
    ]
    why = not_run("attention", _REPEATEDLY)
    yield from (chart if "head_attention" in repeated else Absent(chart.title, why) for chart in of_attention)


def _position(
    curve: _OverTraining, checkpoints: dict[Model, list[Checkpoint]], where: Sequence[str]
) -> Section:
    correlations = partial(charts.lines, "Mean correlation with position", from_zero=True)
    heads = select(
        "model, checkpoint, layer, head, r_q, r_k, head_type",
        "head_taxonomy",
        where,
        "layer, head",
        matches=["model", "checkpoint"],
        split=["model", "checkpoint"],
    )
    panels = [
        Chart(
            "correlations",
            "Correlation with position",
            "These are on PC0. The queries’ sign is made positive, so keys below zero move against them.",
            curve("n_heads, mean_r_q, mean_r_q_se, mean_r_k, mean_r_k_se", "pc0_by_checkpoint"),
            correlations(("mean_r_q", "Queries"), ("mean_r_k", "Keys")),
        ),
        Chart(
            "centred",
            "The same, without the gap",
            "Queries and keys are each centred first, which changes no attention weight.",
            curve("n_heads, mean_centred_r_q, mean_centred_r_k", "geometry_by_checkpoint"),
            correlations(("mean_centred_r_q", "Queries"), ("mean_centred_r_k", "Keys")),
            missing=NO_GEOMETRY,
        ),
        Chart(
            "variance",
            "Variance on the first component",
            "The share of a head’s variance that is on PC0, which includes the gap.",
            curve("n_heads, mean_explained_variance, sd_explained_variance", "pc0_by_checkpoint"),
            charts.variance(),
        ),
        Chart(
            "head-types",
            "Head types",
            HEAD_TYPES_GUIDE,
            curve("n_heads, head_type, share", "head_types_by_checkpoint", "ordinal, head_type"),
            charts.head_types(),
        ),
        Chart(
            "portrait",
            "Every head at one checkpoint",
            "Each dot is a head, and the grid lines are the borders between head types.",
            heads,
            portrait(),
            controls=checkpoint_slider(checkpoints),
            about=["checkpoint"],
        ),
    ]
    return Section("Position in queries and keys", panels)

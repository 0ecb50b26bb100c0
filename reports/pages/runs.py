"""Many runs on one axis, grouped by their settings, and against how they ended."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from eigenhouse.reports.charts import runs as charts
from eigenhouse.reports.charts.palette import ordered_colours
from eigenhouse.reports.layout.controls import (
    Control,
    Option,
    choice,
    follower,
    following,
    hidden,
    log_switch,
)
from eigenhouse.reports.layout.parts import (
    Absent,
    Chart,
    Content,
    Page,
    Section,
    Spec,
    Table,
    Variant,
    on_scales,
)
from eigenhouse.reports.pages.curves import KEY, POINT, TITLE, Curve, read_curves
from eigenhouse.reports.pages.incidents import incidents_table
from eigenhouse.reports.reading.columns import score_kind
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.metadata import Metadata
from eigenhouse.reports.reading.queries import FINITE, Match, literal, one_of, select
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.reports.reading.timeline import spacings

_BY_RUN = ""  # no setting has an empty name
_WHOLE = "all"
_TOP = 10
_MOST_SKETCHES = 500_000  # distances hold them all in memory at once, at 1 kB each
_RUNS = Match("model", "runs", many=True)
_STRETCH = "coalesce(phase, '') as stretch"
# The heads' participation ratios would repeat the curves of each kind of matrix.
_OFFERED = ["depth_bin is null", "source <> 'weight_spectra'"]
_NOT_MOVEMENT = "source not in ('movement_by_checkpoint', 'weight_movement')"
_NO_SETTINGS = "No setting has 2 to 20 values among these runs. Add some with `eigenhouse ingest metadata`."
_NO_OUTCOMES = "That needs a score or a logged number of three runs, from `eigenhouse ingest metadata`."


def pages(survey: Survey) -> Iterator[Page]:
    if sum(model.is_run for model in survey.models) > 1 or survey.metadata.series or survey.metadata.outcomes:
        yield Page("Runs", "runs", survey.reader.narrowed(names(survey.models)), partial(_content, survey))


def _content(survey: Survey, reader: Reader) -> Content:
    models, metadata = survey.models, survey.metadata
    metadata.lend(reader, models)
    is_large = reader.rows("select count(*) as n from weight_spectra")[0]["n"] > _MOST_SKETCHES
    reader.keep("curves", " and ".join([*_OFFERED, *[_NOT_MOVEMENT] * is_large]))
    curves = read_curves(reader, metadata)
    lead = "One measure at a time, for every run that has it and the setting that gives the colours."
    if is_large:
        lead += (
            f" With over {_MOST_SKETCHES:,} matrices, the distance moved is only on each run's Changes page."
        )
    if not curves:
        return Content(lead, [Section("", [Absent("Every run", "No curve has a value.")])])
    having = {name: set().union(*levels.values()) for name, levels in metadata.settings.items()}
    settings = [
        Option(name, name, {"curve": [key for key, curve in curves.items() if curve.models & of_setting]})
        for name, of_setting in having.items()
    ]
    grouped = set().union(*having.values())

    def interest(curve: Curve) -> tuple[int, ...]:
        n_runs = len(curve.models & grouped if grouped else curve.models)
        return curve.is_curve, n_runs, curve.is_logged, score_kind(curve.title) == "loss"

    first = max(curves.values(), key=interest)
    controls = [
        choice("curve", "Measure", [Option(key, curve.label) for key, curve in curves.items()], first.key),
        follower("measure", "curve", {key: curve.title for key, curve in curves.items()}),
        choice("setting", "Colour by", [*settings, Option(_BY_RUN, "Run")], says="by {}"),
        *_colourings(models, metadata, curves),
        choice("axis", "Axis", charts.AXES, default_of="first_axis"),
        log_switch("scale", label="Log values"),
    ]
    panels = [
        _every_run(metadata, curves, _layers(reader, {} if is_large else curves)),
        _groups(metadata),
        *_outcomes(reader, metadata, curves),
    ]
    gone_wrong = Section("", incidents_table(reader, survey.incidents, models, of_one_model=False))
    return Content(f"{lead} {metadata.left_out}".strip(), [gone_wrong, Section("", panels, controls)])


def _colourings(models: Sequence[Model], metadata: Metadata, curves: dict[str, Curve]) -> list[Control]:
    """Return what follows from a curve and a setting: the runs that have both, their colours, and an axis."""
    # Where a run's steps restart or are unknown, the axis starts as the checkpoints' numbers.
    unordered = {model.name for model in models if model.is_run and spacings(model.timeline) == ["even"]}
    found: dict[str, list[Option]] = {"runs": [], "palette": [], "first_axis": []}
    for alike in following("curve", {key: [sorted(c.models), c.is_placed] for key, c in curves.items()}):
        having, is_placed = set(alike.value[0]), alike.value[1]
        runs = [model for model in models if model.name in having]
        palettes = {_BY_RUN: charts.palette({m.label: [m.name] for m in runs}, [m.colour for m in runs])}
        for setting, levels in metadata.settings.items():
            colours = dict(zip(levels, ordered_colours(len(levels)), strict=True))
            groups = {level: sorted(having & set(of)) for level, of in levels.items() if having & set(of)}
            if groups:
                palettes[setting] = charts.palette(
                    groups, [colours[level] for level in groups], f"{setting} "
                )
        for setting, palette in palettes.items():
            axis = "even" if is_placed and unordered & set(palette["models"]) else "linear"
            for name, value in zip(found, (palette["models"], palette, axis), strict=True):
                found[name].append(Option(value, when={**alike.when, "setting": [setting]}))
    return [hidden(name, offered) for name, offered in found.items()]


def _drawn(draw: Callable[..., Spec], axes: Mapping[str, list[str]]) -> list[Variant]:
    return [one for axis in axes for one in on_scales("scale", partial(draw, axis), {"axis": axes[axis]})]


def _layers(reader: Reader, curves: dict[str, Curve]) -> dict[str, list[int]]:
    """Return the layers of each curve that is also known layer by layer."""
    wanted = {curve.of_layers: key for key, curve in curves.items() if curve.of_layers}
    if not wanted:
        return {}
    reader.keep("layer_measures", one_of("measure", sorted({measure for measure, _ in wanted})))
    rows = reader.rows(
        "select measure, probe, list(distinct layer) as layers from layer_measures group by all order by 1, 2"
    )
    return {wanted[at]: row["layers"] for row in rows if (at := (row["measure"], row["probe"])) in wanted}


def _every_run(metadata: Metadata, curves: dict[str, Curve], layers_of: dict[str, list[int]]) -> Chart:
    of_curve = partial(select, order="model, place, step", matches=["curve", _RUNS], split=["curve"])
    logged = [key for key, curve in curves.items() if curve.is_logged]
    measured = [key for key in curves if key not in logged]
    queries = [
        of_curve(
            f"{KEY}, model, {_STRETCH}, step, ordinal as place, {FINITE}",
            "curves",
            ["depth_bin is null"],
            when={"curve": measured, "of_layer": [_WHOLE]},
            store_only=[one_of("curve", measured)],
        )
    ]
    if logged:
        columns = f"table_name || '.' || name as curve, model, {_STRETCH}, step, place, {FINITE}"
        queries.append(of_curve(columns, metadata.source, [], when={"curve": logged}))
    layers = sorted({layer for its in layers_of.values() for layer in its})
    offered = [
        Option(n, f"Layer {n}", {"curve": [k for k in layers_of if n in layers_of[k]]}) for n in layers
    ]
    controls = [
        choice("of_layer", "Of", [Option(_WHOLE, "The whole model"), *offered], says="{}" * bool(layers))
    ]
    if layers:
        places = {key: curves[key].of_layers or ("", None) for key in layers_of}
        controls += [
            follower("layer_measure", "curve", {key: measure for key, (measure, _) in places.items()}),
            follower("layer_probe", "curve", {key: probe or "" for key, (_, probe) in places.items()}),
        ]
        of_layer = [
            Match("measure", "layer_measure"),
            Match("probe", "layer_probe", or_null=True),
            Match("layer", "of_layer"),
            _RUNS,
        ]
        queries.append(
            of_curve(
                f"measure, probe, layer, model, {_STRETCH}, step, ordinal as place, {FINITE}",
                "layer_measures",
                [],
                when={"of_layer": layers},
                matches=of_layer,
                split=["measure"],
            )
        )
    return Chart(
        "every-run",
        "Every run",
        "Point at a line to name its run. Logs are at their own steps, thinned so that spikes survive. An "
        "axis of steps leaves out checkpoints that have none, and draws each phase as a line of its own. A "
        "log scale leaves out values of 0 or less.",
        queries,
        _drawn(charts.every_run, {axis: [axis] for axis in charts.AXES}),
        controls=controls,
        about=["curve", "of_layer", "setting"],
    )


def _groups(metadata: Metadata) -> Chart | Absent:
    title = "Mean and spread by setting"
    if not metadata.settings:
        return Absent(title, _NO_SETTINGS)
    query = select(
        f"{KEY}, setting, setting_text, {_STRETCH}, step, n_runs, n_not_finite, mean, sd",
        "curves_by_setting",
        [*_OFFERED, "step is not null"],
        "setting_text, stretch, step",
        when={"setting": list(metadata.settings)},
        matches=["curve", "setting"],
        split=["curve", "setting"],
        store_only=[one_of("setting", metadata.settings)],
    )
    return Chart(
        "groups",
        title,
        "This is of whole models. Runs meet at the steps of their checkpoints, where a log gives its last "
        "value. A point is over the runs that have a finite value there. An open dot leaves out runs that "
        "went NaN, which flatters it.",
        query,
        _drawn(charts.groups, {"linear": ["linear", "even"], "log": ["log"]}),
        about=["curve", "setting"],
        empty="Colour by a setting that these runs have, to group them.",
        missing="The checkpoints of the runs with settings have no steps.",
    )


def _outcomes(
    reader: Reader, metadata: Metadata, curves: dict[str, Curve]
) -> Iterator[Chart | Table | Absent]:
    title = "Against an outcome"
    if not metadata.outcomes:
        yield Absent(title, _NO_OUTCOMES)
        return
    reader.keep("model_outcomes", one_of("name", metadata.outcomes))
    calls = {outcome: f"outcome_correlations({literal(outcome)})" for outcome in metadata.outcomes}
    stops, lasts = [], []
    for name, call in calls.items():
        reader.answer(call)
        correlated = {tuple(row.values()) for row in reader.rows(f"select {KEY}, {POINT} from {call}")}
        points = {
            key: [point for point in curve.points if (key, point) in correlated]
            for key, curve in curves.items()
        }
        for alike in following("curve", points):
            stops += [Option(point, point, {**alike.when, "outcome": [name]}) for point in alike.value]
            lasts += stops[-1:] if alike.value else []
    at_point = partial(select, matches=["curve", "point"], split=["curve"])
    of_outcome = partial(select, name="outcomes", matches=[Match("name", "outcome")])
    queries = [
        at_point(f"{KEY}, {POINT}, model, value", "curves", [*_OFFERED, "isfinite(value)"], "model"),
        of_outcome("model, name, value as outcome", "model_outcomes", ["isfinite(value)"], "model"),
    ]
    for name, call in calls.items():
        columns = f"{KEY}, {POINT}, n_runs, r, spearman"
        queries.append(
            at_point(columns, call, _OFFERED, "point", name="correlation", when={"outcome": [name]})
        )
    yield Chart(
        "outcome",
        title,
        "Each dot is a run: its measure at one step, and how it ended. A grey one lacks the setting. Runs "
        "that differ in a setting often differ in both, so a high r shows no cause.",
        queries,
        charts.against_outcome(),
        controls=[
            choice("outcome", "Outcome", metadata.outcomes, says="against {}"),
            hidden("last_point", lasts),
            Control("point", "Measured at", stops, default_of="last_point"),
        ],
        about=["curve", "point", "outcome"],
        empty="That needs three runs with this outcome, which differ in this measure at one step.",
    )
    headings = {"label": "Measure", "point": "At", "n_runs": "Runs", "r": "r", "spearman": "Rank r"}
    strongest = f"round(least(abs(r), abs(spearman)), 9) desc, curve, point limit {_TOP}"
    for number, (name, call) in enumerate(calls.items(), 1):
        columns = f"{KEY}, concat_ws(' on ', {TITLE}, probe) as label, {POINT}, n_runs, r, "
        columns += "round(spearman, 9) as spearman"
        yield Table(
            f"correlations-{number}",
            f"What goes with {name}",
            f"The {_TOP} that are strongest both in r and in the ranks’ r, since one stray run can make r "
            "alone high. Click one to draw it. Among many measures and few runs, some are high by chance.",
            select(columns, call, _OFFERED, strongest),
            headings,
            clicks=["curve", "point"],
            when={"outcome": [name]},
            half=True,
        )

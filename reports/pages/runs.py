"""Many runs on one axis, grouped by their settings, and against how they ended."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from eigenhouse.reports.charts import runs as charts
from eigenhouse.reports.charts.palette import FAINT, ordered_colours
from eigenhouse.reports.columns import score_kind
from eigenhouse.reports.controls import (
    Control,
    Option,
    choice,
    following,
    hidden,
    labelled,
    log_switch,
    options,
)
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.metadata import Metadata
from eigenhouse.reports.pages.curves import KEY, POINT, TITLE, Curve, read_curves
from eigenhouse.reports.pages.logs import FINITE
from eigenhouse.reports.pages.sharing import names
from eigenhouse.reports.parts import Absent, Chart, Content, Page, Section, Spec, Table, Variant, always
from eigenhouse.reports.queries import Match, literal, same, select
from eigenhouse.reports.reader import Reader
from eigenhouse.reports.templating import count
from eigenhouse.reports.timeline import spacings

_BY_RUN = ""  # no setting has an empty name
_TOP = 20
_STRETCH = "coalesce(phase, '') as stretch"
_NO_SETTINGS = "No setting divides these runs. Add their hyperparameters with `eigenhouse ingest metadata`."
_NO_OUTCOMES = "That needs a score or a logged number of three runs, from `eigenhouse ingest metadata`."


def pages(whole: Reader, models: Sequence[Model], metadata: Metadata) -> Iterator[Page]:
    if sum(model.is_run for model in models) > 1 or metadata.series or metadata.outcomes:
        yield Page("Runs", "runs", whole.narrowed(names(models)), partial(_content, models, metadata))


def _content(models: Sequence[Model], metadata: Metadata, reader: Reader) -> Content:
    metadata.lend(reader, models)
    reader.keep("curves", "depth_bin is null")
    curves = read_curves(reader, metadata)
    lead = f"One measure at a time, for all {count(len(models), 'model')} of this report that have it."
    if not curves:
        return Content("Runs", lead, [Section("", [Absent("Every run", "No curve has a value.")])])
    first = max(
        curves.values(), key=lambda c: (c.is_curve, len(c.models), c.is_logged, score_kind(c.title) == "loss")
    )
    settings = [*options(metadata.settings), Option(_BY_RUN, "Run")]
    controls = [
        choice("curve", "Measure", [Option(key, curve.label) for key, curve in curves.items()], first.key),
        hidden("measure", following("curve", {key: curve.title for key, curve in curves.items()})),
        choice("setting", "Colour by", settings, says="by {}"),
        hidden("palette", _palettes(models, metadata, curves)),
        *_axis_controls(models, curves),
    ]
    panels = [_every_run(metadata, curves), _groups(metadata), *_outcomes(reader, metadata, curves)]
    return Content("Runs", f"{lead} {metadata.left_out}".strip(), [Section("", panels, controls)])


def _palettes(models: Sequence[Model], metadata: Metadata, curves: dict[str, Curve]) -> list[Option]:
    """Return a colouring for each setting and curve, whose key lists only what is drawn."""
    palettes = []
    for alike in following("curve", {key: sorted(curve.models) for key, curve in curves.items()}):
        drawn = set(alike.value)
        runs = [model for model in models if model.name in drawn]
        by_run = charts.palette(
            {model.label: [model.name] for model in runs}, [model.colour for model in runs]
        )
        palettes.append(Option(by_run, when={**alike.when, "setting": [_BY_RUN]}))
        for setting, levels in metadata.settings.items():
            colours = dict(zip(levels, ordered_colours(len(levels)), strict=True)) | {"not set": FAINT}
            unset = drawn.difference(*levels.values())
            groups = {level: sorted(drawn & set(of)) for level, of in (levels | {"not set": unset}).items()}
            groups = {level: group for level, group in groups.items() if group}
            palette = charts.palette(groups, [colours[level] for level in groups], f"{setting} ")
            palettes.append(Option(palette, when={**alike.when, "setting": [setting]}))
    return palettes


def _axis_controls(models: Sequence[Model], curves: dict[str, Curve]) -> list[Control]:
    """Where a run's steps restart or are unknown, the axis starts as the checkpoints' numbers."""
    unordered = {model.name for model in models if model.is_run and spacings(model.timeline) == ["even"]}
    starts = {
        key: "even" if curve.models & unordered and curve.is_placed else "linear"
        for key, curve in curves.items()
    }
    axes = Control("axis", "Axis", labelled(charts.AXES), default_of="first_axis")
    return [hidden("first_axis", following("curve", starts)), axes, log_switch("scale", label="Log values")]


def _drawn(draw: Callable[..., Spec], axes: Mapping[str, list[str]]) -> list[Variant]:
    return [
        Variant(draw(axis, log=scale == "log"), {"axis": chosen, "scale": [scale]})
        for axis, chosen in axes.items()
        for scale in ("linear", "log")
    ]


def _every_run(metadata: Metadata, curves: dict[str, Curve]) -> Chart:
    of_curve = partial(select, order="model, place, step", matches=same("curve"), split=["curve"])
    logged = [key for key, curve in curves.items() if curve.is_logged]
    measured = [key for key in curves if key not in logged]
    queries = [
        of_curve(
            f"{KEY}, model, {_STRETCH}, step, ordinal as place, {FINITE}",
            "curves",
            ["depth_bin is null"],
            when={"curve": measured},
            store_only=[f"curve in ({literal(measured)})"],
        )
    ]
    if logged:
        columns = f"table_name || '.' || name as curve, model, {_STRETCH}, step, place, {FINITE}"
        queries.append(of_curve(columns, metadata.source, [], when={"curve": logged}))
    return Chart(
        "every-run",
        "Every run",
        "Point at a line to name its run. Logs are at their own steps, thinned so that spikes survive. An axis "
        "of steps leaves out checkpoints that have none, and draws each phase as a line of its own.",
        _drawn(charts.every_run, {axis: [axis] for axis in charts.AXES}),
        queries,
        half=True,
        about=["curve", "setting"],
    )


def _groups(metadata: Metadata) -> Chart | Absent:
    title = "Mean and spread by setting"
    if not metadata.settings:
        return Absent(title, _NO_SETTINGS)
    query = select(
        f"{KEY}, setting, setting_text, {_STRETCH}, step, n_runs, mean, sd",
        "curves_by_setting",
        ["depth_bin is null", "step is not null"],
        "setting_text, stretch, step",
        when={"setting": list(metadata.settings)},
        matches=same("curve", "setting"),
        split=["curve", "setting"],
        store_only=[f"setting in ({literal(metadata.settings)})"],
    )
    return Chart(
        "groups",
        title,
        "Runs meet at the steps of their checkpoints, where a log gives its last value. The band is the spread "
        "between runs, which one run alone does not have.",
        _drawn(charts.groups, {"linear": ["linear", "even"], "log": ["log"]}),
        [query],
        half=True,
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
    reader.keep("model_outcomes", f"name in ({literal(metadata.outcomes)})")
    calls = {outcome: f"outcome_correlations({literal(outcome)})" for outcome in metadata.outcomes}
    for call in calls.values():
        reader.answer(call, reader.table(f"from {call}"))
    at_point = partial(select, matches=same("curve", "point"), split=["curve"])
    whole = ["depth_bin is null"]
    queries = [
        at_point(
            f"{KEY}, {POINT}, model, value",
            "curves",
            [*whole, "isfinite(value)", "model in (select model from model_outcomes)"],
            "model",
        ),
        select(
            "model, name, value as outcome",
            "model_outcomes",
            ["isfinite(value)"],
            "model",
            name="outcomes",
            matches=[Match("name", "outcome")],
        ),
        *(
            at_point(
                f"{KEY}, {POINT}, n_runs, r",
                call,
                whole,
                "point",
                name="correlation",
                when={"outcome": [name]},
            )
            for name, call in calls.items()
        ),
    ]
    points = {key: curve.points for key, curve in curves.items() if curve.points}
    stops = [
        Option(point, point, alike.when) for alike in following("curve", points) for point in alike.value
    ]
    yield Chart(
        "outcome",
        title,
        "Each dot is a run: its measure at one step, and how it ended. Runs that differ in a setting often "
        "differ in both, so a high r shows no cause.",
        always(charts.against_outcome()),
        queries,
        half=True,
        controls=[
            choice("outcome", "Outcome", options(metadata.outcomes), says="against {}"),
            hidden("last_point", following("curve", {key: found[-1] for key, found in points.items()})),
            Control("point", "Measured at", stops, default_of="last_point"),
        ],
        about=["curve", "point", "outcome"],
        empty="No run with this outcome has this measure at a checkpoint.",
    )
    headings = {"label": "Measure", "point": "At", "n_runs": "Runs", "r": "r", "spearman": "Spearman"}
    for number, (name, call) in enumerate(calls.items(), 1):
        columns = f"{KEY}, concat_ws(' on ', {TITLE}, probe) as label, {POINT}, n_runs, r, spearman"
        yield Table(
            f"correlations-{number}",
            f"What goes with {name}",
            f"The {_TOP} strongest correlations across runs; click one to draw it. Among many measures and few "
            "runs, some are high by chance.",
            select(columns, call, whole, f"round(abs(r), 9) desc, curve, point limit {_TOP}"),
            headings,
            ["curve", "point"],
            {"outcome": [name]},
            half=True,
        )

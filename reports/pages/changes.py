"""What changed in one model: from its bases, and along its run."""

from collections.abc import Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import changes as charts
from eigenhouse.reports.charts.training import lines
from eigenhouse.reports.layout.controls import log_switch
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Page, Section, on_scales
from eigenhouse.reports.pages.curves import TITLE
from eigenhouse.reports.pages.pair import pair_sections
from eigenhouse.reports.pages.path import path_panel
from eigenhouse.reports.pages.sharing import of_model, sharing, subject_controls
from eigenhouse.reports.pages.time_controls import time_controls
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import one_of
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.warehouse.querying.metadata_views import metadata_tables
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.tables.training import RECORDED_METRICS

_MOST_TRANSITIONS = 40
# A name that two probes or tables have says which it is from.
_LABEL = f"{TITLE} || if(is_shared, ' (' || coalesce(probe, source) || ')', '')"
_NO_SKETCHES = "These checkpoints have no sketches that differ. The `weight_movement` view says why."
_NO_DIFF = "No update is stored. Add one with `eigenhouse ingest diff TUNED --base BASE`."


def pages(survey: Survey) -> Iterator[Page]:
    page, models = partial(Page, "Changes", "changes"), survey.models
    for model in (model for model in models if model.pairs):
        # Any of the report's models may be a base, whose heads are compared.
        reader = survey.reader.narrowed(names(models), partial(_is_needed, model))
        yield page(reader, partial(_content, [model], models), [model.name], weight=10**9)
    for group in sharing([model for model in models if model.is_run and not model.pairs]):
        reader = survey.reader.narrowed(names(group))
        yield page(reader, partial(_content, group, models), names(group), weight=len(group[0].timeline))


def _is_needed(model: Model, key: JobKey) -> bool:
    # A base's movement is from its own first checkpoint.
    bases = [pair for pair in model.pairs if pair.base_model == key.model]
    return key.model == model.name or any(
        key.probe is None or key.checkpoint == p.base_checkpoint for p in bases
    )


def _content(models: Sequence[Model], everyone: Sequence[Model], reader: Reader) -> Content:
    has_pairs = bool(models[0].pairs)
    sections = pair_sections(reader, models[0], everyone) if has_pairs else []
    if models[0].is_run:
        sections.append(_run(reader, models))
    if not has_pairs:
        sections.append(Section("", [Absent("The exact update, head by head", _NO_DIFF)]))
    parts = ["from its base"] * has_pairs + ["along its run"] * models[0].is_run
    lead = f"How far the model moved {' and '.join(parts)}."
    return Content(lead, sections, shared=subject_controls(models), about=["model"])


def _run(reader: Reader, models: Sequence[Model]) -> Section:
    ours = one_of("model", names(models))
    reader.keep("movement_by_checkpoint", ours)
    moved = of_model(
        "model, checkpoint, phase, step, speed, relative_distance_from_first, "
        "relative_distance_from_previous",
        "movement_by_checkpoint",
        ["relative_distance_from_first is not null"],
        "ordinal",
        store_only=[ours],
    )
    distances = {
        "relative_distance_from_first": "From the first",
        "relative_distance_from_previous": "From the previous",
    }
    speed = partial(lines, "Relative change a step", ("speed", "Speed"))
    has_speed = bool(reader.distinct(moved.stored, "speed"))
    panels = [
        Chart(
            "distance",
            "Distance moved",
            "The relative change of all the weights, from their sketches.",
            moved,
            lines("Relative change", *distances.items(), from_zero=True),
            missing=_NO_SKETCHES,
        ),
        Chart(
            "speed",
            "Speed",
            "The change since the previous checkpoint, over the steps between. A longer interval hides more "
            "of the back and forth, so compare like intervals. A phase’s first checkpoint has none.",
            moved,
            on_scales("speed_scale", speed),
            controls=[log_switch("speed_scale", is_on=True)],
        )
        if has_speed
        else Absent("Speed", "That needs checkpoints with steps, and with sketches."),
        _transitions(reader, ours),
        path_panel(reader, models),
    ]
    return Section("Along the run", panels, time_controls(models, {}))


def _transitions(reader: Reader, ours: str) -> Chart:
    logged = {
        table.name: [c.name for c in table.columns] for table in metadata_tables(reader.snapshot.manifests)
    }
    logged[RECORDED_METRICS.name] = ["loss", "eval_loss"]
    columns = sorted({name for listed in logged.values() for name in listed})
    column = "regexp_replace(measure, '( [(][^(]*=.*[)])+$', '')"  # without a `(split=eval)`
    curve_name = "regexp_replace(measure, ' [(].*', '')"  # without a `(mean)`
    # A measure with a mean and a largest is drawn by the largest, where a new circuit shows first.
    curves = [m.curves[-1] for m in reader.measures if m.is_headline]
    drawn = [curve.name for curve in curves]
    # DuckDB would compute every other source too, before it could tell that none of its curves is wanted.
    reader.keep("curves", one_of("source", sorted({*logged, *(curve.source for curve in curves)})))
    wanted = f"if({one_of('source', logged)}, {one_of(column, columns)},\n"
    wanted += f"        {one_of(curve_name, drawn)}\n"
    wanted += "        and (matrix is null or starts_with(matrix, 'W_')))"
    source = (
        f"(\n    select *, count(*) over (partition by model, measure, matrix) > 1 as is_shared\n"
        f"    from transitions where {wanted}\n"
        "    qualify row_number() over (partition by model order by net_share desc, source, measure, probe, "
        f"matrix) <= {_MOST_TRANSITIONS}\n)"
    )
    query = of_model(
        f"model, {_LABEL} as curve, phase, half_step, half_checkpoint, previous_step, first_value, "
        "last_value, net_share",
        source,
        ["coalesce(half_step::varchar, half_checkpoint) is not null"],
        "phase_place, half_step, natural_order(half_checkpoint), curve",
        store_only=[ours],
    )
    return Chart(
        "transitions",
        "What moves first",
        "When each curve is first halfway from its first value to its last. The move fell between that point "
        f"and the one before. At most {_MOST_TRANSITIONS} are drawn; the `transitions` view has all.",
        query,
        charts.transitions(),
        missing="No curve ends at another value than it began at.",
    )

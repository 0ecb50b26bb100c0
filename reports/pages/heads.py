"""One model's heads, all together and one at a time, at its last checkpoint on one probe."""

from collections.abc import Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import heads as charts
from eigenhouse.reports.charts.keys import SCALES
from eigenhouse.reports.layout.controls import Control, Option, choice, follower
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Numbers, Page, Section, Table, variants
from eigenhouse.reports.pages.effects import effect_panels
from eigenhouse.reports.pages.measures import by_group, group, least_values, offered, stored
from eigenhouse.reports.pages.one_head import AT, head_panels
from eigenhouse.reports.pages.reasons import NO_GEOMETRY, NO_HEAD_WEIGHTS, NO_PROBE, not_run
from eigenhouse.reports.pages.sharing import at, of_each, of_model, sharing, subject_controls
from eigenhouse.reports.reading.inventory import Last, Model, last_with, names
from eigenhouse.reports.reading.queries import Match, equal, literal, one_of, select
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.reports.reading.sides import Side, head_tables
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.warehouse.basics.names import quote_name
from eigenhouse.warehouse.tables.measures import Measure

_TOP, _TOP_OF_MANY = 20, 5
# The most positional first, as ingests sample them.
_HEADS = """
select model, layer, head, n_layers, n_heads, max(kv_head) as kv_head
from (
    from head_measures union all by name select model, checkpoint, layer, head, kv_head from head_patterns
)
inner join checkpoints using (model, checkpoint) group by all
order by max(value) filter (measure = 'position_strength') desc nulls last, layer, head, model
"""


def pages(survey: Survey) -> Iterator[Page]:
    """Yield a page for each probe. A model without one has a page of its heads' weights."""
    tables, page = head_tables(survey.reader), partial(Page, "Heads", "heads")
    for alike in sharing(survey.models):
        probes: list[str | None] = [probe for probe in alike[0].probes if _last(alike, tables, probe)]
        if not probes and alike[0].shape.n_heads and _last(alike, tables, None):
            probes = [None]
        for probe in probes:
            last = _last(alike, tables, probe)
            reader = reader_of_heads(survey.reader, [Side(*shown, probe) for shown in last.items()])
            # A tab opens the probe that has most kinds of result.
            weight = sum(of == probe for _, of in alike[0].results)
            content = partial(_content, last, probe)
            yield page(reader, content, names(last), probe, weight, lists_probes=bool(probe))


def _last(models: Sequence[Model], tables: Sequence[str], probe: str | None) -> Last:
    return next(filter(None, (last_with(models, table, probe) for table in tables)), {})


def reader_of_heads(whole: Reader, sides: Sequence[Side]) -> Reader:
    """Return a reader of the jobs that `head_measures` needs for those checkpoints and probes."""
    models = {side.model for side in sides}
    jobs = {(model.name, name, of) for model, name, probe in sides for of in (None, probe)}
    # A matrix's movement is from the first checkpoint that has it, and `--layers` may differ along a run.
    places = {(m.name, c.name): n for m in models for n, c in enumerate(m.timeline)}
    weighed = [job for job in whole.snapshot.manifests if job.key.probe is None and job.key[:2] in places]
    weighed.sort(key=lambda job: -places[str(job.key.model), str(job.key.checkpoint)])
    firsts = {(job.key.model, job.key.analyzer, repr(job.settings)): job.key for job in weighed}
    jobs |= {(str(key.model), str(key.checkpoint), None) for key in firsts.values()}
    return whole.of_jobs(jobs)


def _content(last: Last, probe: str | None, reader: Reader) -> Content:
    on_probe = f"({equal(probe=probe)[0]} or probe is null)" if probe else "probe is null"
    reader.keep("head_measures", f"{at(last)} and {on_probe}")
    heads = reader.rows(_HEADS)
    unpaired = {row["model"] for row in heads if row["kv_head"] is None}
    leads = {
        model.name: f"What is known of each head, at checkpoint {name}."
        + " Which keys a query head attends with is not stored, so keys are those of the same number."
        * (model.name in unpaired)
        for model, name in last.items()
    }
    shared = [*subject_controls(last, probe), of_each("checkpoint", last)]
    page = partial(Content, leads, shared=shared, about=["model", "checkpoint", "probe"])
    if not heads:
        why = "No result of a single head is defined here." if probe else NO_HEAD_WEIGHTS
        return page([Section("", [Absent("Every head", why)])])
    measures = stored(reader.measures, least_values(reader, "head_measures"))
    tables = list(_tables(reader.measures, measures, [on_probe], probe))
    if probe:
        tables.append(_top(equal(probe=probe), _TOP if len(last) == 1 else _TOP_OF_MANY))
    titles = {table.id: table.title for table in tables if isinstance(table, Table)}
    if not next(iter(last)).checkpoints("head_pca", probe):
        titles.pop("top", None)
    sections = [
        Section("", _map(heads, measures, [on_probe], probe) if measures else []),
        Section("", tables, [choice("table", "Rank heads by", titles)]),
        Section("Which heads matter", list(effect_panels(reader, equal(probe=probe))) if probe else []),
        Section("The chosen head", head_panels(reader, last, probe)),
    ]
    return page(sections, shared=[*shared, *_controls(last, heads)])


def _controls(last: Last, heads: Sequence[Row]) -> list[Control]:
    layers_of: dict[int, set[int]] = {}
    for row in sorted(heads, key=lambda row: row["head"]):
        layers_of.setdefault(row["head"], set()).add(row["layer"])
    layers = [Option(layer, str(layer)) for layer in sorted({row["layer"] for row in heads})]
    numbers = [Option(head, str(head), {"layer": sorted(layers)}) for head, layers in layers_of.items()]
    first = {row["model"]: row for row in heads[::-1]}
    top = {model: first[model.name] for model in last if model.name in first}
    kv_head_of = {
        row["head"]: row["head"] if row["kv_head"] is None else row["kv_head"] for row in heads[::-1]
    }
    return [
        of_each("top_layer", {model: row["layer"] for model, row in top.items()}),
        of_each("top_head", {model: row["head"] for model, row in top.items()}),
        Control("layer", "Layer", layers, says="layer {}", default_of="top_layer", travels_as="layer"),
        Control("head", "Head", numbers, says="head {}", default_of="top_head", travels_as="head"),
        follower("kv_head", "head", kv_head_of),
    ]


def _map(
    heads: Sequence[Row], measures: Sequence[Measure], where: Sequence[str], probe: str | None
) -> list[Chart | Numbers]:
    """Return the map, and the chosen head's numbers. The two share their stored rows."""
    n_layers, n_heads = (
        max(max(row[f"n_{n}s"] or 0, 1 + row[n]) for row in heads) for n in ("layer", "head")
    )
    specs = {m.name: charts.head_map(SCALES[m.scale], n_layers, n_heads) for m in measures}
    colours = offered(measures)
    at_last = partial(of_model, order="layer, head", matches=AT)
    columns = "model, checkpoint, layer, head, kv_head, measure, value, se"
    values = partial(at_last, columns, "head_measures", where, order="layer, head, measure")
    queries = [values(when={"colour": list(specs)}, matches=[*AT, Match("measure", "colour")])]
    if probe:
        on_probe = equal(probe=probe)
        if "r_q" in specs and "type" not in specs:
            colours.append(Option("type", "Head type"))
            specs["type"] = charts.head_map(None, n_layers, n_heads)
            typed, columns = [*on_probe, "head_type is not null"], "model, checkpoint, layer, head, head_type"
            queries.append(at_last(columns, "head_taxonomy", typed, when={"colour": ["type"]}))
        columns = "distinct model, checkpoint, layer, head"
        queries.append(at_last(columns, "qk_projections", on_probe, name="marked"))
    default = next((name for name in ("previous_token", "r_q") if name in specs), None)
    chart = Chart(
        "map",
        "Every head",
        "Click a head to see it below. A dot marks one with sampled tokens, and a dash has no value.",
        queries,
        variants("colour", specs),
        half=False,
        controls=[choice("colour", "Colour by", colours, default, travels_as="measure")],
        clicks=["layer", "head"],
        about=["colour"],
        figure_for_each="colour",
    )
    numbers, labels = values(matches=[*AT, "layer", "head"]), {m.name: m.label for m in measures}
    guide = "With ± 1 standard error, where one is stored."
    return [chart, Numbers("numbers", "Its numbers", guide, numbers, labels)]


def _tables(
    declared: Sequence[Measure], measures: Sequence[Measure], where: Sequence[str], probe: str | None
) -> Iterator[Table | Absent]:
    """Yield a table for each group, in the order of its first measure."""
    found = by_group(measures)
    for name, (first, *_) in by_group(m for m in declared if m.origin.level == "head").items():
        title, guide, missing = group(name)
        if name not in found:
            if name == "drift" and "position" in found:
                missing = NO_GEOMETRY
            if first.analyzer:  # a user's view has none to run
                needs_probe = probe is None and "probe" in first.origin.keys
                yield Absent(title, NO_PROBE if needs_probe else missing or not_run(first.analyzer))
            continue
        labels = {m.name: m.label for m in found[name]}
        columns = [f"max(value) filter (measure = {literal(n)}) as {quote_name(n)}" for n in labels]
        query = select(
            ",\n    ".join(["model, checkpoint, layer, head", *columns]),
            "head_measures",
            [*where, one_of("measure", labels)],
            f"{quote_name(found[name][0].name)} desc nulls last, layer, head",
            matches=AT,
            group_by="all",
        )
        guide = f"{guide} Click a heading to sort, and a row to choose that head.".strip()
        headings = {"layer": "Layer", "head": "Head"} | labels
        key = name if group(name).guide else f"of-{name}"  # a plugin's group may be named like a panel
        yield Table(key, title, guide, query, headings, clicks=["layer", "head"], when={"table": [key]})


def _top(where: Sequence[str], n_rows: int) -> Table:
    headings = {
        "rank": "Rank",
        "layer": "Layer",
        "head": "Head",
        "kind": "Side",
        "pca_dim": "Component",
        "correlation": "r",
        "correlation_se": "Standard error",
        "explained_variance_ratio": "Variance",
        "eigengap": "Eigengap",
        "barely_identified": "Caution",
    }
    columns = f"model, checkpoint, {', '.join(headings)}"
    return Table(
        "top",
        "Strongest single components",
        "These are from each side’s own PCA, and a key’s head is its KV head; a barely identified component "
        "may come out differently on another text.",
        select(columns, "top_correlations", [*where, f"rank <= {n_rows}"], "rank", matches=AT),
        headings,
        when={"table": ["top"]},
    )

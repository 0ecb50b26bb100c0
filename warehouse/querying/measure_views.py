"""Whatever measures are declared, as views with fixed columns.

The public views over them are SQL, in `sql/`. Only this step depends on which columns the measures are in.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from eigenhouse.sql import definitions
from eigenhouse.warehouse.basics.names import quote_name, quote_text
from eigenhouse.warehouse.querying.user_views import UserView
from eigenhouse.warehouse.storage.manifest import Manifest
from eigenhouse.warehouse.tables.built_in import SCHEMA, mentioned, results_behind, used_by
from eigenhouse.warehouse.tables.measures import Measure, Origin

_AGGREGATES = {
    "mean": "avg({})",
    "largest": "max({})",
    "median": "median({})",
    "last": "arg_max_null({}, layer)",
}
_TYPES = dict.fromkeys(("layer", "head", "kv_head"), "integer") | {"value": "double", "se": "double"}
_TYPES["n_heads"] = "bigint"


def measure_view(name: str, measures: Sequence[Measure], jobs: Iterable[Manifest]) -> str:
    """Return the query of one of `MEASURE_VIEWS`, for a warehouse that holds these jobs."""
    if name in _DECLARATIONS:
        return _DECLARATIONS[name](measures)
    by_origin: dict[Origin, list[Measure]] = {}
    for measure in measures:
        by_origin.setdefault(measure.origin, []).append(measure)
    parts = {origin: part for origin, its in by_origin.items() if (part := _VALUES[name](origin, its))}
    # DuckDB takes as long to plan a part that has no rows as one that has, so such parts are left out.
    # If none has rows, one stays, so that the view still has its columns.
    stored = {file.table.lower() for job in jobs for file in job.files}
    with_rows = [part for origin, part in parts.items() if _may_have_rows(origin, stored)]
    return "\nunion all\n".join(with_rows or list(parts.values())[:1])


def _may_have_rows(origin: Origin, stored_tables: set[str]) -> bool:
    if origin.relation.startswith("main."):  # the user's own
        return True
    return not results_behind(origin.relation.removeprefix(f"{SCHEMA}.")).isdisjoint(stored_tables)


def reads_measures(view: UserView, user_views: Mapping[str, UserView]) -> bool:
    """Whether a user's view may read the views of measures, however indirectly. It cannot also feed them."""
    built_in, seen = [*MEASURE_VIEWS, *definitions()], set()
    waiting = [view.name.lower()]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            if name in user_views:
                waiting += mentioned(user_views[name].definition.without_header, [*built_in, *user_views])
            if name in definitions():
                waiting += used_by(definitions()[name].statement, built_in)
    return not seen.isdisjoint(MEASURE_VIEWS)


def _of_heads(origin: Origin, measures: Sequence[Measure]) -> str | None:
    if origin.level != "head":
        return None
    rows = (_as_stored(measure) for measure in measures)
    return _long(origin, ("probe", "layer", "head", "kv_head"), rows)


def _of_layers(origin: Origin, measures: Sequence[Measure]) -> str | None:
    keys = ("probe", "layer")
    if origin.level == "layer":
        return _long(origin, keys, (_as_stored(measure) | {"n_heads": "null"} for measure in measures))
    if origin.level != "head":
        return None
    rows = (
        _as_stored(measure)
        | {"value": _combined(measure, measure.combine)}
        | {"se": "null", "n_heads": f"count({quote_name(measure.column)})"}
        for measure in measures
    )
    return _long(origin, keys, rows, is_grouped=True)


def _of_checkpoints(origin: Origin, measures: Sequence[Measure]) -> str:
    rows = (
        {
            "source": quote_text(curve.source),
            "measure": _name(origin, curve.name),
            "value": _combined(measure, curve.combine),
        }
        for measure in measures
        for curve in measure.curves
    )
    return _long(origin, ("probe", "matrix"), rows, is_grouped=origin.level != "checkpoint")


def _stored(origin: Origin, measures: Sequence[Measure]) -> str:
    names = ", ".join(quote_text(measure.name) for measure in measures)
    counts = ", ".join(f"count({quote_name(measure.column)})" for measure in measures)
    variant = f"{quote_name(origin.split_by)}::varchar" if origin.split_by else "null::varchar"
    return (
        f"select unnest([{names}]) as measure, variant, unnest(counts) as n_values "
        f"from (select {variant} as variant, [{counts}] as counts from {origin.relation} group by all)"
    )


def _as_stored(measure: Measure) -> dict[str, str]:
    return {
        "measure": _name(measure.origin, measure.name),
        "value": quote_name(measure.column),
        "se": quote_name(measure.error) if measure.error else "null",
    }


def _name(origin: Origin, name: str) -> str:
    """Return the SQL for a name such as `effect (mean)`, where a further key splits the measure."""
    if origin.split_by:
        return f"concat({quote_text(name)}, ' (' || {quote_name(origin.split_by)} || ')')"
    return quote_text(name)


def _combined(measure: Measure, how: str) -> str:
    column = quote_name(measure.column)
    if measure.origin.level == "checkpoint":
        return column
    return _AGGREGATES["mean" if (how, measure.origin.level) == ("last", "head") else how].format(column)


def _long(
    origin: Origin, keys: Sequence[str], rows: Iterable[Mapping[str, str]], *, is_grouped: bool = False
) -> str:
    """Return a query that turns a table with a column for each measure into one with a row for each.

    Each row of `origin`, or each group of them, becomes one row for each item of `rows`. An item maps the
    names of the new columns to the SQL for their values.
    Heads are combined first, while each measure is a column of its own, since that is much faster.
    """
    keys, rows = ["model", "checkpoint", *keys], list(rows)
    inner = [_typed(key if key in origin.keys else "null", key) + f" as {key}" for key in keys]
    outer = list(keys)
    for column in rows[0]:
        values = [_typed(row[column], column) for row in rows]
        # A constant lets DuckDB skip the whole table when a query asks for another source.
        if len(set(values)) == 1 and (len(rows) == 1 or column not in ("measure", "value")):
            inner.append(f"{values[0]} as _{column}")
            outer.append(f"_{column} as {column}")
        else:
            inner.append(f"[{', '.join(values)}] as _{column}")
            outer.append(f"unnest(_{column}) as {column}")
    groups = [*(key for key in keys if key in origin.keys), *filter(None, [origin.split_by])]
    group_by = f" group by {', '.join(map(quote_name, groups))}" if is_grouped else ""
    query = f"select {', '.join(outer)} from (select {', '.join(inner)} from {origin.relation}{group_by})"
    if origin.split_by:
        return query
    # This always holds, but it lets DuckDB skip the table when a query asks for a measure outside the range.
    names = ", ".join(row["measure"] for row in rows)
    return f"from ({query}) where measure between least({names}) and greatest({names})"


def _typed(sql: str, column: str) -> str:
    return f"{sql}::{_TYPES.get(column, 'varchar')}"


def _declared(measures: Sequence[Measure]) -> str:
    def row(m: Measure) -> str:
        texts = [m.name, m.source, m.analyzer, m.label, m.description, m.group, m.scale, m.combine]
        curves = ", ".join(quote_text(curve.name) for curve in m.curves)
        return f"({', '.join(map(quote_text, [*texts, m.origin.level]))}, {m.error is not None}, [{curves}])"

    return (
        f"select * from (values {', '.join(map(row, measures))}) as declared (measure, source, analyzer, "
        "label, description, measure_group, scale, combine, level, has_error, curve_names)"
    )


def _curves(measures: Sequence[Measure]) -> str:
    rows = (f"({', '.join(map(quote_text, curve))})" for measure in measures for curve in measure.curves)
    return f"from (values {', '.join(rows)}) as declared (declared_source, declared_name, combine, label)"


# The views that list the measures, stored or not.
_DECLARATIONS = {"internal.declared_measures": _declared, "internal.declared_curves": _curves}
# For each view of values, the function that gives one origin's part of it, or None if it has no part.
_VALUES: dict[str, Callable[[Origin, Sequence[Measure]], str | None]] = {
    "internal.measures_of_heads": _of_heads,
    "internal.measures_of_layers": _of_layers,
    "internal.measures_of_checkpoints": _of_checkpoints,
    "internal.stored_measures": _stored,
}
MEASURE_VIEWS = [*_DECLARATIONS, *_VALUES]

"""What the order of a log's rows says: which are one step, and which a run went back on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigenhouse.ingest.basics.progress import log
from eigenhouse.warehouse.querying.metadata_views import ABANDONED, is_measured
from eigenhouse.warehouse.tables.schema import Column

AFTER_TRAINING = "_after_training"
_NUMBERS = (pa.int64(), pa.float64())
_SUMMARY = "train_runtime"  # which the Trainer logs once, when training ends
_PLACE = "\n"  # a row's place in the log, under a name that no column has


def with_history(rows: pa.Table) -> pa.Table:
    """Merge the rows of one step where no value is lost, and mark those of abandoned branches."""
    if "step" not in rows.column_names:
        return rows
    steps, is_marked = rows["step"].fill_null(0).to_numpy(), ABANDONED in rows.column_names
    if not is_marked and (np.diff(steps) > 0).all():
        return rows
    others = [name for name in rows.column_names if name not in ("step", ABANDONED)]
    keys = [name for name in others if not is_measured(Column(name, "varchar", ""))]
    rows = rows.append_column(_PLACE, pa.arange(0, len(rows)))
    stepped = rows.select([*keys, _PLACE]).filter(rows["step"].is_valid())
    # The column of nulls gives `group_by` something to group on when the log has no keys.
    runs = stepped.append_column("\t", pa.nulls(len(stepped))).group_by([*keys, "\t"], use_threads=False)
    is_settled, parts = np.ones(len(rows), bool), []
    for members in runs.aggregate([(_PLACE, "list")])[f"{_PLACE}_list"]:
        own = members.values.to_numpy()
        if is_marked or (np.diff(steps[own]) <= 0).any():
            is_settled[own] = False
            parts.append(_one_run(rows.take(own), keys))
    rows = pa.concat_tables([rows.filter(is_settled), *parts], promote_options="default")
    rows = rows.sort_by(_PLACE).drop_columns(_PLACE)
    if ABANDONED in rows.column_names and not pc.any(rows[ABANDONED]).as_py():
        rows = rows.drop_columns(ABANDONED)
    return rows


def _one_run(rows: pa.Table, keys: list[str]) -> pa.Table:
    rows = _keeping_last_step(rows, keys)
    purges = np.zeros(len(rows), bool)
    if ABANDONED in rows.column_names:  # an event file's request to forget a step and all after it
        purges = rows[ABANDONED].fill_null(False).to_numpy()
        rows = rows.drop_columns(ABANDONED)
    if not purges.any():
        rows = _merged(rows, ["step"])
        purges = np.zeros(len(rows), bool)
    steps, abandoned = rows["step"].to_numpy(), np.zeros(len(rows), bool)
    for row in np.flatnonzero(purges):
        abandoned[:row] |= steps[:row] >= steps[row]
    numbers = [f.name for f in rows.schema if f.type in _NUMBERS and f.name not in (*keys, "step", _PLACE)]
    curves = sorted((np.flatnonzero(rows[name].is_valid().to_numpy()) for name in numbers), key=len)
    left = np.zeros(len(rows), bool)
    for curve in curves:
        left_by_curve = _left_behind(steps, curve)
        left |= left_by_curve
    # The last curve is the longest, and is taken for the training curve. If it never went back, then only
    # an evaluation was repeated, and the rows of training all stand.
    if curves and not left_by_curve.any():
        left[curves[-1]] = False
    abandoned |= left
    if not abandoned.any():
        return rows.filter(~purges)
    log.warning(
        "The log%s goes back to an earlier step, so the views leave out %d rows, from step %d to %d. The "
        "table keeps them, marked %s.",
        f" of {rows['model'][0]}" if "model" in keys else "",
        abandoned.sum(),
        steps[abandoned].min(),
        steps[abandoned].max(),
        ABANDONED,
    )
    return _merged(rows.append_column(ABANDONED, pa.array(abandoned)).filter(~purges), ["step", ABANDONED])


def _left_behind(steps: NDArray[np.int64], curve: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return which rows are abandoned where one column's steps go back. `curve` lists that column's rows."""
    abandoned, own = np.zeros(len(steps), bool), steps[curve]
    returns = np.flatnonzero(np.diff(own) < 0) + 1
    if not len(returns) or 3 * len(returns) > len(own):
        return abandoned  # rows that go back so often are in no order
    is_repeat = np.ones(len(own), bool)
    is_repeat[np.unique(own, return_index=True)[1]] = False
    # Steps that were sorted as text, as in 100, 1000, 200, also go back, though the run never did.
    as_text = own.astype(str)
    is_in_order_of_time = 5 * len(returns) <= len(own) and (as_text[:-1] > as_text[1:]).any()
    for at in returns:
        # A step that was not logged before is a return only if the log then goes on from it.
        goes_on = own[0] < own[at] and at + 1 < len(own) and own[at] < own[at + 1]
        if is_repeat[at] or (is_in_order_of_time and goes_on):
            first = at - 1
            while first and own[first] >= own[at] and own[first - 1] <= own[first]:
                first -= 1
            # Other columns lose only what they logged beside this one's abandoned rows.
            stretch = slice(curve[first], curve[at])
            abandoned[stretch] |= steps[stretch] > own[at]
    # A longer branch from before an earlier return is abandoned too.
    if abandoned.any():
        lowest_later = np.minimum.accumulate(np.where(is_repeat, own, own.max())[::-1])[::-1]
        abandoned[curve] |= own > lowest_later
    return abandoned


def _keeping_last_step(rows: pa.Table, keys: list[str]) -> pa.Table:
    """Move values that were logged after training, and differ from the last step's, to columns of their own.

    After its summary, the Trainer may load its best weights and evaluate them under the last step's number.
    """
    summary = next((name for name in rows.column_names if name.endswith(_SUMMARY)), None)
    if summary is None or not len(ends := np.flatnonzero(rows[summary].is_valid().to_numpy())):
        return rows
    steps = rows["step"].to_numpy()
    is_later = np.arange(len(rows)) > ends[-1]
    at_end = steps == steps[ends[-1]]
    for name in [name for name in rows.column_names if name not in (*keys, "step", _PLACE, ABANDONED)]:
        values, is_given = rows[name], at_end & rows[name].is_valid().to_numpy()
        is_disputed = (is_given & ~is_later).any() and len(values.filter(is_given).unique()) > 1
        if (
            is_disputed
            and (moved := is_given & is_later).any()
            and name + AFTER_TRAINING not in rows.schema.names
        ):
            rows = rows.set_column(rows.column_names.index(name), name, pc.if_else(moved, None, values))
            rows = rows.append_column(name + AFTER_TRAINING, pc.if_else(moved, values, None))
    return rows


def _merged(rows: pa.Table, keys: list[str]) -> pa.Table:
    """Put training and evaluation that were logged apart in one row, if no two values would meet."""
    # By number: Arrow takes a dot in a name for a nested field.
    numbers = {name: str(number) for number, name in enumerate(rows.column_names)}
    groups = rows.rename_columns([*numbers.values()]).group_by([numbers[k] for k in keys], use_threads=False)
    values = [number for name, number in numbers.items() if name not in (*keys, _PLACE)]
    if len(groups.aggregate([])) == len(rows) or any(
        pc.max(groups.aggregate([(n, "count_distinct")])[f"{n}_count_distinct"]).as_py() > 1 for n in values
    ):
        return rows
    merged = groups.aggregate([(number, "first") for number in numbers.values()])
    return pa.table({name: merged[f"{number}_first"] for name, number in numbers.items()}).sort_by(_PLACE)

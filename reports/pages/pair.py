"""What changed from a base to a checkpoint: its weights exactly, and its heads against their noise."""

from collections.abc import Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts.heads import head_map
from eigenhouse.reports.charts.heatmap import DEPTHS, N_BINS, WITH_DEPTH, Named, heatmap
from eigenhouse.reports.charts.keys import SCALES, Measure
from eigenhouse.reports.layout.controls import Option, choice, follower, hidden, remark
from eigenhouse.reports.layout.parts import Absent, Chart, Section, Table, variants
from eigenhouse.reports.output.templating import percent
from eigenhouse.reports.pages.two_sides import heads_compared
from eigenhouse.reports.reading.inventory import Model, Pair, in_model_order
from eigenhouse.reports.reading.queries import equal, one_of, select
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.reports.reading.sides import from_bases

_KEYS = Pair._fields
_KEY = ", ".join(_KEYS)
_MATRICES = Named("matrix", "matrices", "datum.value", ("matrices",))
_MOST_MATRICES = 30
_RANKS = {
    "rank": Measure("share_of_rank", "Share of its rank that the update uses", "greens"),
    "overlap": Measure("mean_subspace_overlap", "Leading subspace kept", "greens"),
    "intruders": Measure("n_intruders", "Intruder dimensions", "oranges", None, "d"),
}
_SO_MANY_OF = "[format(datum.mean_participation_ratio, '.0f'), 'of ' + format(datum.mean_full_rank, '.0f')]"
_TOTALS = {
    "matrix": "Matrix",
    "n_matrices": "Matrices",
    "relative_change": "Relative change",
    "max_relative_change": "Largest of one",
    "mean_participation_ratio": "Participation ratio of the update",
    "mean_full_rank": "Of at most",
    "share_of_rank": "Share",
    "mean_subspace_overlap": "Leading subspace kept",
    "mean_chance_overlap": "By chance",
    "n_intruders": "Intruders",
}


def pair_sections(reader: Reader, model: Model, everyone: Sequence[Model]) -> list[Section]:
    pairs = {f"{p.checkpoint} from {p.base_model} at {p.base_checkpoint}": p for p in model.pairs}
    totals = reader.rows(f"from changes_by_model where {equal(model=model.name)[0]}")
    in_all = {Pair(*(row[key] for key in _KEYS)): _in_all(row) for row in totals}
    controls = [
        choice("pair", "Pair", list(pairs), list(pairs)[-1]),
        remark("in_all", "pair", {name: in_all.get(pair, "") for name, pair in pairs.items()}),
        *(follower(key, "pair", {n: getattr(p, key) for n, p in pairs.items()}) for key in _KEYS),
    ]
    title = "From its base" if len(pairs) > 1 else f"From {model.pairs[0].base_model}"
    why = "That needs both models in this report, measured on one probe with `eigenhouse ingest model`."
    heads = Section("", [Absent("Heads that changed beyond noise", why)])
    if compared := from_bases(reader, model, everyone):
        heads = heads_compared(reader, compared, "Heads")
    return [Section(title, list(_weights(reader, model)), controls), heads]


def _in_all(total: Row) -> str:
    if total["relative_change"] is None:
        return "No matrix has a relative change."
    counted = f"{total['n_matrices']:,} of {total['n_matrices'] + total['n_left_out']:,}"
    which = f"the {counted} matrices that could be compared" if total["n_left_out"] else "all the weights"
    return f"The relative change of {which} is {percent(total['relative_change'])}."


def _weights(reader: Reader, model: Model) -> Iterator[Chart | Table]:
    of_pair = partial(select, matches=_KEYS)
    where = equal(model=model.name)
    stored = reader.distinct(f"select matrix from changes_by_depth where {where[0]}", "matrix")
    matrices = in_model_order(stored)[:_MOST_MATRICES]
    ranks = ", ".join(measure.column for measure in _RANKS.values())
    columns = f"relative_change, mean_participation_ratio, mean_full_rank, {ranks}"
    by_depth = of_pair(
        f"{_KEY}, matrix, depth_bin, {N_BINS}, n_matrices, {columns}",
        WITH_DEPTH("changes_by_depth"),
        [*where, one_of("matrix", matrices)],
        "matrix, depth_bin",
    )
    draw = partial(heatmap, _MATRICES, DEPTHS, count="n_matrices")
    no_layers = "None of the matrices that were compared is inside a layer."
    yield Chart(
        "moved-by-depth",
        "Where the weights moved",
        "The relative change of each kind of matrix, exactly."
        + f" The table has the {len(stored) - len(matrices)} kinds that are not drawn."
        * (len(stored) > len(matrices)),
        by_depth,
        draw(Measure("relative_change", "Relative change", "purples", None, ".2~p")),
        controls=[hidden("matrices", [Option(matrices)])],
        about=["pair"],
        missing=no_layers,
    )
    yield Chart(
        "update-rank",
        "The rank of the update",
        "A cell gives the update’s participation ratio, and the most that a matrix of its shape allows. A "
        "low share is an update along few directions.",
        by_depth,
        variants("rank", {key: draw(m, text=_SO_MANY_OF * (key == "rank")) for key, m in _RANKS.items()}),
        controls=[choice("rank", "Show", [Option(key, measure.title) for key, measure in _RANKS.items()])],
        about=["pair"],
        figure_for_each="rank",
        missing=no_layers,
    )
    by_head = of_pair(
        f"{_KEY}, matrix, layer, head, relative_change as value",
        "weight_changes",
        [*where, "head is not null", "relative_change is not null"],
        "matrix, layer, head",
        matches=[*_KEYS, "matrix"],
    )
    sizes = f"select matrix, [max(layer) + 1, max(head) + 1] as grid from ({by_head.stored})"
    grids = {row["matrix"]: row["grid"] for row in reader.rows(f"{sizes} group by 1 order by 1")}
    colours = SCALES["plain"]._replace(title="Relative change")
    yield Chart(
        "moved-by-head",
        "Head by head",
        "The relative change of each head’s own weights. For W_K and W_V, a row is a key/value head.",
        by_head,
        variants("matrix", {matrix: head_map(colours, *grid) for matrix, grid in grids.items()}),
        half=False,
        controls=[choice("matrix", "Matrix", in_model_order(grids))],
        about=["pair", "matrix"],
        figure_for_each="matrix",
        missing="The layout of these weights is not known, so they were not split into heads.",
    )
    totals = of_pair(
        f"{_KEY}, {', '.join(_TOTALS)}", "changes_by_matrix", where, "relative_change desc, matrix"
    )
    guide = "An intruder is a leading direction of the tuned matrix that is close to none of the base’s."
    yield Table("by-matrix", "By kind of matrix", guide, totals, _TOTALS)

"""One model's heads, one at a time, at its last checkpoint on one probe."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from eigenhouse.reports.charts import heads as charts
from eigenhouse.reports.charts.common import Measure, signed
from eigenhouse.reports.controls import Control, Option, choice, options
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.pages.matrices import OWN_HEAD, OWN_HEAD_MATCHES, kv_head_control
from eigenhouse.reports.parts import Chart, Content, Page, Section, Table, always, file_stem, variants
from eigenhouse.reports.queries import Query, equal, same, select
from eigenhouse.reports.reader import Reader, Row

_TOP = 20
_BARELY_IDENTIFIED = "is_barely_identified(eigengap) as barely_identified"
_PLANES = ((0, 1), (1, 2))
# Heads with sampled points first, then the most positional. Without a joint fit, a head has only its own.
_HEADS = """
with found as (
    select layer, head, kv_head, r_q from qk_pca where {where} and pc = 0
    union all by name
    select distinct layer, head from head_pca where {where}
),
shape as (select max(n_layers) as n_layers, max(n_heads) as n_heads, max(n_heads // n_kv_heads) as n_sharing
    from checkpoints where {at})
select layer, head, coalesce(max(kv_head), head // n_sharing) as kv_head, n_layers, n_heads
from found cross join shape
left join (select distinct layer, head, true as sampled from qk_projections where {where}) using (layer, head)
group by layer, head, sampled, n_layers, n_heads, n_sharing
order by sampled nulls last, max(r_q) desc nulls last, layer, head
"""


class Colouring(NamedTuple):
    """A way to colour the map. Without a measure, it is by head type."""

    source: str
    measure: Measure | None
    where: Sequence[str] = ()
    aggregate: str = ""


_COLOURINGS = {
    "r_q": Colouring("head_taxonomy", Measure("r_q", "r_q on PC0")),
    "r_k": Colouring("head_taxonomy", signed("r_k", "r_k on PC0")),
    "type": Colouring("head_taxonomy", None),
    "variance": Colouring("head_taxonomy", Measure("explained_variance", "Variance on PC0", "purples")),
    "excess": Colouring("position_excess", signed("excess_r_q", "r_q less RoPE only")),
    "linear": Colouring(
        "head_position",
        Measure("position_variance", "Query variance in position", "blues", None),
        ["kind = 'q'"],
    ),
    "own_q": Colouring(
        "head_pca", Measure("r", "Largest |r| of queries"), ["kind = 'q'"], "max(abs(correlation))"
    ),
    "own_k": Colouring(
        "head_pca", Measure("r", "Largest |r| of keys"), ["kind = 'k'"], "max(abs(correlation))"
    ),
}


def pages(whole: Reader, model: Model) -> Iterator[Page]:
    for probe in model.probes:
        if stored := model.checkpoints("qk_pca", probe) or model.checkpoints("head_pca", probe):
            yield _page(whole, model, stored[-1].name, probe)


def _page(whole: Reader, model: Model, checkpoint: str, probe: str) -> Page:
    reader = whole.narrowed(
        [model.name], lambda key: key.checkpoint == checkpoint and key.probe in (None, probe)
    )
    content = partial(_content, model, checkpoint, probe)
    return Page("Heads", file_stem("heads", model.name, probe), reader, content, model.name, probe)


def _content(model: Model, checkpoint: str, probe: str, reader: Reader) -> Content:
    at = equal(model=model.name, checkpoint=checkpoint)
    where = [*at, *equal(probe=probe)]
    lead = f"Each head’s queries and keys, at checkpoint {checkpoint}."
    heads = reader.rows(_HEADS.format(at=" and ".join(at), where=" and ".join(where)))
    if not heads:
        return Content(model.name, lead, [])
    if any(head["kv_head"] is None for head in heads):
        lead += " Which keys a query head attends with is not stored, so keys are those of the same number."
    panels = [*_map(reader, heads, where), *_components(where), _spectra(at), *_projections(where)]
    return Content(model.name, lead, [Section("", panels, _controls(heads)), Section("", [_top(where)])])


def _controls(heads: Sequence[Row]) -> list[Control]:
    layers_of: dict[int, list[int]] = {}
    for row in sorted(heads, key=lambda row: row["head"]):
        layers_of.setdefault(row["head"], []).append(row["layer"])
    offered = [Option(head, str(head), {"layer": layers}) for head, layers in layers_of.items()]
    kv_head_of = {
        row["head"]: row["head"] if row["kv_head"] is None else row["kv_head"] for row in heads[::-1]
    }
    return [
        Control("layer", "Layer", options(sorted({row["layer"] for row in heads})), heads[0]["layer"]),
        Control("head", "Head", offered, heads[0]["head"]),
        kv_head_control(kv_head_of),
    ]


def _map(reader: Reader, heads: Sequence[Row], where: Sequence[str]) -> Iterator[Chart]:
    n_layers = max(heads[0]["n_layers"] or 0, *(1 + row["layer"] for row in heads))
    n_heads = max(heads[0]["n_heads"] or 0, *(1 + row["head"] for row in heads))
    is_paired = all(row["kv_head"] in (None, row["head"]) for row in heads)
    queries: list[Query] = []
    specs, offered = {}, []
    for key, (source, measure, conditions, aggregate) in _COLOURINGS.items():
        column = "head_type" if measure is None else measure.column
        # Colourings of one view select the same columns, and so share a result.
        columns = "head_type, r_q, r_k, explained_variance" if source == "head_taxonomy" else column
        query = select(
            f"layer, head, {f'{aggregate} as ' if aggregate else ''}{columns}",
            source,
            [*where, *conditions],
            "layer, head",
            when={"colour": [key]},
            group_by="all" if aggregate else "",
        )
        # The map's rows are query heads, so keys have a place on it only where each has its own.
        if (key != "own_k" or is_paired or not queries) and reader.distinct(query.stored, column):
            queries.append(query)
            specs[key] = charts.head_map(n_layers, n_heads, measure)
            offered.append(Option(key, "Head type" if measure is None else measure.title))
    if queries:
        sampled = select("distinct layer, head", "qk_projections", where, "layer, head", name="sampled")
        yield Chart(
            "map",
            "Every head",
            "Click a head to see it below; a dot marks one with sampled points, and a dash has no value.",
            variants("colour", specs),
            [*queries, sampled],
            controls=[choice("colour", "Colour by", offered)],
            clicks=["layer", "head"],
            figure_for_each="colour",
        )


def _components(where: Sequence[str]) -> Iterator[Chart]:
    of_head = partial(select, matches=same("layer", "head"), split=["layer"])
    columns = f"layer, head, pc, explained_variance, r_q, r_q_se, r_k, r_k_se, eigengap, {_BARELY_IDENTIFIED}"
    yield Chart(
        "joint",
        "Joint components",
        "Queries and keys share one PCA; bars are one standard error, and an open dot is a barely "
        "identified component.",
        always(charts.joint_components()),
        [of_head(columns, "qk_pca", where, "head, pc")],
        half=True,
    )
    yield Chart(
        "control",
        "Against RoPE only",
        "Dots are measured, and dashes are what rotation would give if the vectors before it "
        "ignored position.",
        always(charts.control()),
        [
            of_head(
                "layer, head, pc, r_q, rope_only_r_q, r_k, rope_only_r_k",
                "control_by_component",
                where,
                "head, pc",
            )
        ],
        half=True,
        empty="This head has no control: its layer does not rotate, or it was not measured.",
    )
    columns = (
        "layer, if(kind = 'q', head, null) as query_head, if(kind = 'k', head, null) as kv_head, kind, "
        f"pca_dim, explained_variance_ratio, correlation, correlation_se, eigengap, {_BARELY_IDENTIFIED}"
    )
    matches = [*same("layer"), *OWN_HEAD_MATCHES]
    yield Chart(
        "separate",
        "Separate components",
        "Queries and keys each have their own PCA, so a correlation’s sign means nothing.",
        always(charts.own_components()),
        [of_head(columns, "head_pca", where, "kind, head, pca_dim", matches=matches)],
        half=True,
    )


def _spectra(at: Sequence[str]) -> Chart:
    query = select(
        f"layer, matrix, {OWN_HEAD}, participation_ratio",
        "weight_spectra",
        [*at, "matrix in ('W_Q', 'W_K', 'W_V', 'W_O')", "head is not null", "is_update is not true"],
        "matrix, rank",
        matches=[*same("layer"), *OWN_HEAD_MATCHES],
        split=["layer"],
        lists={"rank": "range(1, len(singular_values) + 1)", "singular_value": "singular_values"},
    )
    guide = "The singular values of this head’s own weights: the flatter a line, the more dimensions it uses."
    return Chart("spectra", "Weight spectra", guide, always(charts.spectra()), [query], half=True)


def _projections(where: Sequence[str]) -> Iterator[Chart]:
    columns = "layer, head, kind, position, pc0, pc1, pc2"
    query = select(
        columns,
        "qk_projections",
        where,
        "kind, point",
        matches=same("layer", "head"),
        split=["layer", "head"],
    )
    for across, up in _PLANES:
        yield Chart(
            f"pc{across}-pc{up}",
            f"Sampled tokens on PC{across} and PC{up}",
            "Each point is one token’s query or key, and a smooth run of colour means that these joint "
            "components encode position.",
            always(charts.projections(across, up)),
            [query],
            half=True,
            empty="No points were sampled for this head. Choose one with a dot on the map.",
        )


def _top(where: Sequence[str]) -> Table:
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
    return Table(
        "top",
        "The strongest correlations with position",
        "These are from each side’s own PCA, and a key’s head is its KV head; a barely identified component "
        "may come out differently on another text.",
        select(", ".join(headings), "top_correlations", [*where, f"rank <= {_TOP}"], "rank"),
        headings,
    )

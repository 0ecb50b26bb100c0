"""The panels about the head that the controls `layer` and `head` choose."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import heads as charts
from eigenhouse.reports.charts import mechanisms
from eigenhouse.reports.charts.dots import dot_rows
from eigenhouse.reports.layout.parts import Absent, Chart
from eigenhouse.reports.pages.matrices import OWN_HEAD, OWN_HEAD_MATCHES
from eigenhouse.reports.pages.reasons import NO_FREQUENCIES, NO_HEAD_WEIGHTS, NO_PROBE, NO_ROPE, not_run
from eigenhouse.reports.pages.sharing import at, of_each
from eigenhouse.reports.reading.inventory import Last
from eigenhouse.reports.reading.queries import Match, equal, select
from eigenhouse.reports.reading.reader import Reader

AT = ["model", "checkpoint"]
HEAD_LABEL = "format('layer {}, head {}', layer, head) as label"
_MOST_SOURCES, _LONGEST_TOKEN, _MOST_TOKENS_IN_HALF = 4, 14, 28
_KEY = "model, checkpoint, layer"
_BARELY_IDENTIFIED = "is_barely_identified(eigengap) as barely_identified"
_MODELS_WITH_EVERY_POINT = 12  # of those that share a page
_PLANES = ((0, 1), (1, 2))
_OWN: list[Match | str] = [*AT, "layer", *OWN_HEAD_MATCHES]
_BY_DISTANCE = """(
    from attention_by_distance
    union all by name
    select model, checkpoint, probe, layer, head, first_token as mass from head_attention
)"""
_STRONGEST = f"""(
    from head_composition qualify row_number() over (
        partition by model, checkpoint, layer, head, kind order by score desc, from_layer, from_head
    ) <= {_MOST_SOURCES}
)"""
_of_head = partial(select, matches=[*AT, "layer", "head"], split=["model", "layer"])
_chart = partial(Chart, about=["layer", "head"])


def head_panels(reader: Reader, last: Last, probe: str | None) -> list[Chart | Absent]:
    if probe is None:
        absent = Absent("Attention, and position in queries and keys", NO_PROBE)
        return [_sources(last), _spectra(last), absent]
    where = equal(probe=probe)
    of_mechanism = [_pattern(reader, last, where), *_attention(where), _sources(last), _frequencies(where)]
    return [*of_mechanism, *_components(where), _spectra(last), *_projections(where, len(last))]


def _pattern(reader: Reader, last: Last, where: Sequence[str]) -> Chart | Absent:
    title, tokens = "Attention over real tokens", dict[str, list[str]]()
    for row in reader.rows(f"from pattern_tokens where {where[0]} order by position"):
        text = str(row["token_id"]) if row["token"] is None else row["token"]
        shown = text[:_LONGEST_TOKEN].replace(" ", "␣").replace("\n", "↵")
        tokens.setdefault(row["model"], []).append(shown)
    if not tokens:
        return Absent(title, not_run("patterns"))
    query = _of_head(
        f"{_KEY}, head, position",
        "head_patterns",
        where,
        "head, position, key_position",
        lists={"key_position": "range(len(attention))", "weight": "attention"},
    )
    n_tokens = max(map(len, tokens.values()))
    return _chart(
        "pattern",
        title,
        "Each row is one token’s attention, over the start of the probe’s first sequence. ␣ is a space.",
        query,
        mechanisms.pattern() | {"height": n_tokens * (13 if n_tokens <= _MOST_TOKENS_IN_HALF else 9)},
        half=n_tokens <= _MOST_TOKENS_IN_HALF,
        controls=[of_each("tokens", {model: tokens.get(model.name, []) for model in last})],
    )


def _sources(last: Last) -> Chart:
    reads = "case kind when 'q' then 'Queries' when 'k' then 'Keys' else 'Values' end"
    label = f"{reads} || format(': layer {{}}, head {{}}', from_layer, from_head) as label"
    order = "head, list_position(['q', 'k', 'v'], kind), score desc, from_layer, from_head"
    return _chart(
        "reads-from",
        "What it reads from",
        "The earlier heads whose output its queries, keys and values take in most. This is from the weights "
        "alone, so it shows what the head can read, and not what it needs.",
        _of_head(f"{_KEY}, head, {label}, score, chance", _STRONGEST, [], order, store_only=[at(last)]),
        dot_rows("'Composition score'", ("score", "Score"), ("chance", "By chance")),
        empty="No head comes before this one.",
        missing=not_run("composition"),
    )


def _frequencies(where: Sequence[str]) -> Chart:
    columns = f"{_KEY}, head, pair, wavelength, context_length, {', '.join(mechanisms.PARTS)}"
    return _chart(
        "frequencies",
        "Rotary frequencies",
        "The pairs that this head’s queries and keys lie in. A pair to the right of the dashed line turns "
        "less than once within the context.",
        _of_head(columns, "rope_shares", where, "head, pair"),
        mechanisms.frequencies(),
        empty="This layer does not rotate.",
        missing=NO_FREQUENCIES,
    )


def _attention(where: Sequence[str]) -> Iterator[Chart]:
    columns = f"{_KEY}, head, min_distance, max_distance, mass"
    yield _chart(
        "by-distance",
        "Attention by distance",
        "Where this head’s attention goes. Each bar covers twice the distances of the one before, and the "
        "first token is counted apart.",
        _of_head(columns, _BY_DISTANCE, where, "head, min_distance"),
        charts.attention_by_distance(),
        missing=not_run("attention"),
    )
    defined = [*where, "plasticity is not null"]
    yield _chart(
        "plasticity",
        "Plasticity along the context",
        "Where plasticity is near 0, this head ranks its keys in one order whatever the query.",
        _of_head(f"{_KEY}, head, bucket, plasticity", "head_plasticity", defined, "head, bucket"),
        charts.plasticity(),
        empty="This head has no plasticity: its queries share fewer than two keys.",
        missing=not_run("attention"),
    )


def _components(where: Sequence[str]) -> Iterator[Chart]:
    columns = (
        f"{_KEY}, head, pc, explained_variance, r_q, r_q_se, r_k, r_k_se, eigengap, {_BARELY_IDENTIFIED}"
    )
    yield _chart(
        "joint",
        "Joint components",
        "Queries and keys share one PCA. A barely identified component may come out differently on another "
        "text.",
        _of_head(columns, "qk_pca", where, "head, pc"),
        charts.joint_components(),
        missing="Queries and keys were not fitted together here.",
    )
    columns = f"{_KEY}, head, pc, r_q, rope_only_r_q, r_k, rope_only_r_k"
    yield _chart(
        "control",
        "Against RoPE only",
        "The dashes are what rotation would give if the vectors before it ignored position.",
        _of_head(columns, "control_by_component", where, "head, pc"),
        charts.control(),
        empty="This head has no control: its layer does not rotate, or it was not measured.",
        missing=NO_ROPE,
    )
    columns = (
        f"{_KEY}, if(kind = 'q', head, null) as query_head, if(kind = 'k', head, null) as kv_head, kind, "
        f"pca_dim, explained_variance_ratio, correlation, correlation_se, eigengap, {_BARELY_IDENTIFIED}"
    )
    yield _chart(
        "separate",
        "Separate components",
        "Queries and keys each have their own PCA, so a correlation’s sign means nothing.",
        _of_head(columns, "head_pca", where, "kind, head, pca_dim", matches=_OWN),
        charts.own_components(),
        missing="Queries and keys were not fitted apart here.",
    )


def _spectra(last: Last) -> Chart:
    query = _of_head(
        f"{_KEY}, matrix, {OWN_HEAD}, participation_ratio",
        "weight_spectra",
        ["matrix in ('W_Q', 'W_K', 'W_V', 'W_O')", "head is not null", "is_update is not true"],
        "matrix, rank",
        matches=_OWN,
        lists={"rank": "range(1, len(singular_values) + 1)", "singular_value": "singular_values"},
        store_only=[at(last)],
    )
    guide = "The singular values of this head’s own weights: the flatter a line, the more dimensions it uses."
    return _chart("spectra", "Weight spectra", guide, query, charts.spectra(), missing=NO_HEAD_WEIGHTS)


def _projections(where: Sequence[str], n_models: int) -> Iterator[Chart]:
    stride = math.ceil(n_models / _MODELS_WITH_EVERY_POINT)
    where = [*where, f"point % {stride} = 0"] if stride > 1 else where
    columns = f"{_KEY}, head, kind, position, pc0, pc1, pc2"
    query = _of_head(columns, "qk_projections", where, "kind, point", split=["model", "layer", "head"])
    for across, up in _PLANES:
        yield _chart(
            f"pc{across}-pc{up}",
            f"Sampled tokens on PC{across} and PC{up}",
            "Each point is one token’s query or key, and a smooth run of colour means that these joint "
            "components encode position." + f" To save room, one in {stride} is drawn." * (stride > 1),
            query,
            charts.projections(across, up),
            empty="No points were sampled for this head. Choose one with a dot on the map, or keep more "
            "with --projections.",
            missing="No tokens were sampled.",
        )

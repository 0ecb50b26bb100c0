"""The sentences at the top of the overview. Each comes with its SQL, its interval and its caveats."""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

from eigenhouse.reports.output.templating import count, decimal, percent
from eigenhouse.reports.pages.two_sides import BEYOND_NOISE
from eigenhouse.reports.reading.inventory import Model, last_with, probes_by_reach
from eigenhouse.reports.reading.provenance import unlike_probes
from eigenhouse.reports.reading.queries import among, equal, literal
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.reports.reading.sides import Comparison, from_bases

_MOST_OF_A_KIND = 2
_ROLES = {
    "previous_token": ("previous-token", "the previous token"),
    "induction": ("induction", "what followed an earlier copy of the token"),
    "duplicate_token": ("duplicate-token", "earlier copies of the token"),
    "same_token": ("same-token", "the token itself"),
    "sink": ("sink", "the first token"),
}
_CLEAREST = """
select *, count(*) over (partition by role) as n_heads from internal.role_scores where {where}
qualify row_number() over (partition by role order by score desc, layer, head) = 1
order by role = 'sink', score desc, role
"""
_LARGEST_EFFECT = """
select intervention, layer, head, effect, student_t_95(n_sequences - 1) * effect_se as margin,
    count(*) over (partition by intervention) as n_exact
from head_effects inner join probes using (model, checkpoint, probe)
where {where} and isfinite(effect) and effect > 0 and intervention in ('mean', 'patch', 'zero')
order by intervention, effect desc, layer, head limit 1
"""
_LONGEST_NEEDLE = """
select checkpoint, context_length, accuracy, student_t_95(n_needles - 1) * accuracy_se as margin
from retrieval_by_length where {where} and accuracy is not null
order by ordinal desc, context_length desc, probe limit 1
"""
# The mean cosine is the one by which `ingest diff` calls two models unrelated.
_TUNING = """
select relative_change, n_matrices, n_left_out,
    (select avg(cosine) from weight_changes where {where} and not tied) as mean_cosine
from changes_by_model where {where} and relative_change > 0
"""
_LEAST_RELATED = 0.1
_CHANGED_HEADS = f"""
select count_if({BEYOND_NOISE}) as n_changed, count(q_value) as n_tested, median(abs(change)) as median_change
from {{}} where measure = 'r_q'
"""
_POSITION = "from internal.position_findings where {where} order by mean_r_q, model"
_OTHER_TYPES = """
with typed as materialized (
    select model, checkpoint, probe, layer, head, head_type, stage, {where} as is_ours
    from head_taxonomy inner join probes using (model, checkpoint, probe) where head_type not null
)
select model, theirs.probe, count_if(ours.head_type <> theirs.head_type) as n_changed, count(*) as n_heads
from typed as ours inner join typed as theirs using (model, checkpoint, layer, head)
where ours.is_ours and not theirs.is_ours and ours.stage is not distinct from theirs.stage
group by all having n_changed > 0 order by n_changed / n_heads desc, 1, 2 limit 1
"""
_LARGEST_CHANGE = """
select matrix, early.mean_participation_ratio as was, late.mean_participation_ratio as became,
    late.n_matrices, late.is_update
from (from dimensionality_by_checkpoint where {first}) as early
inner join (from dimensionality_by_checkpoint where {last}) as late using (matrix, n_matrices)
where was > 0 and became > 0
order by abs(ln(became / was)) desc, matrix
limit 1
"""


@dataclass(frozen=True)
class Headline:
    """A finding, and the kinds of page that may show more."""

    title: str
    text: str
    queries: Sequence[str]
    model: Model  # the one that it is about, or one of them
    pages: Sequence[str]
    probe: str | None = None
    caveats: Sequence[str] = ()
    chosen: Mapping[str, object] = field(default_factory=dict)
    is_incident: bool = False

    @property
    def sql(self) -> str:
        return ";\n\n".join(query.strip() for query in self.queries)


def findings(reader: Reader, models: Sequence[Model], incidents: pa.Table) -> list[Headline]:
    """Return what stands out: what went wrong, and then the rest, in real models first."""
    real_first = sorted(models, key=lambda model: model.is_toy)
    kinds = (_on_effects, _on_roles, _on_needles, _on_tuning, _on_position, _on_dimensions)
    found = [one for kind in kinds for one in itertools.islice(kind(reader, real_first), _MOST_OF_A_KIND)]
    found.sort(key=lambda one: one.model.is_toy)
    return [*_on_incidents(real_first, incidents.to_pylist()), *found]


def _on_incidents(models: Sequence[Model], incidents: Sequence[Row]) -> Iterator[Headline]:
    of_model = {name: list(rows) for name, rows in itertools.groupby(incidents, lambda row: row["model"])}
    broken = [model for model in models if model.name in of_model]
    for model in broken[:_MOST_OF_A_KIND]:
        first, *later = of_model[model.name]
        before = first["previous_step"]
        text = first["message"] + ("" if before is None else f" The point before is at step {before:,}.")
        if later:
            kinds = ", ".join(f"`{kind}`" for kind in dict.fromkeys(row["kind"] for row in later))
            text += f" The run has {count(len(later), 'more incident')}, of these kinds: {kinds}."
        n_others = len(broken) - _MOST_OF_A_KIND if model is broken[:_MOST_OF_A_KIND][-1] else 0
        others = [f"The Runs page lists {count(n_others, 'more run')} with an incident."] * (n_others > 0)
        sql = f"from incidents where model = {literal(model.name)} order by place"
        title = f"What went wrong first in {model.label}"
        yield Headline(title, text, [sql], model, ["training", "runs"], caveats=others, is_incident=True)


def _at_last(model: Model, table: str, probe: str) -> str:
    """Return the condition for a model's last rows in a table."""
    last = model.checkpoints(table, probe)[-1].name
    return " and ".join(equal(model=model.name, checkpoint=last, probe=probe))


def _on_effects(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    for model, probe in ((m, probe) for m in models for probe in m.probes_with("head_effects")[:1]):
        for top in reader.rows(sql := _LARGEST_EFFECT.format(where=_at_last(model, "head_effects", probe))):
            text = (
                f"On {probe}, the edit `{top['intervention']}` of head {top['head']} in layer "
                f"{top['layer']} raises the score by {decimal(top['effect'], 3)} nats "
                f"({_within(top['effect'], top['margin'])}). That is the largest effect of the "
                f"{count(top['n_exact'], 'head')} that were run exactly."
            )
            title = f"The largest effect found in {model.label}"
            chosen = _at_head(top, f"effect ({top['intervention']})")
            yield Headline(title, text, [sql], model, ["heads"], probe, chosen=chosen)


def _at_head(row: Row, measure: str) -> dict[str, object]:
    """Return the choices that open the Heads page on a row's head, coloured by a measure."""
    return {"colour": measure, "layer": row["layer"], "head": row["head"]}


def _on_needles(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    for model in (model for model in models if model.probes_with("needle_scores")):
        for row in reader.rows(sql := _LONGEST_NEEDLE.format(where=equal(model=model.name)[0])):
            text = (
                f"The longest context with a result in {_named(model.label, row['checkpoint'])} has "
                f"{row['context_length']:,} tokens. There, its accuracy on a needle is "
                f"{decimal(row['accuracy'])} ({_within(row['accuracy'], row['margin'], is_share=True)})."
            )
            yield Headline(f"How far back {model.label} copies from", text, [sql], model, ["context"])


def _within(value: float, margin: float | None, *, is_share: bool = False) -> str:
    if margin is None:
        return "no interval is stored"
    places = 2 if margin >= 0.01 else 3
    low, high = value - margin, value + margin
    if is_share:
        low, high = max(low, 0), min(high, 1)
    return f"95% interval {decimal(low, places)} to {decimal(high, places)}"


def _on_roles(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    reach = probes_by_reach(models)
    for model in [model for model in models if model.probes_with("head_attention")][: 2 * _MOST_OF_A_KIND]:
        measured = model.probes_with("head_attention")
        probe = next((probe for probe in reach if probe in measured), measured[0])
        if rows := reader.rows(sql := _CLEAREST.format(where=_at_last(model, "head_attention", probe))):
            tally = ", ".join(count(row["n_heads"], f"{_ROLES[row['role']][0]} head") for row in rows)
            top = rows[0]
            text = (
                f"On {probe}, {model.label} has these clear roles: {tally}. Head {top['head']} of layer "
                f"{top['layer']} puts {decimal(top['score'])} of its attention on {_ROLES[top['role']][1]} "
                f"({_within(top['score'], top['margin'], is_share=True)})."
            )
            title = f"What the heads of {model.label} attend to"
            chosen = _at_head(top, top["role"].replace("sink", "first_token"))
            yield Headline(title, text, [sql], model, ["heads"], probe, chosen=chosen)


def _on_tuning(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    """A diff of unrelated models, or of a few of their matrices, says nothing of tuning."""
    for model in (model for model in models if model.pairs):
        pair = model.pairs[-1]
        where = " and ".join(equal(model=model.name, **pair._asdict()))
        queries = [_TUNING.format(where=where)]
        for whole in reader.rows(queries[0]):
            is_unrelated = whole["mean_cosine"] is not None and whole["mean_cosine"] < _LEAST_RELATED
            if is_unrelated or whole["n_left_out"] > whole["n_matrices"]:
                continue
            by_change = "relative_change desc nulls last, matrix"
            queries.append(f"from changes_by_matrix where {where} order by {by_change} limit 1")
            (most,) = reader.rows(queries[-1])
            text = (
                f"From {_named(pair.base_model, pair.base_checkpoint)} to "
                f"{_named(model.label, pair.checkpoint)}, the weights’ relative change is "
                f"{percent(whole['relative_change'])}. {most['matrix']} moved most, by "
                f"{percent(most['relative_change'])}. These are exact, so they have no interval."
            )
            n_left_out = whole["n_left_out"]
            caveats = [f"{n_left_out:,} of its matrices could not be compared."] if n_left_out else []
            (layers,) = reader.rows(f"select count(distinct layer) as n from weight_changes where {where}")
            if layers["n"] < (model.shape.n_layers or 0):
                caveats.append(f"Only {layers['n']} of its {model.shape.n_layers} layers were compared.")
            for base, tuned in from_bases(reader, model, models)[:1]:
                probed = all(side.model.checkpoints("qk_pca", side.probe) for side in (base, tuned))
                if probed and (tuned.checkpoint, base.model.name, base.checkpoint) == pair:
                    queries.append(_CHANGED_HEADS.format(Comparison(base, tuned).call))
                    text += _changed_heads(reader, queries[-1], str(base.probe))
            title = f"What changed in {model.label}"
            yield Headline(title, text, queries, model, ["changes"], caveats=caveats)


def _changed_heads(reader: Reader, sql: str, probe: str) -> str:
    try:
        (heads,) = reader.rows(sql)
    except duckdb.InvalidInputException:  # `compare_heads` refuses them
        return ""
    if not heads["n_tested"]:
        return ""
    return (
        f" On {probe}, r_q changed beyond noise in {heads['n_changed']:,} of {heads['n_tested']:,} heads; "
        f"the median head’s moved by {decimal(heads['median_change'], 3)}."
    )


def _named(model: str, checkpoint: str) -> str:
    return model if checkpoint == "main" else f"{model} at {checkpoint}"


def _on_position(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    """Rank toys only if no real model was measured, and skip a probe whose models were all reported."""
    told: set[str] = set()
    for probe in probes_by_reach(models):
        measured = last_with(models, "qk_pca", probe)
        ranked = {model.name: model for model in [m for m in measured if not m.is_toy] or measured}
        where = among("model, checkpoint, probe", [(name, measured[m], probe) for name, m in ranked.items()])
        if told >= set(ranked) or not (rows := reader.rows(sql := _POSITION.format(where=where))):
            continue
        told |= set(ranked)
        for row in rows:
            row["label"] = ranked[row["model"]].label
        # The gap can put models in either order, so they are ranked without it wherever that is stored.
        is_centred = all(row["mean_centred_r_q"] is not None for row in rows)
        mean, margin = ("mean_centred_r_q", "centred_margin") if is_centred else ("mean_r_q", "margin")
        rows.sort(key=operator.itemgetter(mean))
        ends = [rows[0], rows[-1]][: len(rows)]
        span = " to ".join(
            f"{decimal(r[mean])} in {r['label']} ({_within(r[mean], r[margin])})" for r in ends
        )
        text = (
            f"On {probe}, {'toys aside, ' if len(ranked) < len(measured) else ''}the queries’ mean "
            f"{'centred correlation with position' if is_centred else 'correlation with position on PC0'} "
            f"{'runs from' if ends[1:] else 'is'} {span}."
        )
        caveats = [*_gap(rows, ends, is_centred), *_rotation(rows), unlike_probes(reader, [where]).strip()]
        caveats += [
            f"Head types depend on the probe: {row['n_changed']:,} of the {row['n_heads']:,} heads of "
            f"{ranked[row['model']].label} have another on {row['probe']}."
            for row in reader.rows(_OTHER_TYPES.format(where=where))
        ]
        title, model = "How closely queries follow position", ranked[rows[0]["model"]]
        chosen = {"basis": "centred"} if is_centred else {}
        yield Headline(title, text, [sql], model, ["compare"], probe, list(filter(None, caveats)), chosen)


def _gap(rows: Sequence[Row], ends: Sequence[Row], is_centred: bool) -> Iterator[str]:
    if n_gaps := sum(row["is_gap"] for row in rows):
        which = f"In {n_gaps} of these {len(rows)} models" if rows[1:] else "Here"
        published = " and ".join(f"{decimal(row['mean_r_q'])} in {row['label']}" for row in ends)
        yield f"{which} PC0 is mostly the gap between queries and keys." + (
            f" With the gap left in, as it is often published, the correlation is {published}." * is_centred
        )


def _rotation(rows: Sequence[Row]) -> Iterator[str]:
    columns = ("measured_r_q", "rope_only_r_q", "measured_r_k", "rope_only_r_k")
    controlled = [row for row in rows if row["explains_only_queries"] is not None]
    for row in sorted(controlled, key=lambda row: (row["explains_only_queries"], row["measured_r_q"]))[-1:]:
        r_q, control_q, r_k, control_k = (decimal(row[column]) for column in columns)
        only_queries = "It explains the queries but not the keys, where"
        yield (
            f"On PC0, rotation alone would give {control_q} in {row['label']}, against {r_q} measured in "
            f"the same heads. {only_queries if row['explains_only_queries'] else 'For the keys'} it would "
            f"give {control_k} against {r_k}."
        )


def _on_dimensions(reader: Reader, models: Sequence[Model]) -> Iterator[Headline]:
    runs = [model for model in models if len(model.checkpoints("weight_spectra")) > 1]
    runs.sort(key=lambda model: (model.is_toy, -len(model.checkpoints("weight_spectra"))))
    for model in runs[:_MOST_OF_A_KIND]:
        first, *_, last = (checkpoint.name for checkpoint in model.checkpoints("weight_spectra"))
        early, late = (among("model, checkpoint", [(model.name, name)]) for name in (first, last))
        for row in reader.rows(sql := _LARGEST_CHANGE.format(first=early, last=late)):
            was, became = decimal(row["was"], 1), decimal(row["became"], 1)
            matrix = f"the update to {row['matrix']}" if row["is_update"] else row["matrix"]
            text = (
                f"In {model.label}, the {'mean ' if row['n_matrices'] > 1 else ''}participation ratio "
                f"of {matrix} {'fell' if row['became'] < row['was'] else 'rose'} from {was} to {became} "
                f"between {first} and {last}, the largest relative change of any kind of matrix. These "
                "are exact, so they have no interval."
            )
            if was != became:
                title = f"How the ranks of {model.label} moved"
                yield Headline(title, text, [sql], model, ["dimensionality"])

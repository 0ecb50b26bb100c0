"""How one model uses a long context: what it retrieves, which heads can forget, and its frequencies."""

from collections.abc import Iterator, Sequence
from functools import partial

from eigenhouse.reports.charts import mechanisms
from eigenhouse.reports.charts.dots import dot_rows
from eigenhouse.reports.charts.heads import head_map
from eigenhouse.reports.charts.keys import SCALES, Measure
from eigenhouse.reports.layout.controls import choice
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Page, Section, Table, variants
from eigenhouse.reports.pages.effects import HARM
from eigenhouse.reports.pages.reasons import NO_FREQUENCIES, NO_NEEDLE
from eigenhouse.reports.pages.sharing import at, of_model, sharing, subject_controls
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import Match, Query, select
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey

_TABLES = ("needle_scores", "cache_windows", "rope_usage")
_ANALYZERS = ("retrieval", "effects", "rope", "position_pca")  # the last tells whether a model rotates
_LENGTH = "format('{:,} tokens, {}', context_length, probe) as label"
_WITH_LENGTH = "{} inner join probes using (model, checkpoint, probe)".format
_BUDGET = "concat_ws(', ', head_set, intervention, probe)"
_IS_AXIS = "starts_with(intervention, 'no-axis')"
_LAST_WITH_AXES = f"""(model, checkpoint) in (
        select model, arg_max(checkpoint, ordinal)
        from set_effects inner join checkpoints using (model, checkpoint) where {_IS_AXIS} group by model
    )"""
_SAVINGS = {
    "label": "Windowed heads",
    "context_length": "Tokens",
    "share_saved": "Share saved",
    "effect": "Effect",
    "random_effect": "Effect, at random",
    "baseline_accuracy": "Accuracy before",
    "accuracy": "Accuracy",
    "random_accuracy": "Accuracy, at random",
}


def pages(survey: Survey) -> Iterator[Page]:
    for alike in sharing([m for m in survey.models if any(table in _TABLES for table, _ in m.results)]):
        reader = survey.reader.narrowed(
            names(alike), lambda key: key.analyzer.partition(":")[0] in _ANALYZERS
        )
        weight = sum(table in _TABLES for table, _ in alike[0].results)
        yield Page("Long context", "context", reader, partial(_content, alike), names(alike), weight=weight)


def _latest(models: Sequence[Model], table: str) -> list[str]:
    """Return the condition for each model's last checkpoint with such rows, on any probe."""
    last = {
        model: max(ends, key=model.timeline.index).name
        for model in models
        if (ends := [model.checkpoints(table, probe)[-1] for probe in model.probes_with(table)])
    }
    return [at(last) if last else "false"]


def _content(models: Sequence[Model], reader: Reader) -> Content:
    sections = [
        Section("How far back it copies from", list(_needles(reader, models))),
        Section("Which heads can forget", list(_cache(reader, models))),
        Section("Its signals of position", list(_position(reader, models))),
    ]
    lead = "How the model uses its context. Each panel is of the last checkpoint that has its results."
    return Content(lead, sections, shared=subject_controls(models), about=["model"])


def _probes(reader: Reader, query: Query) -> list[str]:
    """Return the probes of a query's rows, the longest first."""
    rows = reader.rows(f"select probe from ({query.stored}) group by 1 order by max(context_length) desc, 1")
    return [row["probe"] for row in rows]


def _needles(reader: Reader, models: Sequence[Model]) -> Iterator[Chart | Absent]:
    where, shape = _latest(models, "needle_scores"), models[0].shape
    dots = ("accuracy", "All needles"), ("far_accuracy", "The farthest third")
    columns = f"model, checkpoint, {_LENGTH}, accuracy, accuracy_se, far_accuracy"
    yield Chart(
        "accuracy-by-length",
        "Accuracy by length",
        "The share of a needle’s tokens that the model predicts when it meets the needle again.",
        of_model(columns, "retrieval_by_length", where, "context_length, probe"),
        dot_rows("'Accuracy'", *dots, error="accuracy_se"),
        missing=NO_NEEDLE,
    )
    columns = f"model, checkpoint, {_LENGTH}, depth, distance, accuracy, loss"
    yield Chart(
        "needles",
        "Every needle",
        "A needle near 0% lies at the start of the context, and so farthest from where it is repeated.",
        of_model(columns, _WITH_LENGTH("needle_scores"), where, "context_length, probe, depth"),
        mechanisms.needles(),
        missing=NO_NEEDLE,
    )
    heads = of_model(
        "model, checkpoint, probe, context_length, layer, head, retrieval as value",
        _WITH_LENGTH("retrieval_heads"),
        where,
        "probe, layer, head",
        matches=["model", Match("probe", "needle")],
    )
    cannot = "The model repeats no needle, so its heads are not ranked."
    yield Chart(
        "retrieval-heads",
        "The heads that retrieve",
        "Each head’s attention to the token that is to be copied next.",
        heads,
        head_map(SCALES["share"]._replace(title="Retrieval"), shape.n_layers or 1, shape.n_heads or 1),
        half=False,
        controls=[choice("needle", "Probe", _probes(reader, heads))],
        about=["needle"],
        empty=cannot,
        missing=NO_NEEDLE if where == ["false"] else cannot,
    )


def _cache(reader: Reader, models: Sequence[Model]) -> Iterator[Chart | Table]:
    where = _latest(models, "cache_windows")
    why = "No window was tried. Ingest with `--analyzer effects --intervention window=32 --prune 0.75`."
    kept = of_model(
        f"model, checkpoint, {_BUDGET} as budget, layer, kv_head as head, "
        "least(kept_tokens, own_window, context_length) as value",
        _WITH_LENGTH("cache_windows"),
        where,
        "budget, layer, head",
        matches=["model", "budget"],
    )
    colours, shape = Measure("value", "Tokens kept", "blues", None), models[0].shape
    yield Chart(
        "cache",
        "What each key/value head keeps",
        "The tokens that each head keeps in its cache, at the probe’s length. A head with a window keeps "
        "few.",
        kept,
        head_map(colours, shape.n_layers or 1, shape.n_kv_heads or 1, rows_are="KV head"),
        half=False,
        controls=[choice("budget", "Set", reader.distinct(kept.stored, "budget"))],
        about=["budget"],
        missing=why,
    )
    columns = ", ".join(["model", "checkpoint", f"{_BUDGET} as label", *list(_SAVINGS)[1:]])
    yield Table(
        "savings",
        "What that saves and costs",
        "These hold at the probe’s own length. On a probe with a needle, effect and accuracy are the "
        "needle’s.",
        select(columns, "cache_savings", [*where, "is_measured"], "label", matches=["model"]),
        _SAVINGS,
        missing=why,
    )


def _position(reader: Reader, models: Sequence[Model]) -> Iterator[Chart]:
    means = ", ".join(f"avg({column}) as {column}" for column in mechanisms.PARTS)
    query = of_model(
        f"model, checkpoint, probe, context_length, layer, pair, min(wavelength) as wavelength, {means}",
        "rope_shares",
        _latest(models, "rope_usage"),
        "probe, layer, pair",
        matches=["model", Match("probe", "rotated")],
        group_by="all",
    )
    yield Chart(
        "frequencies-by-layer",
        "Rotary frequencies by layer",
        "The share of each pair in the heads of a layer. A pair to the right of the dashed line turns less "
        "than once within the probe’s context.",
        query,
        variants("part", {part: mechanisms.frequencies_by_layer(part) for part in mechanisms.PARTS}),
        controls=[
            choice("part", "Part", mechanisms.PARTS, "share_of_spread"),
            choice("rotated", "Probe", _probes(reader, query)),
        ],
        about=["rotated", "part"],
        figure_for_each="part",
        missing=NO_FREQUENCIES,
    )
    columns = f"model, checkpoint, {_BUDGET} as label, effect, effect_se"
    yield Chart(
        "axes",
        "The harm of removing an axis",
        "In the heads of the set, keys may not vary along one axis. A row of `no-axis=random` is the "
        "control.",
        of_model(columns, "set_effects", [_IS_AXIS, _LAST_WITH_AXES], "label"),
        dot_rows(HARM, ("effect", "Effect"), error="effect_se"),
        missing="No axis was removed. Ingest with `--analyzer effects --head-set every=all`, and "
        "an `--intervention` for each of `no-axis=pc0` and `no-axis=random`.",
    )

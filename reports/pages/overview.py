"""The entry page: what was measured, what stands out, and what to distrust. And the page of terms."""

from collections.abc import Sequence
from functools import partial

from eigenhouse.reports.layout import navigation
from eigenhouse.reports.layout.glossary import INCIDENTS, MATRICES, TERMS
from eigenhouse.reports.layout.parts import Content, Page, Section, Table
from eigenhouse.reports.output.templating import count
from eigenhouse.reports.pages.findings import Headline, findings
from eigenhouse.reports.pages.measures import by_group, group
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.provenance import scope
from eigenhouse.reports.reading.queries import literal, select
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.warehouse.privacy.public_text import public_text

_COLUMNS = {
    "model": "Model",
    "probe": "Probe",
    "checkpoint": "Checkpoint",
    "n_parameters": "Parameters",
    "mean_r_q": "Mean r_q",
    "mean_r_q_se": "Its error",
    "mean_centred_r_q": "Centred r_q",
    "mean_r_k": "Mean r_k",
    "mean_explained_variance": "PC0 variance",
    "share_position_dominated": "Position-dominated",
    "mean_normalized_participation_ratio": "Dimensions used",
}
_WARNINGS = {
    "model": "Model",
    "checkpoint": "Checkpoint",
    "probe": "Probe",
    "message": "Finding",
    "n_checkpoints": "Checkpoints",
}
_PROBES = """
select distinct probe, n_sequences, context_length, source, stage from probes where {} order by all
"""
# What each table tells, of a model that is run and of one that is only read.
_OF_ACTIVATIONS = {
    "head_attention": "where each attention head looks",
    "qk_pca": "how closely queries and keys follow token position",
    "head_pca": "how closely queries and keys follow token position",
    "residual_spectra": "how many dimensions pass between layers",
    "probe_loss": "the loss",
    "head_effects": "which heads the loss depends on",
    "rope_usage": "which rotary frequencies heads use",
    "needle_scores": "how far back a needle is found",
}
_OF_WEIGHTS = {
    "weight_spectra": "how many dimensions each matrix uses",
    "weight_changes": "how far they moved from a base model",
}


def page(survey: Survey, others: Sequence[Page]) -> Page:
    ends = {model.name: model.ends for model in survey.models}
    bases = {pair[1:] for model in survey.models for pair in model.pairs[-1:]}
    reader = survey.reader.narrowed(
        ends, lambda key: key.checkpoint in ends[str(key.model)] or key[:2] in bases
    )
    return Page("Overview", "index", reader, partial(_content, survey, others))


def guide(survey: Survey) -> Page:
    reader = survey.reader.narrowed(names(survey.models), lambda _: False)
    content = partial(_terms, survey.models)  # which describes the probes itself
    return Page("How to read this", "guide", reader, content, lists_probes=False)


def _terms(models: Sequence[Model], reader: Reader) -> Content:
    probes: dict[str, str] = {}
    for row in reader.rows(_PROBES.format(scope(models)[1])):
        probes[row["probe"]] = f"{probes.get(row['probe'], '')} {_described(row)}".strip()
    context = {
        "terms": TERMS,
        "lists": {"Probes": probes, "Matrices": MATRICES, "Kinds of incident": INCIDENTS},
        "groups": [(group(name).title, members) for name, members in by_group(reader.measures).items()],
    }
    lead = "The terms, probes, matrices and measures of this report. A term with a dotted line links here."
    return Content(lead, [], "guide.html.j2", context)


def _described(probe: Row) -> str:
    size = "Its size is not recorded"
    if probe["n_sequences"] and probe["context_length"]:
        size = f"{count(probe['n_sequences'], 'sequence')} of up to {count(probe['context_length'], 'token')}"
    source = f", from {public_text(probe['source'])}" if probe["source"] else ""
    stage = " Its vectors are from before rotation." if probe["stage"] == "pre_rope" else ""
    return f"{size}{source}.{stage}"


def _target(finding: Headline, pages: Sequence[Page]) -> Page | None:
    """Return the page that shows more: of the first kind that the finding's model has."""
    fitting = (
        page
        for kind in finding.pages
        for page in pages
        if page.kind == kind and finding.probe in (None, page.probe)
        if finding.model.name in page.models or not page.models
    )
    return next(fitting, None)


def _content(survey: Survey, others: Sequence[Page], reader: Reader) -> Content:
    if not (models := survey.models):
        return Content("", [], "empty.html.j2", {"heading": "Nothing is stored yet"})
    reader.keep("geometry_by_checkpoint")
    comparison = Table(
        "comparison",
        "Each model at its last measured checkpoint",
        "Means are over heads, on PC0; the centred figure leaves out the gap between queries and keys. "
        "Dimensions used is the participation ratio over the most that the matrix allows, averaged over "
        "matrices with each head’s counted as one.",
        select(
            ", ".join(_COLUMNS),
            "model_comparison left join geometry_by_checkpoint using (model, probe, checkpoint)",
            scope(models),
            f"list_position([{literal(names(models))}], model), probe",
        ),
        _COLUMNS,
    )
    doubts = "Reasons to distrust a number, each kind at the latest checkpoint that has it."
    stored = [count(len(models), "model"), count(sum(model.n_checkpoints for model in models), "checkpoint")]
    if probes := {probe for model in models for probe in model.probes}:
        stored.append(count(len(probes), "probe"))
    of_each_tab = {page.kind: page for page in others if page.models}.values()
    context = {
        "findings": [(one, _target(one, others)) for one in findings(reader, models, survey.incidents)],
        "stored": f"{_listed(stored)}.",
        "by_tab": {page.tab: navigation.pages_by_model(others, page) for page in of_each_tab},
    }
    warnings = Table("warnings", "Warnings", doubts, survey.warnings, _WARNINGS)
    sections = [Section("", [comparison]), Section("", [warnings])]
    return Content(_what_was_measured(models), sections, "overview.html.j2", context)


def _what_was_measured(models: Sequence[Model]) -> str:
    sentences = []
    for meanings, sentence in (
        (_OF_ACTIVATIONS, "{} run on a sample of text, called a probe, to measure {}."),
        (_OF_WEIGHTS, "The weights of {} read to find {}."),
    ):
        measured = [model for model in models if any(table in meanings for table, _ in model.results)]
        having: dict[str, set[str]] = {meaning: set() for meaning in meanings.values()}
        for model in measured:
            for table in meanings.keys() & {table for table, _ in model.results}:
                having[meanings[table]].add(model.name)
        what = [m + f" (in {len(of)})" * (len(of) < len(measured)) for m, of in having.items() if of]
        if what:
            verb = "was" if len(measured) == 1 and meanings is _OF_ACTIVATIONS else "were"
            sentences.append(sentence.format(f"{count(len(measured), 'model')} {verb}", _listed(what)))
    return " ".join(sentences)


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

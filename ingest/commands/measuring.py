"""Running one pass over a checkpoint, and turning its analyzers' results into jobs."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace

from eigenhouse.ingest.analyzers.interface import NOT_APPLICABLE, Analyzer, Result, left_out, shares_the_pass
from eigenhouse.ingest.analyzers.registry import RESERVED, built_ins
from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.basics.result import NOTHING_FINITE
from eigenhouse.ingest.commands.passes import Pass
from eigenhouse.ingest.engine.failures import Damaged, as_failure
from eigenhouse.ingest.engine.model_unit import ModelUnit
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Finding, Job, JobKey
from eigenhouse.warehouse.tables import RESULT_TABLES


def measure(
    unit: ModelUnit, one: Pass, todo: Mapping[JobKey, Analyzer], ahead: Callable[[], None]
) -> Iterator[Job]:
    """Yield the jobs of `todo`. Those that observe share one run of the probe."""
    subject = Subject(unit.download.source, one.options, list(todo.values()))
    # The probe is checked first, so that a bad one fails without waiting for the weights to download.
    if one.probe and any(key.probe for key in todo):
        if subject.tokens.identity.digest != one.probe.digest:
            raise EigenhouseError(
                f"The probe {one.probe.source} changed after this ingest began. Run it again. On a "
                "cluster, give the same file everywhere or, for the default text, the same Python."
            )
        subject._check()
    unit.download.finish()
    ahead()
    facts = checkpoint_facts(subject, must_read=not all(key.probe for key in todo))
    observing = [key for key, analyzer in todo.items() if key.probe and shares_the_pass(analyzer)]
    optional = unit.optional_analyzers
    observed = subject._observed([todo[key] for key in observing], optional) if observing else []
    others = ((key, subject._analyzed(todo[key], optional)) for key in todo if key not in observing)
    for key, results in itertools.chain(zip(observing, observed, strict=True), others):
        # The main result goes last and names its companions, so it is current only once all are stored.
        suffixes = [result.probe_suffix for result in results if result.probe_suffix]
        for result in sorted(results, key=lambda result: not result.probe_suffix):
            yield _job(unit, key, todo[key], result, subject, facts, [] if result.probe_suffix else suffixes)


def _job(
    unit: ModelUnit,
    key: JobKey,
    analyzer: Analyzer,
    result: Result,
    subject: Subject,
    facts: CheckpointFacts,
    suffixes: list[str],
) -> Job:
    # A result with no finite value is an error, unless the checkpoint has a step. Then it is worth storing,
    # since it shows when the run broke.
    if NOTHING_FINITE in result.findings and unit.step is None:
        raise EigenhouseError(NOTHING_FINITE.message)
    if not any(len(rows) for rows in result.rows.values()):
        reason = next((f.message for f in result.findings if f.kind == NOT_APPLICABLE), None)
        if key.analyzer not in unit.optional_analyzers:
            remedy = reason or "Check --layers and the model's files."
            raise EigenhouseError(f"{key} found nothing to measure. {remedy}")
        result = left_out(f"The analyzer {key.analyzer} is left out. {reason or 'It found nothing.'}")
    seen = asdict(result.checkpoint_facts or CheckpointFacts())
    probe_facts = result.probe_facts or (subject.tokens.facts if key.probe else None)
    if probe_facts and key.probe and probe_facts.source == subject.tokens.identity.source:
        # A worker reads a temporary copy, whose path would mean nothing in the `probes` table.
        probe_facts = replace(probe_facts, source=unit.wanted[key]["probe"]["source"])
    if probe_facts and "model" in vars(subject):
        probe_facts = replace(probe_facts, dtype=str(subject.model.dtype).removeprefix("torch."))
        seen["n_layers"] = seen["n_layers"] or subject.model.config.get_text_config().num_hidden_layers
    is_built_in = key.analyzer not in RESERVED and type(analyzer) in built_ins().values()
    job = unit.job(
        key,
        result.rows,
        {"suffixes": suffixes, "built_in": is_built_in, "not_applicable": not result.rows},
        checkpoint_facts=replace(facts, **{name: value for name, value in seen.items() if value is not None}),
        probe_facts=probe_facts,
        findings=[*result.findings, *(_other_sets(subject) if key.probe else ())],
        custom_tables=[table for table in analyzer.tables if RESULT_TABLES.get(table.name) != table],
    )
    return replace(job, key=key.companion(result.probe_suffix))


def _other_sets(subject: Subject) -> list[Finding]:
    from eigenhouse.ingest.models.weights.remarks import other_sets

    return other_sets(subject.weights._contents) if "weights" in vars(subject) else []


def checkpoint_facts(subject: Subject, *, must_read: bool) -> CheckpointFacts:
    """Read the weights first, so that damaged ones get their own message, and not transformers'."""
    from eigenhouse.ingest.models.weights.errors import Unsupported

    try:
        return subject._facts()
    except EigenhouseError as error:
        if must_read or not isinstance(error, Unsupported):
            raise as_failure(error, Damaged) from error
    from eigenhouse.ingest.models.running.loading import facts_of

    return facts_of(subject.model)

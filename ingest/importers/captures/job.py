"""From measured heads to a job's rows, facts and warnings. Only this half loads NumPy and Arrow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from eigenhouse.ingest.analyzers.position_pca.rows import QKRows, positional_strength
from eigenhouse.ingest.analyzers.settings import PcaSettings
from eigenhouse.ingest.importers.captures.backends import Backend
from eigenhouse.ingest.importers.captures.measure import Measured, Measurer
from eigenhouse.ingest.importers.captures.plan import Plan
from eigenhouse.ingest.importers.captures.selection import pairing_findings
from eigenhouse.ingest.math.pca import DEFAULT_COMPONENTS
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Finding, ProbeFacts

_MOST_PROBLEMS_SHOWN = 5
_LOG_UNIFORM = Finding(
    "log_uniform_sampling",
    "These vectors were sampled log-uniformly by position, so early positions weigh far more than in a "
    "whole sequence. Their components and correlations do not compare with those of an even sample.",
)


def compute(plan: Plan) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the fields of the job, and the reason for each head that it lacks."""
    backend = Backend(plan.method)
    measurer = Measurer(plan, backend)
    measured = sorted(measurer.run(), key=lambda one: one.head)
    failed = {str(head): problem for head, problem in sorted(measurer.problems.items())}
    if not measured:
        reasons = "".join(f"\n  {reason}" for reason in list(failed.values())[:_MOST_PROBLEMS_SHOWN])
        raise EigenhouseError(
            f"None of the {len(failed)} heads could be read, so nothing was stored.{reasons}"
        )
    rows, widths = _rows(measured), {one.width for one in measured}
    findings = [
        *pairing_findings(list(plan.files), plan.facts),
        *rows.findings(),
        *_findings(measured, plan.method.components),
        *(Finding("gap", f"{head} is left out. {problem}") for head, problem in failed.items()),
    ]
    parts = {
        "rows": rows.tables(),
        "checkpoint_facts": replace(plan.facts, d_head=widths.pop() if len(widths) == 1 else None),
        "probe_facts": _probe_facts(measured, plan, backend),
        "findings": [*findings, _LOG_UNIFORM] if plan.log_uniform else findings,
    }
    return parts, failed


def _rows(measured: list[Measured]) -> QKRows:
    rows = QKRows()
    for one in measured:
        rows.add_head(*one.head, one.fit)
    pairs = [(one.head, one.pair) for one in measured if one.pair is not None]
    for head, pair in pairs:
        rows.add_joint(head.layer, head.head, pair.kv_head, pair.fit)
        rows.add_geometry(head.layer, head.head, pair.kv_head, pair.fit, pair.geometry)
    ranked = [(head, pair) for head, pair in pairs if not np.isnan(positional_strength(pair.fit))]
    ranked.sort(key=lambda entry: -float(positional_strength(entry[1].fit)))
    for head, pair in ranked[: PcaSettings.projections]:
        for kind, points in pair.points.items():
            rows.add_points(head.layer, head.head, pair.kv_head, kind, points.positions, points.vectors)
    return rows


def _findings(measured: list[Measured], asked: int | None) -> Iterator[Finding]:
    # A narrow head has fewer components than the default, which is no news unless more were asked for.
    short = [
        one for one in measured if len(one.fit.correlation) < (asked or min(DEFAULT_COMPONENTS, one.width))
    ]
    if short:
        one = short[0]
        yield Finding(
            "few_components",
            f"{len(short)} heads support fewer components than were asked for: {one.head} has "
            f"{one.fit.n_samples} vectors of {one.width} numbers, so {len(one.fit.correlation)} are stored.",
        )
    if unknown := [one.head for one in measured if one.n_sequences is None]:
        yield Finding(
            "no_standard_errors",
            f"{len(unknown)} heads, such as {unknown[0]}, have no example_id, so no standard errors.",
        )


def _probe_facts(measured: list[Measured], plan: Plan, backend: Backend) -> ProbeFacts:
    """Return the probe's size, as the head with the most vectors shows it.

    Saved rows are often a sample, so the context length is given only if that head has every position.
    """
    one = max(measured, key=lambda one: int(one.fit.n_samples))
    length, n_tokens = one.last_position + 1, int(one.fit.n_samples)
    is_whole = n_tokens == (length - plan.method.skip_first) * (one.n_sequences or 0)
    return ProbeFacts(
        source=plan.source.origin,
        context_length=length if is_whole else None,
        n_sequences=one.n_sequences,
        n_tokens=n_tokens,
        backend=backend.name,
        device=backend.device,
    )

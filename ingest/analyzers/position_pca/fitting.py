"""From a recording to results: the fits of each stage, the control, and what to warn of."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from eigenhouse.ingest.analyzers.interface import Result
from eigenhouse.ingest.analyzers.position_pca.control import Control, Excess, Unrotated
from eigenhouse.ingest.analyzers.position_pca.recorder import LayerRecord, Recording, Stage
from eigenhouse.ingest.analyzers.position_pca.rows import QKRows, positional_strength
from eigenhouse.ingest.analyzers.settings import PcaSettings
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.basics.result import NOTHING_FINITE
from eigenhouse.ingest.math.moments import Moments, MomentStream
from eigenhouse.ingest.math.pca import (
    DEFAULT_COMPONENTS,
    Geometry,
    HeadFit,
    JointFit,
    fit_geometry,
    fit_head,
    fit_joint,
    supported_components,
)
from eigenhouse.ingest.math.rope import Pairing
from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Finding

PRE_ROPE_SUFFIX = "-pre-rope"
_Stages = dict[int, Stage]  # by layer


@dataclass(frozen=True, eq=False)
class _LayerFit:
    q: HeadFit
    k: HeadFit
    joint: JointFit
    kv_heads: np.ndarray[tuple[int, ...], np.dtype[np.intp]]  # of each query head
    controls: dict[int, Control]  # by context length
    excess: Excess | None  # at the probe's own length
    geometry: Geometry


def make_results(recording: Recording) -> list[Result]:
    """Return the result after rotation and, if it was asked for and can be had, the one before."""
    records, options = recording.layers, recording.options
    findings = [*recording.tokens.findings, *_rotation_findings(recording)]
    after = {layer: record.after for layer, record in records.items()}
    # Where a layer does not rotate, before is the same as after.
    before = {
        layer: record.before or record.after
        for layer, record in records.items()
        if record.before is not None or record.uses_rope is False
    }
    controlled = options.rope_control and any(record.uses_rope for record in records.values())
    results = [_result(recording, "post_rope", after, before if controlled else {}, findings)]
    if options.pre_rope and before:
        result = _result(recording, "pre_rope", before, {}, findings)
        results.append(replace(result, probe_suffix=PRE_ROPE_SUFFIX))
    return results


def _result(
    recording: Recording, name: str, stages: _Stages, controls: _Stages, findings: list[Finding]
) -> Result:
    def fit(layer: int) -> _LayerFit:
        return _fit_layer(recording, layer, stages[layer], controls.get(layer))

    # Matrices this small gain nothing from BLAS threads, so the layers share the cores instead.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        fits = dict(zip(stages, pool.map(fit, stages), strict=True))
    if not any((fit.q.finite[:, None] & fit.k.finite).any() for fit in fits.values()):
        findings = [*findings, NOTHING_FINITE]
    rows = _rows(fits, recording)
    _add_projections(rows, fits, stages, recording)
    return Result(
        rows=rows.tables(),
        findings=[*findings, *_component_findings(fits.values(), recording.options), *rows.findings()],
        probe_facts=replace(recording.tokens.facts, stage=name, backend="moments", device=recording.device),
        checkpoint_facts=_observed_shape(recording),
    )


@np.errstate(invalid="ignore", over="ignore")
def _fit_layer(recording: Recording, layer: int, stage: Stage, before: Stage | None) -> _LayerFit:
    record, options, own = recording.layers[layer], recording.options, recording.tokens.ids.shape[1]
    q, k = stage.q.moments(), stage.k.moments()
    n_heads, n_kv_heads = q.count.shape[1], k.count.shape[1]
    kv_heads = np.arange(n_heads) // (n_heads // n_kv_heads)
    n_vectors = int(q.count[:, 0].sum())
    count = min(options.components or DEFAULT_COMPONENTS, supported_components(n_vectors, q.width))
    joint = fit_joint(q, k[:, kv_heads], count)
    geometry = fit_geometry(q, k[:, kv_heads], joint)
    controls, excess = {}, None
    if before is not None:
        grouped = (q, k) if before is stage else (before.q.moments(), before.k.moments())
        pairing = Pairing.half(0) if record.rotation is None else record.rotation.pairing
        unrotated, tables = Unrotated(*grouped, kv_heads, pairing), _tables(record, own, options)
        controls = {length: unrotated.control(table, count) for length, table in tables.items()}
        excess = unrotated.excess(tables[own], controls[own], joint, geometry)
    return _LayerFit(fit_head(q, count), fit_head(k, count), joint, kv_heads, controls, excess, geometry)


def _tables(record: LayerRecord, own: int, options: PcaSettings) -> dict[int, Moments]:
    """Return the moments of a layer's rotary tables, for each forecast and for the probe's `own` length."""
    if record.tables is not None:
        return record.forecasts | {own: record.tables.moments()[0, 0]}
    # A layer that does not rotate has no tables, and positions make no difference to its control.
    stream = MomentStream(0)
    stream.add(np.zeros((own, 0)), np.arange(own))
    return dict.fromkeys([*options.forecast, own], stream.moments()[0])


def _rows(fits: dict[int, _LayerFit], recording: Recording) -> QKRows:
    rows, own_length = QKRows(), recording.tokens.ids.shape[1]
    for layer, fit in fits.items():
        heads, uses_rope = np.arange(len(fit.kv_heads)), recording.layers[layer].uses_rope
        rows.add_head(layer, heads, "q", fit.q, uses_rope)
        rows.add_head(layer, np.unique(fit.kv_heads), "k", fit.k, uses_rope)
        rows.add_joint(layer, heads, fit.kv_heads, fit.joint, uses_rope)
        rows.add_geometry(layer, heads, fit.kv_heads, fit.joint, fit.geometry, fit.excess)
        for length, control in fit.controls.items():
            rows.add_control(
                layer, fit.kv_heads, control, length, fit.excess if length == own_length else None
            )
    return rows


def _add_projections(rows: QKRows, fits: dict[int, _LayerFit], stages: _Stages, recording: Recording) -> None:
    ranked = sorted(
        (-strength, layer, head)
        for layer, fit in fits.items()
        for head, strength in enumerate(positional_strength(fit.joint))
        if not np.isnan(strength)
    )
    for _, layer, head in ranked[: recording.options.projections]:
        fit, stage = fits[layer], stages[layer]
        for kind, points in (("q", stage.q.points[head]), ("k", stage.k.points[fit.kv_heads[head]])):
            projected = (points - fit.joint.centre[head]) @ fit.joint.axes[head].T
            rows.add_points(layer, head, fit.kv_heads[head], kind, recording.sample.positions, projected)


def _observed_shape(recording: Recording) -> CheckpointFacts:
    shapes = {
        (*record.after.q.points.shape[::2], len(record.after.k.points))
        for record in recording.layers.values()
    }
    n_heads, d_head, n_kv_heads = shapes.pop() if len(shapes) == 1 else (None, None, None)
    return CheckpointFacts(n_layers=recording.n_layers, n_heads=n_heads, n_kv_heads=n_kv_heads, d_head=d_head)


def _component_findings(fits: Iterable[_LayerFit], options: PcaSettings) -> list[Finding]:
    fewest = min(fit.joint.r_q.shape[-1] for fit in fits)
    if options.components is None or fewest == options.components:
        return []
    message = f"Of {options.components} components, the {fewest} that the heads and probe support are stored."
    return [Finding("few_components", message)]


def _rotation_findings(recording: Recording) -> list[Finding]:
    records, options = recording.layers, recording.options
    wanted = {"the RoPE-only control": options.rope_control, "the vectors before rotation": options.pre_rope}
    left_out = " and ".join(name for name, asked in wanted.items() if asked)
    unverified = [
        n for n, record in records.items() if record.uses_rope is not False and record.rotation is None
    ]
    unforecast = [n for n, record in records.items() if record.rotation is not None and not record.forecasts]
    findings = []
    if unverified and left_out:
        message = f"The rotation of layers {unverified} could not be verified, so they lack {left_out}."
        if recording.hides_rotation:
            message = f"Only a transformers model shows whether and how it rotates, so this lacks {left_out}."
        findings.append(Finding("rope_unverified", message))
    if options.forecast and unforecast:
        message = f"No rotary module was found for layers {unforecast}, so they have no forecast."
        findings.append(Finding("no_forecast", message))
    if options.forecast and all(record.uses_rope is False for record in records.values()):
        log.info("No measured layer uses RoPE, so there is nothing to forecast.")
    return findings

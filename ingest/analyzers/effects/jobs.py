"""The three kinds of job: single heads, a named set, and the set that costs least."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from eigenhouse.ingest.analyzers.effects import DEFAULT_EXACT
from eigenhouse.ingest.analyzers.effects.scorer import NoRoom, Scorer, Scores
from eigenhouse.ingest.analyzers.interface import Result
from eigenhouse.ingest.basics.edits import WINDOW_START, Head, Heads, written
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.models.architectures.running import cached_windows
from eigenhouse.ingest.probes.token_ids import Ids
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Finding

N_RANDOM_SETS = 5
N_ROUNDS = 4
_ESTIMATE_PASSES = 2  # one forward and one backward
_NO_ROOM = Finding(
    "no_estimates",
    "The backward pass does not fit in memory, so there are no estimates, and exact effects take their "
    "place. For estimates, pass --force with more memory, a shorter --context or --dtype bfloat16.",
)
_NOT_FINITE = Finding("non_finite", "The score is NaN or infinite, so some effects are NULL.")
_Unit = frozenset[Head]  # heads that are chosen together


def single_heads(scorer: Scorer, kind: str, exact: int | str | None) -> Result:
    """Estimate every head's effect, then run the largest and as many others exactly."""
    units, sequences, findings = _units(scorer), np.arange(len(scorer.tokens.ids)), []
    n_each = len(units) if exact == "all" else int(DEFAULT_EXACT if exact is None else exact)
    effect, error = np.full((2, len(units)), np.nan)
    picked_as = np.full(len(units), None)

    def run_exactly(estimate: Doubles) -> None:
        largest = np.argsort(-abs(estimate), kind="stable")[: n_each if np.isfinite(estimate).any() else 0]
        others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(units)), largest))
        picked_as[largest], picked_as[others[: 2 * n_each - len(largest)]] = "largest", "random"
        if 2 * n_each >= len(units):
            picked_as[:] = "all"
        if len(picked := np.flatnonzero(picked_as)):
            scores = scorer.exact(kind, [units[number] for number in picked], sequences)
            effect[picked], error[picked] = _effects(scores)

    try:
        with scorer.working(_ESTIMATE_PASSES + bool(n_each) + min(2 * n_each, len(units))):
            first_order, estimate = scorer.estimates(kind, sequences)
            run_exactly(estimate)
    except NoRoom:
        first_order, estimate = np.full((2, len(units)), np.nan)
        findings = [_NO_ROOM]
        # Without estimates there is no telling which heads have the largest effects. So every head is run,
        # unless the user asked for a number of them.
        if exact is None:
            n_each = len(units)
        log.info("No room for estimates. Exact effects take %d passes.", 1 + min(2 * n_each, len(units)))
        with scorer.working(1 + min(2 * n_each, len(units))):
            run_exactly(estimate)
    layers, heads = np.transpose([min(unit) for unit in units])
    group_sizes = [scorer.shapes[layer].n_heads // scorer.shapes[layer].n_kv_heads for layer in layers]
    key = {"intervention": kind, "layer": layers, "head": heads, "kv_head": heads // group_sizes}
    numbers = {"first_order": first_order, "estimate": estimate, "effect": effect, "effect_se": error}
    rows = {"head_effects": table_of(**key, **numbers, picked_as=picked_as)}
    computed = np.append(effect[picked_as.astype(bool)], [] if _NO_ROOM in findings else estimate)
    return _result(scorer, rows, findings, computed)


def head_set(scorer: Scorer, kind: str, name: str, heads: Heads) -> Result:
    """Edit the heads together, and then random sets of as many, from the other heads if they are more."""
    scorer.editor.check_heads(heads)
    controls = _random_sets(scorer, kind, heads, from_others=True) if heads else []
    with scorer.working(2 + len(controls)):
        return _set_effect(scorer, kind, name, [heads, *controls], np.arange(len(scorer.tokens.ids)), [])


def pruned(scorer: Scorer, kind: str, name: str, share: float) -> Result:
    """Choose the cheapest heads on half of the sequences, and report them on the other half."""
    by_kv_head = kind.startswith("window")
    units = _units(scorer, by_kv_head=by_kv_head)
    if not 0 < (size := round(share * len(units))) < len(units):
        noun = "key/value heads" if by_kv_head else "heads"
        raise EigenhouseError(
            f"--prune {share:g} would take {size} of the {len(units)} {noun}, "
            "which leaves nothing to choose. Give another share."
        )
    choosing, held_out = _halves(len(scorer.tokens.ids))
    order, findings = list[int](), []
    with scorer.working((N_ROUNDS * _ESTIMATE_PASSES + 2 + N_RANDOM_SETS) / 2):
        try:
            # Effects do not add up: a head may be spare only while another does its work. So the heads are
            # chosen in rounds, and each round estimates the costs with the earlier choices already edited.
            for count in sorted({-(-size * turn // N_ROUNDS) for turn in range(1, N_ROUNDS + 1)}):
                taken = _joined(units, order)
                costs = scorer.estimates(kind, choosing, taken, by_kv_head=by_kv_head)[1]
                order += [n for n in np.argsort(costs, kind="stable") if n not in order][: count - len(order)]
        except NoRoom:
            log.info("No room for estimates. Choosing by exact effects takes %d passes.", len(units) // 2 + 1)
            costs, findings = _effects(scorer.exact(kind, units, choosing))[0], [_NO_ROOM]
            order = list(np.argsort(costs, kind="stable")[:size])
        chosen = _joined(units, order)
        controls = _random_sets(scorer, kind, chosen, from_others=False)  # the choice must beat a blind one
        return _set_effect(scorer, kind, name, [chosen, *controls], held_out, findings)


def _set_effect(
    scorer: Scorer, kind: str, name: str, sets: list[Heads], sequences: Ids, findings: list[Finding]
) -> Result:
    """Return the effect of the first of `sets`, against the others as its controls."""
    every = [(layer, head) for layer, shape in scorer.editor.shapes.items() for head in range(shape.n_heads)]
    heads = sets[0] or frozenset(every)
    scores = scorer.exact(kind, [heads, *sets[1:]], sequences)
    (effect, *random), (error, *_) = _effects(scores)
    baseline = scores.totals[0].sum() / scores.n_scored.sum()
    is_finite = np.isfinite(scores.totals).all(1)
    accuracies = np.where(is_finite, scores.n_right.sum(1) / scores.n_scored.sum(), np.nan)
    numbers = {"baseline": baseline, "effect": effect, "effect_se": error}
    numbers |= {"baseline_accuracy": accuracies[0], "accuracy": accuracies[1]}
    if random:
        numbers |= {"random_effect": np.mean(random), "random_accuracy": accuracies[2:].mean()}
        numbers |= {"random_min": np.min(random), "random_max": np.max(random)}
    row: dict[str, Any] = {key: value for key, value in numbers.items() if np.isfinite(value)}
    row |= {"heads": written(heads), "n_heads": len(heads), "n_sequences": len(sequences)}
    key = {"intervention": kind, "head_set": name}
    tables = {"set_effects": pa.Table.from_pylist([key | row])}
    if kind.startswith("window") and (cache := _cache(scorer, int(kind.partition("=")[2]), heads)):
        tables["cache_windows"] = pa.Table.from_pylist([key | one for one in cache])
    return _result(scorer, tables, findings, scores.totals)


def _random_sets(scorer: Scorer, kind: str, heads: _Unit, *, from_others: bool) -> list[Heads]:
    """Return seeded sets of as many heads, or of as many key/value heads if a window takes those whole."""
    units = _units(scorer, by_kv_head=kind.startswith("window"))
    if sum(len(unit) for unit in units if unit <= heads) != len(heads):
        units = _units(scorer)
    size = sum(unit <= heads for unit in units) if len(max(units, key=len)) > 1 else len(heads)
    if size >= len(units):
        return []  # there is no other set of that size
    others = [unit for unit in units if unit.isdisjoint(heads)]
    if from_others and size < len(others):  # or else every draw from them would be the same set
        units = others
    draws = (np.random.default_rng(seed).permutation(len(units))[:size] for seed in range(N_RANDOM_SETS))
    return [_joined(units, list(drawn)) for drawn in draws]


def _cache(scorer: Scorer, window: int, heads: _Unit) -> list[dict[str, Any]]:
    """Return what each key/value head must keep. A window saves nothing unless all its queries have it."""
    if (own_windows := cached_windows(scorer.editor.driver.config)) is None:
        return []
    rows = []
    for layer, shape in scorer.editor.shapes.items():
        for kv_head, group in enumerate(np.arange(shape.n_heads).reshape(shape.n_kv_heads, -1)):
            is_windowed = all((layer, head) in heads for head in group)
            kept = {"kept_tokens": WINDOW_START + window if is_windowed else None}
            at = {"layer": layer, "kv_head": kv_head, "own_window": own_windows[layer], "width": shape.cached}
            rows.append(at | kept)
    return rows


def _units(scorer: Scorer, *, by_kv_head: bool = False) -> list[_Unit]:
    """Return each head of the chosen layers on its own, or with those that share its keys and values."""
    if not scorer.shapes:
        raise EigenhouseError("None of the chosen layers attends, so no head can be edited. Change --layers.")
    units = []
    for layer, shape in scorer.shapes.items():
        groups = np.arange(shape.n_heads).reshape(shape.n_kv_heads if by_kv_head else shape.n_heads, -1)
        units += [frozenset((layer, head) for head in group) for group in groups.tolist()]
    return units


def _joined(units: list[_Unit], numbers: Sequence[int]) -> _Unit:
    return frozenset(head for number in numbers for head in units[number])


def _halves(n_sequences: int) -> tuple[Ids, Ids]:
    """Split the sequences into two halves, with a seeded coin toss for each pair of neighbours.

    Neither half is then favoured if the probe is sorted, or alternates between two kinds of sequence.
    """
    pairs = np.random.default_rng(0).permuted(np.arange(n_sequences // 2 * 2).reshape(-1, 2), axis=1)
    return pairs[:, 0], np.setdiff1d(np.arange(n_sequences), pairs[:, 0])


@np.errstate(divide="ignore", invalid="ignore")
def _effects(scores: Scores) -> tuple[Doubles, Doubles]:
    """Return how far each set raises the score, and the standard error of that over sequences.

    Each sequence is compared with its own unedited score, so differences between sequences cancel.
    """
    rises, counts = scores.totals[1:] - scores.totals[0], scores.n_scored
    effect, n = rises.sum(1) / counts.sum(), np.count_nonzero(counts)
    spread = ((rises - effect[:, None] * counts) ** 2).sum(1)
    return effect, np.sqrt(spread * n / (n - 1 or np.nan)) / counts.sum()


def _result(scorer: Scorer, rows: dict[str, pa.Table], findings: list[Finding], computed: Doubles) -> Result:
    broken = [] if np.isfinite(computed).all() else [_NOT_FINITE]
    return Result(rows, [*scorer.tokens.findings, *findings, *broken])

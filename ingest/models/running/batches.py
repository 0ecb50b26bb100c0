"""Cutting a probe into forward passes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eigenhouse.ingest.math.jackknife import MAX_GROUPS
from eigenhouse.ingest.probes.token_ids import Ids
from eigenhouse.ingest.probes.tokens import Tokens


@dataclass(frozen=True, eq=False)
class Batch:
    """Sequences of one length, so that no padding is run, and of one of the jackknife's groups."""

    ids: Ids  # (sequences, tokens)
    group: int
    points: Ids  # which of the sample's points are here,
    point_rows: Ids  # in which rows of `ids`,
    point_positions: Ids  # and where


@dataclass(frozen=True, eq=False)
class Sample:
    """A seeded choice of tokens, whose vectors are kept for scatter plots."""

    sequences: Ids
    positions: Ids


def sample_tokens(tokens: Tokens, n_points: int) -> Sample:
    """Choose up to `n_points` tokens, each as likely as any other, and the same ones every time."""
    ends = np.cumsum(tokens.lengths)
    chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(n_points, ends[-1]), replace=False))
    sequences = np.searchsorted(ends, chosen, side="right")
    return Sample(sequences, chosen - (ends - tokens.lengths)[sequences])


def make_batches(tokens: Tokens, sample: Sample, batch_tokens: int) -> Iterator[Batch]:
    """Yield every sequence once, the longest first, since the first batch is what verifies the rotation."""
    for length in np.unique(tokens.lengths)[::-1]:
        alike = np.flatnonzero(tokens.lengths == length)
        size = max(batch_tokens // length, 1)
        for group in range(MAX_GROUPS):
            members = alike[alike % MAX_GROUPS == group]
            for start in range(0, len(members), size):
                rows = members[start : start + size]
                points = np.flatnonzero(np.isin(sample.sequences, rows))
                places = np.searchsorted(rows, sample.sequences[points]), sample.positions[points]
                yield Batch(tokens.ids[rows, :length], group, points, *places)

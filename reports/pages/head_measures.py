"""The names of `head_measures` as the reader sees them, by family."""

from typing import NamedTuple

from eigenhouse.reports.charts.common import Measure, signed
from eigenhouse.reports.pages.reasons import NO_GEOMETRY, NO_HEAD_WEIGHTS, not_run

UNIT, FREE = Measure("value", ""), Measure("value", "", "purples", None)
SIGNED, FREE_SIGNED = signed("value", ""), Measure("value", "", "redblue", None)
_MATRICES = ("Q", "K", "V", "O", "QK", "OV")


class Family(NamedTuple):
    """Measures that share a table. Each has a label, and a scale of colours."""

    title: str
    measures: dict[str, tuple[str, Measure]]
    guide: str
    missing: str


def _of_matrices(prefix: str, words: str) -> dict[str, tuple[str, Measure]]:
    return {f"{prefix}_{name.lower()}": (f"W_{name} {words}", FREE) for name in _MATRICES}


# A table starts in the order of its first measure. Ingests sample tokens for the most `position_strength`.
FAMILIES = {
    "position": Family(
        "Position",
        {
            "position_strength": ("|r_q| + |r_k|", Measure("value", "", domain=(0, 2))),
            "r_q": ("r_q on PC0", UNIT),
            "r_k": ("r_k on PC0", SIGNED),
            "explained_variance": ("Variance on PC0", UNIT),
            "excess_r_q": ("r_q less RoPE only", SIGNED),
            "excess_r_k": ("r_k less RoPE only", SIGNED),
            "own_r_q": ("Largest |r| of queries", UNIT),
            "own_r_k": ("Largest |r| of keys", UNIT),
            "position_variance": ("Query variance in position", FREE),
        },
        "How closely queries and keys follow token position, on PC0 and on any component of their own.",
        not_run("position_pca"),
    ),
    "attention": Family(
        "Attention",
        {
            "previous_token": ("Previous token", UNIT),
            "induction": ("Induction", UNIT),
            "duplicate_token": ("Duplicate token", UNIT),
            "same_token": ("Same token", UNIT),
            "first_token": ("First token", UNIT),
            "entropy": ("Entropy", FREE),
            "mean_distance": ("Mean distance", FREE),
            "max_logit": ("Largest logit", FREE),
            "plasticity": ("Plasticity", FREE),
        },
        "Where each head’s attention goes. The first five are shares of it, which give a head its role.",
        not_run("attention"),
    ),
    "drift": Family(
        "Gap and drift",
        {
            "drift_r_k": ("Keys’ r on the drift axis", SIGNED),
            "drift_r_q": ("Queries’ r on the drift axis", SIGNED),
            "bias_over_context": ("Bias to later keys", FREE_SIGNED),
            "gap_alignment": ("PC0 along the gap", UNIT),
            "centred_r_q": ("Centred r_q", UNIT),
            "centred_r_k": ("Centred r_k", SIGNED),
        },
        "Measures of position that the gap cannot move, and how much of PC0 that gap is.",
        NO_GEOMETRY,
    ),
    "weights": Family(
        "Ranks of weights",
        _of_matrices("pr", "participation ratio"),
        "The participation ratio of each head’s own weights.",
        NO_HEAD_WEIGHTS,
    ),
    "movement": Family(
        "Movement",
        _of_matrices("changed", "change from base") | _of_matrices("moved", "change over the run"),
        "The relative change of each head’s weights, from its base or from the run’s first checkpoint.",
        "That needs an earlier checkpoint with sketches, or `eigenhouse ingest diff` against one base.",
    ),
}

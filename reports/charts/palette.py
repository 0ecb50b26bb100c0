"""Colours, from Okabe and Ito's and Paul Tol's sets for readers with colour-blindness."""

from collections.abc import Sequence

import numpy as np

INK = "#1d2733"
MUTED = "#5b6673"
FAINT = "#aab2bc"
RULE = "#e3e7eb"

BLUE, VERMILION, GREEN, PINK, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
INDIGO, WINE, OLIVE, GREY = "#332288", "#882255", "#999933", "#6b7280"
SERIES = (BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, INDIGO, WINE, OLIVE, GREY)
QUERIES, KEYS = BLUE, VERMILION

HEAD_TYPES = {
    "position_dominated": ("Position-dominated", INDIGO),
    "q_positional": ("Q-positional", SKY),
    "k_positional": ("K-positional", VERMILION),
    "mixed": ("Mixed", "#c9ced6"),
    "content_focused": ("Content-focused", "#ddcc77"),
}
_MATRICES = {
    "W_E": INDIGO,
    "W_pos": WINE,
    "W_U": GREY,
    "W_Q": QUERIES,
    "W_K": KEYS,
    "W_V": GREEN,
    "W_O": PINK,
    "W_in": ORANGE,
    "W_gate": OLIVE,
    "W_out": SKY,
}


def model_colour(place: int) -> str:
    """More colours than these could not be told apart, so they repeat, and lines also differ by shape."""
    return SERIES[place % len(SERIES)]


def ordered_colours(count: int) -> list[str]:
    """Return colours for the values of a setting. Many go from dark to light, so that their order shows."""
    if count <= len(SERIES) // 2:
        return list(SERIES[:count])
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in (INDIGO, BLUE, GREEN, ORANGE)])
    places = np.linspace(0, len(stops) - 1, count)
    channels = [np.interp(places, range(len(stops)), channel).round().astype(int) for channel in stops.T]
    return [f"#{bytes(map(int, colour)).hex()}" for colour in zip(*channels, strict=True)]


def matrix_colours(matrices: Sequence[str]) -> dict[str, str]:
    """Return a colour for each matrix: the same one everywhere, for those that every model has."""
    others = [matrix for matrix in matrices if matrix not in _MATRICES]
    return {matrix: _MATRICES.get(matrix) or model_colour(others.index(matrix)) for matrix in matrices}


def is_common(matrix: str) -> bool:
    """Whether the matrix has a colour of its own. Lines of the others are dashed."""
    return matrix in _MATRICES

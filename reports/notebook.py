"""The dimensionality charts, for notebooks: from arrays, or from a warehouse."""

from collections.abc import Mapping, Sequence

import altair as alt
import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenhouse.reports.charts.common import CONFIG, AnyChart, tooltips, values
from eigenhouse.reports.charts.palette import INK, MUTED, matrix_colours
from eigenhouse.reports.charts.weights import HEIGHT, matrix_lines, spectrum_bars
from eigenhouse.reports.reading.inventory import BY_HEAD, in_model_order
from eigenhouse.reports.reading.stored_arrays import stored_spectra, stored_summary
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.participation import participation_ratio
from eigenhouse.warehouse.storage.store import Location

WIDTH = 560


def render_dimensionality_trajectory(
    summary_data: Mapping[str, ArrayLike] | None = None,
    current_epoch: int | None = None,
    matrices: Sequence[str] | None = None,
    title: str | None = None,
    *,
    model: str | None = None,
    warehouse: Location = None,
) -> alt.LayerChart:
    """Return a chart of the participation ratio over training: a line per matrix, `current_epoch` marked.

    `summary_data` holds `epochs` and arrays such as `pr_W_in` with a row for each, as `summary.npz` does.
    Layers and heads are averaged. `matrices` names those to draw, such as `["W_in", "W_out"]`.
    In place of `summary_data`, name a `model` of the `warehouse`.
    """
    unit = "Epoch"
    if (summary_data := _given(summary_data, model)) is None:
        summary_data, unit = stored_summary(warehouse, str(model))
    stored = _matrices(summary_data, "pr_")
    if "epochs" not in summary_data or not stored:
        raise EigenhouseError(
            f"The summary has the keys {sorted(summary_data)}. Give `epochs`, and arrays such as `pr_W_in`."
        )
    epochs = _numbers(summary_data, "epochs")
    chosen = stored if matrices is None else [matrices] if isinstance(matrices, str) else list(matrices)
    if not chosen or epochs.ndim != 1 or not epochs.size or not np.isfinite(epochs).all():
        raise EigenhouseError("There is nothing to draw. Give one or more matrices, and a list of epochs.")
    records = []
    for matrix in chosen:
        ratios = _array(summary_data, "pr_", matrix)
        if ratios.shape[:1] != epochs.shape:
            raise EigenhouseError(
                f"pr_{matrix} has shape {ratios.shape}, and there are {len(epochs)} epochs. "
                "Give a row for each."
            )
        means = np.ma.masked_invalid(ratios.reshape(len(epochs), -1)).mean(axis=1).tolist()
        records += [
            {"epoch": epoch, "matrix": matrix, "participation_ratio": mean}
            for epoch, mean in zip(epochs.tolist(), means, strict=True)
        ]
    x = alt.X("epoch:Q", title=unit, scale=alt.Scale(nice=False, zero=False), axis=alt.Axis(tickCount=8))
    tips = tooltips(matrix="Matrix", epoch=f"{unit}:,", participation_ratio="Participation ratio:.2f")
    lines = matrix_lines(values(records), chosen).encode(x=x, tooltip=tips)
    layers, notes = [lines.mark_line()], [model]
    if current_epoch is not None:
        now = float(current_epoch)
        layers += [
            values([{"epoch": now}]).mark_rule(color=INK, strokeWidth=1.5).encode(x=x),
            lines.transform_filter(alt.datum.epoch == now).mark_circle(size=70, opacity=1, stroke="white"),
        ]
        notes.append(f"{unit} {current_epoch} is marked")
    chart = alt.layer(*layers).add_params(alt.param("full_width", WIDTH))  # which the legend wraps to
    return finished(chart, title or "Participation ratio over training", ". ".join(filter(None, notes)))


def render_singular_value_spectrum(
    epoch_data: Mapping[str, ArrayLike] | None = None,
    epoch: int | None = None,
    matrix_name: str = "W_in",
    head_idx: int | None = None,
    title: str | None = None,
    *,
    layer: int | None = None,
    model: str | None = None,
    checkpoint: str | None = None,
    warehouse: Location = None,
) -> alt.LayerChart:
    """Return a chart of one matrix's singular values as bars, annotated with its participation ratio.

    `epoch_data` holds arrays such as `sv_W_in`, as `compute_weight_singular_values` returns them. `head_idx`
    picks a head of an attention matrix, and `layer` a layer of a deeper model. What is not picked is
    averaged, rank by rank, and the ratio is then the mean of the matrices' own. In place of `epoch_data`,
    name a `model` of the `warehouse`, and its `checkpoint` or its step as `epoch`; by default the last.
    """
    if (epoch_data := _given(epoch_data, model)) is None:
        spectra, which = stored_spectra(
            warehouse, str(model), checkpoint, epoch, matrix_name, layer, head_idx
        )
        return _spectrum(spectra, matrix_name, which, "", title)
    spectra = _array(epoch_data, "sv_", matrix_name)
    which = matrix_name
    by_head = matrix_name in BY_HEAD and spectra.ndim > 1
    if layer is not None and spectra.ndim > 1 + by_head:
        spectra, which = _pick(spectra, 0, layer, f"{matrix_name} has no layer"), f"{which}, layer {layer}"
    elif layer:
        raise EigenhouseError(
            f"{matrix_name} has no layer {layer}: its array has no axis of layers. Leave it out."
        )
    if head_idx is not None and by_head:
        spectra = _pick(spectra, -2, head_idx, f"{matrix_name} has no head")
        which += f", head {head_idx}"
    if not spectra.ndim or not spectra.size or (spectra < 0).any():
        raise EigenhouseError(f"sv_{matrix_name} is empty or has negative values. Give singular values.")
    when = "" if epoch is None else f" at epoch {epoch}"
    return _spectrum(spectra.reshape(-1, spectra.shape[-1]), matrix_name, which, when, title)


def _given(arrays: Mapping[str, ArrayLike] | None, model: str | None) -> Mapping[str, ArrayLike] | None:
    if (arrays is None) == (model is None):
        raise EigenhouseError("Give either arrays, or the name of a stored model as `model`.")
    return arrays


def _spectrum(
    spectra: NDArray[np.float64], matrix_name: str, which: str, when: str, title: str | None
) -> alt.LayerChart:
    ratios = participation_ratio(spectra)
    defined = np.isfinite(ratios)
    if defined.any():
        means = spectra[defined].mean(axis=0).tolist()
        note = f"Participation ratio {ratios[defined].mean():.2f} of {len(means):,}"
        which += f", mean of {defined.sum()}" if len(spectra) > 1 else ""
    else:
        means, note = [], "No participation ratio: the matrix is all zero or not finite"
    records = [{"rank": rank, "singular_value": value} for rank, value in enumerate(means, 1)]
    bars = spectrum_bars(values(records), matrix_colours([matrix_name])[matrix_name])
    return finished(alt.layer(bars), title or f"Singular values of {which}{when}", note)


def _matrices(data: Mapping[str, ArrayLike], prefix: str) -> list[str]:
    return in_model_order(key.removeprefix(prefix) for key in data if key.startswith(prefix))


def _array(data: Mapping[str, ArrayLike], prefix: str, matrix: str) -> NDArray[np.float64]:
    if matrix not in (stored := _matrices(data, prefix)):
        raise EigenhouseError(f"There is no array {prefix}{matrix}. {suggest(matrix, stored)}")
    return _numbers(data, prefix + matrix)


def _numbers(data: Mapping[str, ArrayLike], key: str) -> NDArray[np.float64]:
    try:
        return np.asarray(data[key], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise EigenhouseError(f"{key} is not an array of numbers ({error}). Give a NumPy array.") from error


def _pick(spectra: NDArray[np.float64], axis: int, index: int, refusal: str) -> NDArray[np.float64]:
    if not 0 <= index < spectra.shape[axis]:
        raise EigenhouseError(f"{refusal} {index}. Choose from 0 to {spectra.shape[axis] - 1}.")
    return np.asarray(np.take(spectra, index, axis=axis))


def finished(chart: AnyChart, title: str, subtitle: str) -> alt.LayerChart:
    """Return a chart at a notebook's size, in the report's look."""
    heading = alt.Title(title, subtitle=subtitle, subtitleColor=MUTED, offset=10)
    sized: alt.LayerChart = chart.properties(title=heading, width=WIDTH, height=HEIGHT).configure(**CONFIG)
    return sized

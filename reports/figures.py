"""Charts as SVG and PDF files, for papers."""

from collections.abc import Sequence

import vl_convert

from eigenhouse.reports.controls import Control, Option, State, Value, holds, settle
from eigenhouse.reports.folder import Draft
from eigenhouse.reports.parts import Chart, Page, Spec, file_stem
from eigenhouse.reports.reader import Reader, Row


def write_figures(draft: Draft, page: Page, chart: Chart, controls: Sequence[Control]) -> None:
    """Write a chart as its page first shows it, or once for each option of `figure_for_each`."""
    stem = f"{page.stem}-{chart.id}"
    choices: dict[str, State] = {
        file_stem(stem, str(option.value)): _offering(option) | {control.name: option.value}
        for control in controls
        if control.name == chart.figure_for_each
        for option in control.options
    }
    for name, chosen in (choices or {stem: {}}).items():
        if spec := _filled(chart, settle(controls, chosen), page.reader):
            svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
            draft.write(f"{name}.svg", svg)
            draft.write(f"{name}.pdf", vl_convert.svg_to_pdf(svg))


def _offering(option: Option) -> dict[str, Value]:
    """Return values of the earlier controls under which an option is on offer."""
    return {name: values[0] for name, values in option.when.items()}


def _filled(chart: Chart, state: State, reader: Reader) -> Spec | None:
    """Return the specification with the rows of the very SQL that the page shows. None if it has none."""
    spec = next(variant.spec for variant in chart.variants if holds(variant.when, state))
    datasets: dict[str, list[Row]] = {query.name: [] for query in chart.queries} | {
        query.name: reader.rows(query.sql(state)) for query in chart.queries if holds(query.when, state)
    }
    if not datasets[chart.queries[0].name]:
        return None
    values = {**state, "on_paper": True}
    params = [
        param | {"value": values[param["name"]]} if param["name"] in values else param
        for param in spec.get("params", [])
    ]
    return spec | {"datasets": spec.get("datasets", {}) | datasets, "params": params}

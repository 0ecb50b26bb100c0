"""Charts as SVG and PDF files, for papers."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from eigenhouse.reports.layout.controls import Control, State, holds, selection, settle
from eigenhouse.reports.layout.parts import Chart, Content, Page, Spec, file_stem
from eigenhouse.reports.output.folder import Draft
from eigenhouse.reports.output.paper import as_pdf, printed
from eigenhouse.reports.reading.queries import Query
from eigenhouse.reports.reading.reader import Row
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest


class Wanted(NamedTuple):
    """The charts whose id or file name matches `pattern`, with the `choices` of a page's address."""

    pattern: str = "*"
    choices: str = ""


def write_figures(draft: Draft, page: Page, content: Content, width: int, wanted: Wanted) -> Iterator[str]:
    """Write each model's charts, and yield their names. A chart with nothing to show is left out."""
    controls = content.controls
    for model in page.subjects:
        for chart in (panel for panel in content.panels if isinstance(panel, Chart)):
            stem = f"{page.figure_stem(model)}-{chart.id}"
            for name, chosen in _views(chart, stem, {"model": model}, controls, wanted).items():
                state = settle(controls, chosen)
                if spec := _filled(chart, state, page):
                    shown = selection(controls, state, [*content.about, *chart.about])
                    svg = printed(spec, " · ".join(filter(None, [chart.title, shown])), width)
                    draft.write(f"{name}.svg", svg)
                    draft.write(f"{name}.pdf", as_pdf(svg))
                    yield name


def _views(
    chart: Chart, stem: str, fixed: State, controls: Sequence[Control], wanted: Wanted
) -> dict[str, State]:
    """Return the choices for each figure of a chart: the wanted ones, or each of `figure_for_each`."""
    is_wanted = any(fnmatchcase(name, wanted.pattern) for name in (chart.id, stem))
    if wanted.choices:
        return (
            {file_stem(stem, wanted.choices): _parsed(wanted.choices, fixed, controls)} if is_wanted else {}
        )
    options = [o for control in controls if control.name == chart.figure_for_each for o in control.options]
    views = {} if options else {stem: fixed}
    for option in options:
        # The earlier controls get values under which the option is on offer, if there are any.
        offering = {name: values[0] for name, values in option.when.items()}
        chosen = {**offering, **fixed, str(chart.figure_for_each): option.value}
        if settle(controls, chosen)[str(chart.figure_for_each)] == option.value:
            views[file_stem(stem, str(option.value))] = chosen
    return {name: chosen for name, chosen in views.items() if is_wanted or fnmatchcase(name, wanted.pattern)}


def _parsed(choices: str, fixed: State, controls: Sequence[Control]) -> State:
    """Return what an address chooses. A figure of anything else would pass for the one that was asked for."""
    known = {control.name: control for control in controls}
    chosen: dict[str, Any] = dict(fixed)
    for key, text in parse_qsl(choices, keep_blank_values=True):
        if key.startswith("sort-"):  # which is of a table
            continue
        if not (control := known.get(key.removeprefix("not-"))):
            raise EigenhouseError(f"The figure's page has no selector {key!r}. {suggest(key, known)}")
        values = {str(option.value): option.value for option in control.options}
        if text not in values or key == "model":
            remedy = "Choose models with --model." if key == "model" else suggest(text, values)
            raise EigenhouseError(f"The figure's {key} cannot be {text!r}. {remedy}")
        chosen[key] = [*chosen.get(key, ()), values[text]] if key != control.name else values[text]
    state = settle(controls, chosen)
    for key in chosen.keys() & known.keys():
        if state.get(key) != chosen[key]:
            raise EigenhouseError(
                f"The figure's {key} cannot be {chosen[key]!r} with its other selectors as they are. "
                "Choose the view on its page, and copy the command under SQL."
            )
    return chosen


def _filled(chart: Chart, state: State, page: Page) -> Spec | None:
    """Return the specification with the rows of the very SQL that the page shows. None if it has none."""
    datasets: dict[str, list[Row]] = {query.name: [] for query in chart.queries} | {
        query.name: _rows(query, state, page) for query in chart.queries if holds(query.when, state)
    }
    if not datasets[chart.queries[0].name]:
        return None
    spec = next(variant.spec for variant in chart.variants if holds(variant.when, state))
    values = {**state, "on_paper": True}
    params = [
        param | {"value": values[param["name"]]} if param["name"] in values else param
        for param in spec["params"]
    ]
    return spec | {"datasets": spec.get("datasets", {}) | datasets, "params": params}


def _rows(query: Query, state: State, page: Page) -> list[Row]:
    if page.is_own and query.result is not None:  # it has no selectors, and the page's reader cannot run it
        return list(query.result.to_pylist())
    return page.reader.rows(query.sql(state))

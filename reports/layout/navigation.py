"""The links between pages. Each keeps as much of the current page as it can.

`assets/address.js` then points them at what the reader has chosen.
"""

from collections.abc import Iterable, Sequence

from eigenhouse.reports.layout.parts import Page


def _nearest(group: Iterable[Page], current: Page, model: str | None) -> Page:
    return max(group, key=lambda page: (model in page.models, page.probe == current.probe, page.weight))


def tabs(pages: Sequence[Page], current: Page) -> list[Page]:
    """Return a page for each tab."""
    by_tab: dict[str, list[Page]] = {}
    for page in pages:
        by_tab.setdefault(page.kind, []).append(page)
    return [_nearest(group, current, current.subjects[0]) for group in by_tab.values()]


def pages_by_model(pages: Sequence[Page], current: Page) -> dict[str, Page]:
    """Return the page of the current tab for each model that has one."""
    by_model: dict[str, list[Page]] = {}
    for page in pages:
        for model in page.models if page.kind == current.kind else ():
            by_model.setdefault(model, []).append(page)
    return {model: _nearest(group, current, model) for model, group in by_model.items()}

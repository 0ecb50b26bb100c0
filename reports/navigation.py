"""The links between pages."""

from collections.abc import Sequence
from typing import NamedTuple

from eigenhouse.reports.parts import Page


class Navigation(NamedTuple):
    """Three rows of links. Each link keeps as much of the current page as it can."""

    tabs: list[Page]
    models: list[Page]
    probes: list[Page]


def navigation(pages: Sequence[Page], current: Page) -> Navigation:
    def nearest(groups: dict[str | None, list[Page]]) -> list[Page]:
        return [
            max(
                group,
                key=lambda page: (page.model == current.model, page.probe == current.probe, page.weight),
            )
            for group in groups.values()
        ]

    by_tab: dict[str | None, list[Page]] = {}
    by_model: dict[str | None, list[Page]] = {}
    for page in pages:
        by_tab.setdefault(page.stem if page.is_own else page.tab, []).append(page)
        if page.tab == current.tab and page.model is not None and not current.is_own:
            by_model.setdefault(page.model, []).append(page)
    probes = [
        p for p in pages if (p.tab, p.model) == (current.tab, current.model) and p.probe and current.probe
    ]
    return Navigation(nearest(by_tab), nearest(by_model), probes)

"""Which pages a report has. Each module here says what one kind of page shows."""

from collections.abc import Sequence

from eigenhouse.reports.layout.parts import Page
from eigenhouse.reports.pages import (
    changes,
    compare,
    dimensionality,
    heads,
    long_context,
    overview,
    runs,
    training,
    two_sides,
)
from eigenhouse.reports.reading.survey import Survey


def plan_pages(survey: Survey, own: Sequence[Page]) -> list[Page]:
    """Return the pages that have data, the overview first. Each can read only the jobs that it shows."""
    kinds = (compare, heads, two_sides, long_context, changes, runs, training, dimensionality)
    pages = [page for kind in kinds for page in kind.pages(survey)]
    return [overview.page(survey, pages), *pages, *own, *([overview.guide(survey)] if survey.models else [])]

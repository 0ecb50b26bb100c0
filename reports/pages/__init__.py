"""Which pages a report has. Each module here says what one kind of page shows."""

from collections.abc import Mapping, Sequence

from eigenhouse.reports.inventory import Model
from eigenhouse.reports.pages import compare, dimensionality, heads, overview, own, training
from eigenhouse.reports.parts import Page
from eigenhouse.reports.queries import Query
from eigenhouse.reports.reader import Reader


def plan_pages(
    reader: Reader, models: Sequence[Model], warnings: Query, own_files: Mapping[str, str]
) -> list[Page]:
    """Return the pages that have data, the overview first. Each can read only the jobs that it shows."""
    pages = [overview.page(reader, models, warnings), *compare.pages(reader, models)]
    for plan in (training.pages, dimensionality.pages, heads.pages):
        pages += [page for model in models for page in plan(reader, model)]
    return pages + own.pages(reader, models, own_files)

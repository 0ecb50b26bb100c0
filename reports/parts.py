"""What a page is made of. The modules in `pages` say what to show; `_site` turns that into files."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eigenhouse.reports.controls import Control, When
from eigenhouse.reports.queries import Query
from eigenhouse.reports.reader import Reader

Spec = dict[str, Any]
_HALF_A_PAGE = 580  # pixels


class Variant(NamedTuple):
    """A Vega-Lite specification, used while `when` holds. A parameter named after a control follows it."""

    spec: Spec
    when: When


def always(spec: Spec) -> list[Variant]:
    return [Variant(spec, {})]


def variants(control: str, specs: Mapping[str, Spec]) -> list[Variant]:
    """Return a specification for each value of a control."""
    return [Variant(spec, {control: [value]}) for value, spec in specs.items()]


@dataclass(frozen=True)
class Chart:
    """A chart, which is left out if its first dataset never has a row."""

    id: str
    title: str
    guide: str
    variants: Sequence[Variant]
    queries: Sequence[Query]
    half: bool = False  # shares a row with its neighbour on a wide window
    controls: Sequence[Control] = ()
    clicks: Sequence[str] = ()  # controls that a click on a mark sets, from its columns of the same name
    figure_for_each: str | None = None  # a control whose every option deserves a figure of its own
    empty: str = "Nothing is stored for this selection."

    @property
    def shares_a_row(self) -> bool:
        """Long labels may need the whole width after all."""
        return self.half and all(spec["usermeta"]["minWidth"] <= _HALF_A_PAGE for spec, _ in self.variants)


@dataclass(frozen=True)
class Table:
    """A table of the columns in `headings` (all, if there are none), left out if it has no row."""

    id: str
    title: str
    guide: str
    query: Query
    headings: Mapping[str, str] = field(default_factory=dict)


Panel = Chart | Table


@dataclass(frozen=True)
class Section:
    """Panels under a heading, and the controls that they share."""

    title: str
    panels: Sequence[Panel]
    controls: Sequence[Control] = ()


@dataclass(frozen=True)
class Content:
    """What a page shows. `context` goes to its template."""

    heading: str
    lead: str
    sections: Sequence[Section]
    template: str = "base.html.j2"
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def controls(self) -> list[Control]:
        return [
            control
            for section in self.sections
            for holder in (section, *section.panels)
            if not isinstance(holder, Table)
            for control in holder.controls
        ]


@dataclass(frozen=True, eq=False)
class Page:
    """A page's place in the report. Its content is queried only when its turn comes."""

    tab: str
    stem: str
    reader: Reader
    content: Callable[[Reader], Content]
    model: str | None = None
    probe: str | None = None
    weight: int = 0  # a tab opens its heaviest page, other things being equal
    is_own: bool = False  # written by the user

    @property
    def file(self) -> str:
        return f"{self.stem}.html"


def file_stem(kind: str, *names: str | None) -> str:
    """Return a portable file name that is different for different names, whatever they hold."""
    given = [name for name in names if name is not None]
    if not given:
        return kind
    words = re.findall("[a-z0-9]+", " ".join(given).lower())
    digest = hashlib.sha256("\0".join(given).encode()).hexdigest()[:8]
    return "-".join(filter(None, [kind, "-".join(words)[:60].rstrip("-"), digest]))

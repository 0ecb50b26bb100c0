"""What a page is made of. The modules in `pages` say what to show; `site` turns that into files."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

from eigenhouse.reports.layout.controls import Control, When
from eigenhouse.reports.reading.queries import Query
from eigenhouse.reports.reading.reader import Reader

Spec = dict[str, Any]


class Variant(NamedTuple):
    """A Vega-Lite specification, used while `when` holds. A parameter named after a control follows it."""

    spec: Spec
    when: When


def variants(control: str, specs: Mapping[str, Spec]) -> list[Variant]:
    """Return a specification for each value of a control. Values may share one."""
    distinct: list[Spec] = []
    for spec in specs.values():
        if spec not in distinct:
            distinct.append(spec)
    return [Variant(one, {control: [value for value in specs if specs[value] == one]}) for one in distinct]


def on_scales(switch: str, draw: Callable[..., Spec], when: When | None = None) -> list[Variant]:
    """Return `draw(log=...)` for each value of a `log_switch`."""
    return [Variant(draw(log=s == "log"), {**(when or {}), switch: [s]}) for s in ("linear", "log")]


@dataclass(frozen=True)
class Panel:
    """What charts, tables and lists share. One is left out if its first dataset never has a row."""

    id: str
    title: str
    guide: str
    rows: Query | Sequence[Query]
    _: KW_ONLY
    half: bool = False  # shares a row with its neighbour on a wide window
    clicks: Sequence[str] = ()  # controls that a click on a mark or a row sets, from columns of the same name
    when: When = field(default_factory=dict)  # it is hidden otherwise
    missing: str = ""  # why it would be left out

    @property
    def queries(self) -> Sequence[Query]:
        return [self.rows] if isinstance(self.rows, Query) else self.rows


@dataclass(frozen=True)
class Chart(Panel):
    drawing: Spec | Sequence[Variant]
    _: KW_ONLY
    half: bool = True
    controls: Sequence[Control] = ()
    about: Sequence[str] = ()  # controls whose choices a figure names, after the page's own
    figure_for_each: str | None = None  # a control whose every option deserves a figure of its own
    empty: str = "Nothing is stored for this selection."

    @property
    def variants(self) -> Sequence[Variant]:
        return [Variant(self.drawing, {})] if isinstance(self.drawing, dict) else self.drawing


@dataclass(frozen=True)
class Table(Panel):
    headings: Mapping[str, str] = field(default_factory=dict)  # of the columns to show; without any, all
    most_rows: int = 5000


@dataclass(frozen=True)
class Numbers(Panel):
    """The chosen head's `measure`, `value`, `se` and `kv_head`, as a list beside the panel before it."""

    labels: Mapping[str, str]  # of the measures, in order


class Absent(NamedTuple):
    """A panel that cannot be shown, and why."""

    title: str
    missing: str
    id: None = None
    when: None = None


@dataclass(frozen=True)
class Section:
    """Panels under a heading, and the controls that they share."""

    title: str
    panels: Sequence[Panel | Absent]
    controls: Sequence[Control] = ()


@dataclass(frozen=True)
class Content:
    """What a page shows. A page of models may have a `lead` for each. `context` goes to its template."""

    lead: str | Mapping[str, str]
    sections: Sequence[Section]
    template: str = "base.html.j2"
    context: Mapping[str, Any] = field(default_factory=dict)
    shared: Sequence[Control] = ()  # the controls of the whole page
    about: Sequence[str] = ()  # those that every figure names

    @property
    def panels(self) -> list[Panel]:
        return [p for section in self.sections for p in section.panels if not isinstance(p, Absent)]

    @property
    def controls(self) -> list[Control]:
        holders = [h for s in self.sections for h in (s, *s.panels) if isinstance(h, Section | Chart)]
        return [*self.shared, *(control for holder in holders for control in holder.controls)]


@dataclass(frozen=True, eq=False)
class Page:
    """A page's place in the report. Its content is queried only when its turn comes."""

    tab: str
    kind: str  # starts the name of its file
    reader: Reader
    content: Callable[[Reader], Content]
    models: Sequence[str] = ()  # it shows one of them at a time
    probe: str | None = None
    weight: int = 0  # a tab opens its heaviest page, other things being equal
    is_own: bool = False  # written by the user
    lists_probes: bool = True  # under its content, with their warnings

    @property
    def stem(self) -> str:
        return file_stem(self.kind, *self.models, self.probe)

    @property
    def subjects(self) -> Sequence[str | None]:
        """Its models, or one None if it is about no single model."""
        return self.models or (None,)

    @property
    def file(self) -> str:
        return f"{self.stem}.html"

    def address(self, model: str | None = None, **chosen: object) -> str:
        """Return the link to this page, showing `model` if it has it."""
        if model in self.models:
            chosen = {"model": model, **chosen}
        return f"{self.file}#{urlencode(chosen)}" if chosen else self.file

    def figure_stem(self, model: str | None) -> str:
        """Return what starts the names of a model's figures, whichever models share its page."""
        return file_stem(self.kind, model, self.probe)


def file_stem(kind: str, *names: str | None) -> str:
    """Return a portable file name that is different for different names, whatever they hold."""
    given = [name for name in names if name is not None]
    if not given:
        return kind
    words = re.findall("[a-z0-9]+", " ".join(given).lower())
    digest = hashlib.sha256("\0".join(given).encode()).hexdigest()[:8]
    return "-".join(filter(None, [kind, "-".join(words)[:60].rstrip("-"), digest]))

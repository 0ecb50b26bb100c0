"""Two models, checkpoints or probes, head by head, in any measure."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import duckdb

from eigenhouse.reports.charts.dots import both_values, dot_rows
from eigenhouse.reports.charts.heads import head_map
from eigenhouse.reports.charts.keys import SCALES
from eigenhouse.reports.layout.controls import Control, Option, choice, follower, hidden, remark
from eigenhouse.reports.layout.parts import Absent, Chart, Content, Page, Section, Table, variants
from eigenhouse.reports.pages.heads import reader_of_heads
from eigenhouse.reports.pages.measures import stored
from eigenhouse.reports.pages.one_head import HEAD_LABEL
from eigenhouse.reports.reading.queries import Query, among, select
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.reports.reading.sides import MOST_PAIRS, Comparison, likely_comparisons, named_comparisons
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.warehouse.basics.errors import EigenhouseError

BEYOND_NOISE = "q_value < 0.05"
_MOST_LISTED = 12
_LARGEST = f"""(
    from {{}} where {BEYOND_NOISE}
    qualify row_number() over (partition by measure order by abs(change) desc, layer, head) <= {_MOST_LISTED}
)"""
_COUNTS = (
    f"measure, count(*) filter ({BEYOND_NOISE}) as n_differing, count(q_value) as n_tested, "
    "count(*) as n_heads, median(abs(change)) as median_change"
)
_HEADINGS = {
    "measure": "Measure",
    "n_differing": "Differ beyond noise",
    "n_tested": "Tested",
    "n_heads": "Heads",
    "median_change": "Median size of change",
}
# The measure in which most heads differ comes first.
_PROBLEMS = f"""
select measure, max(layer) as last_layer, max(head) as last_head, count(*) as n_heads,
    list(problem) filter (problem is not null) as problems
from {{}} where isfinite(change) group by measure
order by count(*) filter ({BEYOND_NOISE}) desc, count(q_value) desc, measure <> 'r_q', measure
"""


def pages(survey: Survey) -> Iterator[Page]:
    whole, models, named = survey.reader, survey.models, survey.compared
    compared = named_comparisons(whole, models, named) if named else likely_comparisons(whole, models)
    if compared:
        reader = reader_of_heads(whole, [side for pair in compared for side in pair])
        yield Page("Two compared", "two", reader, partial(_content, compared, are_named=bool(named)))


def _content(compared: Sequence[Comparison], reader: Reader, *, are_named: bool) -> Content:
    lead = "The same heads on two sides, A and B."
    if not are_named:
        lead += (
            f" A report holds up to {MOST_PAIRS} pairs. For any other two models, checkpoints or probes, "
            "name each with `eigenhouse report --compare MODEL@CHECKPOINT/PROBE`."
        )
    return Content(lead, [heads_compared(reader, compared, "", must_compare=are_named)])


def heads_compared(
    reader: Reader, compared: Sequence[Comparison], title: str, *, must_compare: bool = False
) -> Section:
    """Return the panels of the chosen pair and measure. A pair that shares no measure is left out."""
    sides = dict.fromkeys((side.model.name, side.checkpoint) for pair in compared for side in pair)
    reader.keep("head_measures", among("model, checkpoint", sides))
    pairs: dict[str, Comparison] = {}
    for pair in compared:
        try:
            reader.answer(pair.call)
        except duckdb.InvalidInputException as refusal:
            if must_compare:
                reason = str(refusal).removeprefix("Invalid Input Error: ")
                raise EigenhouseError(f"Cannot compare {pair.label}. {reason}") from refusal
        else:
            pairs[f"{pair.label} ({len(pairs) + 1})" if pair.label in pairs else pair.label] = pair
    found = {name: reader.rows(_PROBLEMS.format(pair.call)) for name, pair in pairs.items()}
    if not (found := {name: rows for name, rows in found.items() if rows}):
        return Section(title, [Absent("Heads compared", "The two sides share no measure of heads.")])
    pairs = {name: pairs[name] for name in found}
    return Section(title, list(_panels(pairs, found)), _controls(reader, pairs, found))


def _controls(reader: Reader, pairs: dict[str, Comparison], found: dict[str, list[Row]]) -> list[Control]:
    having: dict[str, list[str]] = {}
    cautions: dict[tuple[str, str], list[str]] = {}  # the measures of a pair that have those words
    for name, row in ((name, row) for name, rows in found.items() for row in rows):
        having.setdefault(row["measure"], []).append(name)
        if row["problems"]:
            n, commonest = max((n, text) for text, n in Counter[str](row["problems"]).items())
            words = commonest if n == row["n_heads"] else f"In {n} of {row['n_heads']} heads: {commonest}"
            cautions.setdefault((name, words), []).append(row["measure"])
    notes = [
        Option(n, "Caution", {"sides": [name], "measure": of}, words)
        for n, ((name, words), of) in enumerate(cautions.items())
    ]
    measures = stored(reader.measures, dict.fromkeys(having))
    sides = {name: f"A is {''.join(a.words)}, and B is {''.join(b.words)}." for name, (a, b) in pairs.items()}
    offered = [Option(m.name, m.label, {"sides": having[m.name]}, m.description) for m in measures]
    return [
        choice("sides", "A → B", list(pairs)),
        remark("a_and_b", "sides", sides),
        follower("clearest", "sides", {name: rows[0]["measure"] for name, rows in found.items()}),
        choice("measure", "Measure", offered, travels_as="measure", default_of="clearest"),
        follower("measure_label", "measure", {m.name: m.label for m in measures}),
        hidden("caution", [*notes, Option(-1)]),
    ]


def _panels(pairs: dict[str, Comparison], found: dict[str, list[Row]]) -> Iterator[Chart | Table]:
    def of_each_pair(columns: str, source: str, where: str, order: str, name: str = "rows") -> list[Query]:
        of_measure = partial(select, columns, name=name, matches=["measure"], split=["measure"])
        return [
            of_measure(source.replace("{}", pair.call), [where], order, when={"sides": [key]})
            for key, pair in pairs.items()
        ]

    columns = "layer, head, measure, value_a, value_b, change, change_se, q_value"
    every = of_each_pair(columns, "{}", "isfinite(change)", "layer, head")
    chart = partial(Chart, about=["sides", "measure"])
    yield chart(
        "both-values",
        "Every head on both sides",
        "A head on the diagonal has the same value in A and B. A difference can be beyond noise and small.",
        every,
        both_values(),
    )
    yield chart(
        "largest-changes",
        "The largest differences beyond noise",
        f"At most {_MOST_LISTED} heads, largest first.",
        of_each_pair(f"{HEAD_LABEL}, {columns}", _LARGEST, "true", "abs(change) desc, layer, head"),
        dot_rows("measure_label", ("value_b", "B"), ("value_a", "A"), follows=("measure_label",), zero=False),
        empty="No head differs beyond noise in this measure, or the measure has no error to test against.",
        missing="No head differs beyond noise in any measure.",
    )
    colours, maps = SCALES["signed"]._replace(column="change", title="B less A"), {}
    for name, rows in found.items():
        n_layers, n_heads = (1 + max(row[last] for row in rows) for last in ("last_layer", "last_head"))
        maps[name] = head_map(colours, n_layers, n_heads, "Beyond noise")
    yield chart(
        "head-changes",
        "The change in each head",
        "A dot marks a head whose change in this measure is beyond noise. On PC0, B’s sign is first aligned "
        "with A’s.",
        [*every, *of_each_pair("layer, head, measure", "{}", BEYOND_NOISE, "layer, head", "marked")],
        variants("sides", maps),
        half=False,
    )
    for number, (name, pair) in enumerate(pairs.items(), 1):
        order = "n_differing desc, n_tested desc, measure"
        yield Table(
            f"measures-{number}",
            "Which measures differ",
            "Click a row to draw it. Heads are tested within each measure, so among many measures a few may "
            "differ by chance.",
            select(_COUNTS, pair.call, ["isfinite(change)"], order, group_by="measure"),
            _HEADINGS,
            clicks=["measure"],
            when={"sides": [name]},
        )

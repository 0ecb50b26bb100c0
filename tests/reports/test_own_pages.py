"""Users' own pages."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenhouse.reports import build_report
from eigenhouse.reports.output import chart_script
from eigenhouse.reports.pages import own
from eigenhouse.reports.reading.inventory import read_models
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.warehouse import EigenhouseError, label
from eigenhouse.warehouse.querying.project_files import save_project_settings
from eigenhouse.warehouse.storage.snapshot import take_snapshot
from eigenhouse.warehouse.storage.store import Store
from tests.reports.study import panels_of, text_of
from tests.support.rows import put

SQL = "select model, layer, r_q from qk_pca order by all;"


@pytest.fixture
def pages(tmp_path):
    """Write the given files into a folder of pages, beside a warehouse of two heads."""
    put(qk_pca=[{"layer": layer, "head": 0, "pc": 0, "r_q": 0.25 * layer} for layer in (1, 2)])

    def write(files):
        (tmp_path / "pages").mkdir()
        for name, text in files.items():
            (tmp_path / "pages" / name).write_text(text)
        return tmp_path / "pages"

    return write


def test_the_example_names_the_least_alpha(study):
    sql = "select model, layer, alpha from weight_metrics where matrix = 'W_in' and checkpoint = 'step143000'"
    ((model, layer, alpha),) = study.fetch(f"{sql} order by alpha limit 1")
    assert f"layer {layer} of {model}, with an alpha of {alpha:.3f}." in text_of(study.page("page-alpha"))
    assert "Heavy tails" in text_of(study.page("index"))


def test_a_project_adds_its_title_and_pages(pages, tmp_path, warehouse):
    helpers = (
        "{{ bar('layer', 'r_q', 'model') }}{{ heatmap('layer', 'model', 'r_q') }}{{ table(query='extra') }}"
    )
    folder = pages(
        {
            "my_heads.sql": SQL,
            "my_heads.html.j2": "{% include '_intro.j2' %}" + helpers,
            "_intro.j2": "There are {{ rows | length }} heads.",
            "extra.sql": "select 1.5 as a, 2::hugeint as a, date '2020-01-02' as day, ['=x'] as l --",
            "bare.sql": "select 9007199254740993 as big",
            "nothing.sql": "from qk_pca where false",
        }
    )
    save_project_settings(Store(warehouse), title="Our <study>", sql_folder=None, report_folder=folder)
    out = build_report(tmp_path / "out").parent
    bare, mine = sorted(out.glob("page-*"))
    assert list(panels_of(mine)) == ["bar-1", "heatmap-2", "table-3"]
    for part in ("Our &lt;study&gt;", "There are 2 heads.", "1.500 2.000 2020-01-02"):
        assert part in text_of(mine)
    assert "9,007,199,254,740,993" in text_of(bare)
    (part,) = panels_of(bare)["table-1"]["queries"][0]["parts"]
    assert '"9007199254740993"' in (out / part["file"]).read_text()


@pytest.mark.parametrize(
    ("sql", "template", "message"),
    [
        ("select nope from qk_pca", "", "p.sql does not run"),
        ("selec 1", "", "p.sql does not run"),
        ("", "", "p.sql is not one plain query"),
        ("copy qk_pca to 'copy.csv'", "", "p.sql is not one plain query"),
        ("from range(1000000000)", "", "over 100,000 rows"),
        (SQL, "\n{% if %}", "p.j2, line 2"),
        (SQL, "\n\n{{ nope }}", "p.j2, line 3: 'nope' is undefined"),
        (SQL, "{{ line('layer', 'rq') }}", "Did you mean 'r_q'?"),
        (SQL, "{{ heatmap('layer', 'model') }}", "needs a column of numbers as its `color`"),
        (SQL, "{{ table(query='q') }}", "There is no file q.sql"),
        ("copy (pivot qk_pca on layer using max(r_q)) to 'copy.csv'", "", "p.sql is not one plain query"),
        ("select 1; select 2", "", "p.sql is not one plain query"),
        (SQL, "\n{{ table }}", "p.j2, line 2: table lacks its brackets"),
        (
            SQL,
            "{{ line('layer') }}",
            "line 1: line(): missing a required argument: 'y'. It takes x, y, color",
        ),
        (SQL, "{{ table(rows) }}", "table(): too many positional arguments"),
        (
            "from (values (0, 1), (0, 2)) as t (a, b)",
            "{{ line('a', 'b') }}",
            "2 rows have a = 0, and a line would zigzag",
        ),
        ("select layer,\n    rq\nfrom qk_pca", "{{ table() }}", "LINE 2"),
        (SQL, "<p>\n{{ rows[0].rq | display }}", "line 2"),
        (SQL, "<p>\n{{ line('layer', 'rq') }}", "line 2"),
        (SQL, "{{ line('layer', 'model') }}", "A line needs a column of numbers as its `y`"),
        ("select 1 as a, '0.5' as b", "{{ scatter('a', 'b') }}", "Cast 'b' in the query"),
        (SQL, "{{ bar('model', 'r_q') }}", "2 rows have model = 'm', and a bar would pile them up"),
        (SQL, "{{ heatmap('model', 'model', 'r_q') }}", "a heatmap would pile them up"),
        (SQL, "{{ line('layer', 'r_q', low='r_q') }}", "needs both `low` and `high`"),
        (SQL, "{{ rows.__class__ }}", "unsafe"),
        (SQL, "{% include 'p.j2' %}", "recursion"),
        (SQL, "{{" + "(" * 5000, "recursion"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_names_its_file(pages, refused, tmp_path, monkeypatch, sql, template, message):
    monkeypatch.chdir(tmp_path)
    assert message in refused("report", "--pages", pages({"p.sql": sql, "p.j2": template}))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pages", "warehouse"]


def test_rows_without_a_query_are_a_mistake(pages, refused, tmp_path):
    folder = pages({"p.j2": "\n{{ rows | length }} heads", "pp.sql": SQL})
    assert "p.j2, line 2: There is no file p.sql" in refused(
        "report", "--pages", folder, "--out", tmp_path / "o"
    )


def test_a_pivot_keeps_small_numbers_and_seeds_as_they_are(pages, tmp_path):
    rows = "select layer, 20240101 as seed, 12000 as step, r_q * 0.0006 as lr from qk_pca"
    folder = pages({"p.sql": f"pivot ({rows}) on layer using first(lr); -- wide\n"})
    (page,) = build_report(tmp_path / "out", pages=folder).parent.glob("page-*")
    assert "20240101 12,000 0.00015 0.0003" in text_of(page)


@pytest.mark.slow
def test_bands_error_bars_and_axis_titles_reach_the_figure(pages, tmp_path):
    given = "'layer', 'r_q', 'model', low='low', high='high', x_title='Depth', y_title='Correlation'"
    template = "".join(f"{{{{ {mark}({given}) }}}}" for mark in ("line", "bar", "scatter"))
    folder = pages({"p.sql": "select *, r_q - 0.1 as low, r_q + 0.2 as high from qk_pca", "p.j2": template})
    build_report(tmp_path / "out", pages=folder, figures=tmp_path / "figures")
    for name, mark in {"line-1": "area", "bar-2": "rule", "scatter-3": "rule"}.items():
        figure = next(tmp_path.glob(f"figures/page-*-{name}.svg")).read_text()
        assert f"mark-{mark} role-mark" in figure and "from 0.0 to 0.7" in figure  # the highest `high`
        assert ">Depth<" in figure and ">Correlation<" in figure


def test_only_the_word_toy_marks_a_toy(warehouse):
    for model, note in {"a": "Toy run", "b": "Toyota's"}.items():
        put(model, qk_pca=[{"layer": 0, "head": 0, "pc": 0}])
        label(model, note=note)
    with contextlib.closing(Reader(store := Store(warehouse), take_snapshot(store))) as reader:
        assert [model.label for model in read_models(reader, [], [])] == ["b", "a (toy)"]


def test_the_chart_script_is_made_once_and_a_failure_is_explained(tmp_path, monkeypatch):
    make = chart_script.chart_script.__wrapped__
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(chart_script, "_BUNDLE", "import os; os.abort()")
    with pytest.raises(EigenhouseError, match="ulimit -v"):
        make()
    for printed in ("first", "second"):
        monkeypatch.setattr(chart_script, "_BUNDLE", f"print('{printed}')")
        assert make() == b"first\n"


_COLUMNS = st.sampled_from(["'model'", "'layer'", "'r_q'", "none", "3", "rows", "nope", "[]"])
_CALLS = st.builds(
    lambda name, arguments: f"{{{{ {name}({', '.join(arguments)}) }}}}",
    st.sampled_from(["line", "bar", "scatter", "heatmap", "table", "query"]),
    st.lists(_COLUMNS, max_size=4),
)
_PIECES = _CALLS | st.sampled_from(["{{", "%}", "{% set title = 3 %}", "\0"]) | st.text(max_size=4)


def test_any_template_gives_a_page_or_a_clear_error(pages, warehouse):
    @settings(max_examples=40)
    @given(st.lists(_PIECES, max_size=3))
    def check(pieces):
        try:
            assert len(own.pages(reader, models, {"p.sql": SQL, "p.j2": "".join(pieces)})) == 1
        except EigenhouseError as error:
            assert str(error).startswith("p.j2")

    with contextlib.closing(Reader(store := Store(warehouse), take_snapshot(store))) as reader:
        models = read_models(reader, [], [])
        check()

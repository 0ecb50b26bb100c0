"""Users' own pages."""

import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eigenhouse.reports import build_report
from eigenhouse.reports.inventory import read_models
from eigenhouse.reports.pages import own
from eigenhouse.reports.reader import Reader
from eigenhouse.warehouse import EigenhouseError
from eigenhouse.warehouse.project_files import save_project_settings
from eigenhouse.warehouse.snapshot import take_snapshot
from eigenhouse.warehouse.store import Store
from tests.reports.study import panels_of, text_of
from tests.support.rows import fetch, put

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
    ((model, layer, alpha),) = fetch(f"{sql} order by alpha limit 1", study.warehouse)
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


_COLUMNS = st.sampled_from(["'model'", "'layer'", "'r_q'", "none", "3", "rows", "nope", "[]"])
_CALLS = st.builds(
    lambda name, arguments: f"{{{{ {name}({', '.join(arguments)}) }}}}",
    st.sampled_from(["line", "bar", "scatter", "heatmap", "table", "query"]),
    st.lists(_COLUMNS, max_size=4),
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        _CALLS | st.sampled_from(["{{", "%}", "{% set title = 3 %}", "\0"]) | st.text(max_size=4), max_size=3
    )
)
def test_any_template_gives_a_page_or_a_clear_error(pages, warehouse, pieces):
    store = Store(warehouse)
    with contextlib.closing(Reader(store, take_snapshot(store))) as reader:
        try:
            assert (
                len(own.pages(reader, read_models(reader, [], []), {"p.sql": SQL, "p.j2": "".join(pieces)}))
                == 1
            )
        except EigenhouseError as error:
            assert str(error).startswith("p.j2")

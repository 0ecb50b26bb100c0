"""A selection survives links and reloads, in a folder and in one file."""

import pytest

from benchmarks.synthetic import Shape, publish_suite
from eigenhouse.reports import build_report
from eigenhouse.reports.output import one_file
from tests.reports.built import Built
from tests.reports.looking import assert_rows_follow_sql, cells, choose, rows_of
from tests.support.rows import fetch, put

SELECTION = "[state.layer, state.head, state.colour ?? state.measure]"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A deep run on two probes, another deep model, and a shallow one."""
    warehouse = tmp_path_factory.mktemp("selection") / "warehouse"
    publish_suite(
        warehouse, [Shape("run", 12, 4, 8, (0, 10)), Shape("deep", 11, 4, 8), Shape("flat", 2, 4, 8)]
    )
    for model, checkpoint, n_layers in (
        ("run", "step0", 12),
        ("run", "step10", 12),
        ("deep", "step143000", 11),
    ):
        heads = [
            {"layer": layer, "head": head, "previous_token": 0.1}
            | {"induction": (4 * layer + head) / 100, "induction_se": 0.002}
            for layer in range(n_layers)
            for head in range(4)
        ]
        for probe in ("pydoc-16x512", "code"):
            put(model, checkpoint, probe, warehouse=warehouse, analyzer="attention", head_attention=heads)
    return warehouse


@pytest.fixture(scope="module", params=["folder", "one.html"])
def report(request, stored):
    return build_report(stored.with_name(request.param), warehouse=stored)


def follow(tab, where, name):
    page = tab.page
    if where == "Models":
        page.locator(".switcher summary").click()
    with page.expect_event("load"):
        page.get_by_role("navigation", name=where).get_by_role("link", name=name, exact=True).click()
    page.locator(".tabs").wait_for()
    page.wait_for_function("typeof panels !== 'undefined'")
    return tab.drawn()


@pytest.mark.browser
def test_a_head_and_a_measure_survive_every_link(tab, report, stored):
    tab.open(report).locator(".tabs").wait_for()
    follow(tab, "Pages", "Heads")
    if "run" not in tab.page.inner_text("h1"):
        follow(tab, "Models", "run")
    page = choose(tab, layer="10", head="3", colour="Induction")
    assert "Layer 10, head 3 · KV head" in page.inner_text("[data-panel=numbers]")
    assert cells(page, "numbers")[0] == ["Induction", "0.430 ± 0.002"]
    assert follow(tab, "Probes", "code").evaluate(SELECTION) == [10, 3, "induction"]
    assert follow(tab, "Models", "deep").evaluate(SELECTION) == [10, 3, "induction"]
    assert "has no layer 10, so it shows layer" in follow(tab, "Models", "flat").inner_text(".unmet")
    assert follow(tab, "Models", "run").evaluate(SELECTION) == [10, 3, "induction"]
    follow(tab, "Probes", "code")
    assert follow(tab, "Pages", "Training").evaluate("[state.measure, state.probe]") == ["induction", "code"]
    assert follow(tab, "Pages", "Dimensionality").evaluate("[state.layer, state.head]") == [10, 3]
    assert follow(tab, "Pages", "Two compared").evaluate("state.measure") == "induction"
    assert_rows_follow_sql(page, Built(stored, report.parent))
    with page.expect_event("load"):
        page.locator("a.term:visible").first.click()
    page.locator("dl").first.wait_for()
    follow(tab, "Pages", "Overview")
    page = follow(tab, "Pages", "Heads")
    assert page.evaluate(f"[state.model, state.probe, ...{SELECTION}]") == ["run", "code", 10, 3, "induction"]
    assert not page.locator(".unmet").is_visible()
    assert {row["value"] for row in rows_of(page, "map")} == {
        value for (value,) in fetch("select induction from head_attention where model = 'run'", stored)
    }


@pytest.mark.browser
def test_the_address_holds_the_defaults_and_the_sorting(tab, stored, tmp_path):
    folder = build_report(tmp_path / "out", warehouse=stored, model="deep", probe="code").parent
    page = tab.open(next(folder.glob("heads-*")))
    page.wait_for_url("**/*colour=previous_token*")
    assert all(f"{name}=" in page.url for name in ("layer", "head", "table"))
    page.locator("[data-panel=attention]").get_by_role("button", name="Induction").click()
    page.wait_for_url("**/*sort-attention=-induction*")
    page.reload()
    assert cells(tab.drawn(), "attention")[0][:2] == ["10", "3"]


def test_one_file_replaces_only_a_report_and_says_when_it_is_large(cli, refused, tmp_path, monkeypatch):
    put(head_attention=[{"layer": 0, "head": 0, "induction": 0.5}], analyzer="attention")
    (out := tmp_path / "sent" / "report.html").parent.mkdir()
    out.write_text("<p>Mine")
    assert "did not write it" in refused("report", "--out", out)
    assert out.read_text() == "<p>Mine"
    out.unlink()
    assert "Narrow it" not in cli("report", "--out", out).err
    monkeypatch.setattr(one_file, "_MOST_BYTES_TO_MAIL", 1000)
    ran = cli("report", "--out", out)
    assert (ran.code, ran.out.strip()) == (0, str(out)) and "Narrow it with --model" in ran.err
    assert list(out.parent.iterdir()) == [out]
    assert "give --out a folder" in refused("report", "--out", out, "--watch")


def test_a_probe_that_is_left_out_is_on_no_page(tmp_path):
    for probe, length in (("short", 128), ("private", 7777)):
        needles = [{"sequence": 0, "accuracy": 1.0, "depth": 0.5}]
        put(probe=probe, analyzer="retrieval", needle_scores=needles, probe_facts={"context_length": length})
    folder = build_report(tmp_path / "out", probe="short").parent
    text = "".join(path.read_text() for path in (*folder.glob("*.html"), *folder.glob("data/*")))
    assert "128 tokens" in text and "private" not in text and "7,777" not in text


@pytest.mark.browser
def test_an_address_that_arrives_just_before_the_page_writes_its_own_is_kept(tab, report):
    tab.open(report).locator(".tabs").wait_for()
    page = follow(tab, "Pages", "Heads")
    page.evaluate("""() => {
        const wait = window.setTimeout;
        let write;
        window.setTimeout = (callback) => { write = callback; };
        showAddress();
        window.setTimeout = wait;
        location.hash = "layer=1&head=2";
        write();
    }""")
    assert page.evaluate("location.hash").count("head=2") == 1
    page.wait_for_function("state.layer === 1 && state.head === 2")

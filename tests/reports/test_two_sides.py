"""The page that compares two models, checkpoints or probes."""

import pytest
from pytest import approx

from eigenhouse.reports import build_report
from tests.reports.built import Built
from tests.reports.looking import assert_rows_follow_sql, cells, choose, marks, rows_of
from tests.reports.study import text_of
from tests.support.rows import put


def store(model, checkpoint="main", probe="p", *, induction=0.0, entropy=0.0, n_heads=4, **given):
    """Head 1's induction and head 2's entropy are moved by those amounts."""
    heads = [
        {"layer": 0, "head": head, "induction": 0.1 * head + induction * (head == 1), "induction_se": 0.001}
        | {"entropy": 1 + entropy * (head == 2), "entropy_se": 0.001, "max_logit": 5.0 + head}
        for head in range(n_heads)
    ]
    facts = {"facts": {"n_layers": 1, "n_heads": n_heads}, "source": model} | given
    put(model, checkpoint, probe, analyzer="attention", head_attention=heads, **facts)


@pytest.mark.browser
def test_only_the_heads_that_differ_in_the_chosen_measure_are_marked(tab, warehouse, tmp_path):
    store("base", source="hub")
    store("edited", induction=0.5, entropy=-0.5, source="hub", settings={"edit": ["mean:0.0"]})
    built = Built(warehouse, build_report(tmp_path / "out").parent)
    page = tab.open(built.page("two"))
    assert "A is base on p, and B is edited on p" in page.inner_text("main")
    for measure, head, values in (("Induction", 1, (0.1, 0.6)), ("Entropy", 2, (1, 0.5))):
        choose(tab, measure=measure)
        dots = marks(page, "both-values", "dots")
        assert [dot["head"] for dot in dots if dot["verdict"] == "Differs beyond noise"] == [head]
        assert (dots[head]["value_a"], dots[head]["value_b"]) == approx(values)
        assert [row["head"] for row in rows_of(page, "largest-changes")] == [head]
        view = "panels.find((panel) => panel.element.dataset.panel === '{}').view".format
        assert page.evaluate(f"{view('head-changes')}.data('marked').map((row) => row.head)") == [head]
        x, y = (page.evaluate(f"{view('both-values')}.scale('{axis}').domain()") for axis in "xy")
        assert x == approx(y, abs=0.03)
        assert_rows_follow_sql(page, built)
    assert [row[:2] for row in cells(page, "measures-1")] == [
        ["entropy", "1"],
        ["induction", "1"],
        ["max_logit", "0"],
    ]
    page.locator("[data-panel=measures-1] tbody tr").last.click()
    assert {dot["verdict"] for dot in marks(tab.drawn(), "both-values", "dots")} == {"Not tested"}
    assert "Caution. The measure has no error here" in page.inner_text("main")


def test_any_two_can_be_named(cli, refused, tmp_path, only_pages):
    only_pages("two")
    for step in range(3):
        store("run@1", f"s{step}", step=step, induction=step / 10)
    store("run@1", "s2", "a/b")
    store("wide", n_heads=6)
    out = ["--out", tmp_path / "out"]

    def sides(*named):
        assert cli("report", *out, *(word for name in named for word in ("--compare", name))).code == 0
        return text_of(tmp_path / "out" / "two.html")

    assert "A is run@1 at s0 on p, and B is run@1 at s2 on p" in (likely := sides())
    assert (
        "A is run@1 at s2 on p, and B is run@1 at s2 on a/b" in likely
        and "wide" not in likely.split("Measured on")[0]
    )
    assert "A is run@1 at s1 on p, and B is run@1 at s0 on p" in sides("run@1@s1", "run@1@s0")
    assert "A is run@1 at s1 on p, and B is run@1 at s2 on a/b" in sides("run@1@s1", "run@1/a/b")
    for named, message in (
        (["wide"], "Give it from 2"),
        (["run@1@s9", "wide"], "no heads of 'run@1@s9'"),
        (["run@1@s1", "wide"], "different shapes"),
    ):
        assert message in refused("report", *out, *(word for name in named for word in ("--compare", name)))

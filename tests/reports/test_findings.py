"""The overview's sentences: their intervals, their caveats, and their order."""

import html
import re

import numpy as np
import pytest
from scipy import stats

from eigenhouse.reports import build_report
from eigenhouse.reports.layout.glossary import TERMS
from eigenhouse.warehouse import label
from tests.reports.study import spectrum, text_of
from tests.support.rows import put

AT = {"layer": 0, "head": 0}
FIT = AT | {"pc": 0, "r_q": 0.8, "r_k": 0.8, "explained_variance": 0.3}
CAVEATS = (
    "mostly the gap between queries and keys",
    "explains the queries but not the keys",
    "depend on the probe",
)


def test_intervals_follow_students_t_and_real_models_come_first(overview):
    replicates = np.array([0.78, 0.79, 0.81, 0.82])
    geometry = AT | {"r_q_replicates": replicates.tolist(), "group_sizes": [5] * 4}
    put("real", qk_pca=[FIT], qk_geometry=[geometry], probe_facts={"n_sequences": 4})
    scores = AT | {"induction": 0.7, "induction_se": 0.02, "previous_token": 0.1}
    put("a-toy", analyzer="attention", head_attention=[scores], probe_facts={"n_sequences": 16})
    label("a-toy", note="Toy run.")
    text = overview()
    low, high = stats.t.interval(0.95, 3, 0.8, np.sqrt(3 * replicates.var()))
    real = text.index(f"is 0.80 in real (95% interval {low:.2f} to {high:.2f})")
    low, high = stats.t.interval(0.95, 15, 0.7, 0.02)
    assert real < text.index(f"earlier copy of the token (95% interval {low:.2f} to {high:.2f})")


@pytest.mark.parametrize("caveat", [None, *CAVEATS])
def test_a_caveat_appears_when_it_holds_and_only_then(overview, caveat):
    gap, keys, types = (caveat == one for one in CAVEATS)
    geometry = AT | {"gap_alignment": 0.99 if gap else 0.5, "centred_r_q": 0.3}
    control = FIT | {"context_length": 8, "r_q": 0.77, "r_k": 0.2 if keys else 0.77}
    put(qk_pca=[FIT], qk_geometry=[geometry], qk_rope_only=[control], probe_facts={"context_length": 8})
    put(probe="short", qk_pca=[FIT | {"r_k": 0.1 if types else 0.9}])
    text = overview()
    assert [one for one in CAVEATS if one in text] == ([caveat] if caveat else [])
    assert "centred correlation with position is 0.30 in m" in text
    assert ("as it is often published, the correlation is 0.80 in m" in text) == gap


def test_models_are_ranked_by_what_holds_without_the_gap(overview):
    for name, published, centred in (("high", 0.9, 0.1), ("low", 0.2, 0.6)):
        geometry = AT | {"gap_alignment": 0.99, "centred_r_q": centred, "group_sizes": [5] * 4}
        geometry["centred_r_q_replicates"] = [centred - 0.01, centred + 0.01] * 2
        put(name, qk_pca=[FIT | {"r_q": published}], qk_geometry=[geometry])
    low, high = stats.t.interval(0.95, 3, 0.1, np.sqrt(3) * 0.01)
    expected = f"runs from 0.10 in high (95% interval {low:.2f} to {high:.2f}) to 0.60 in low"
    assert expected in overview()


@pytest.mark.parametrize(
    ("cosine", "n_left_out", "is_found"), [(0.9, 0, True), (0.01, 0, False), (0.9, 5, False)]
)
def test_a_diff_of_unrelated_models_or_of_few_matrices_is_no_finding(tmp_path, cosine, n_left_out, is_found):
    pair = {"base_model": "base", "base_checkpoint": "main", "matrix": "W_in", "tied": False}
    compared = pair | {"layer": 0, "change_norm": 1.16, "base_norm": 1.0, "cosine": cosine}
    rows = [compared, *(pair | {"layer": 1 + n} for n in range(n_left_out))]
    put(probe=None, analyzer="diff:base", weight_changes=rows)
    assert ("116%" in text_of(build_report(tmp_path / "out"))) == is_found


def test_each_finding_has_a_title_and_sql_that_gives_rows(demo):
    cards = re.findall(
        r"<h2>(.*?)</h2>.*?<code>([^<]*)</code></pre>", demo.page("index").read_text(), re.DOTALL
    )
    assert len({title for title, _ in cards}) == len(cards) > 5
    assert all(demo.fetch(query) for _, sql in cards for query in html.unescape(sql).split(";\n"))


def test_the_opening_names_only_what_was_measured(overview):
    put(weight_spectra=[spectrum("W_in", [2, 1])])
    text = overview()
    assert (
        "The weights of 1 model were read to find how many dimensions" in text
        and "sample of text" not in text
    )


def test_the_demo_says_what_fine_tuning_changed_and_every_link_leads_somewhere(demo):
    ((change,),) = demo.fetch("select relative_change from changes_by_model")
    assert re.search(rf"relative change is {100 * change:.2g}%", text_of(demo.page("index")))
    for page in demo.folder.glob("*.html"):
        for file, anchor in set(re.findall(r'<a [^>]*href="([^"#]*)#?([^"]*)"', page.read_text())):
            assert (demo.folder / file).is_file() and (file != "guide.html" or anchor in ("", *TERMS))
    assert 'href="guide.html#pc0"' in demo.page("index").read_text()
    assert all(f'id="{anchor}"' in demo.page("guide").read_text() for anchor in TERMS)

"""Which pages a report has, what they claim, and what happens to the folder."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import altair as alt
import pytest

from eigenhouse.reports import build_report
from eigenhouse.reports.output import site
from eigenhouse.warehouse import EigenhouseError, Finding, label
from tests.conftest import contents
from tests.reports.study import panels_of, spectrum, text_of
from tests.support.rows import put


def head(r_q=0.5, **more):
    return {"layer": 0, "head": 0, "pc": 0, "r_q": r_q, "r_k": 0.1, "explained_variance": 0.3} | more


def kinds(folder):
    return sorted(path.stem.partition("-")[0] for path in folder.glob("*.html"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_an_empty_warehouse_says_what_to_run(cli, out, warehouse):
    ran = cli("report", "--out", out)
    assert (ran.code, ran.out.strip()) == (0, str(out / "index.html"))
    assert kinds(out) == ["index"] and "eigenhouse demo" in text_of(out / "index.html")
    assert not warehouse.exists()


def test_a_page_or_panel_appears_only_with_its_data(out):
    put("weights", weight_spectra=[spectrum("W_in", [2, 1], layer=0)])
    build_report(out)
    assert kinds(out) == ["compare", "dimensionality", "guide", "index"]
    assert list(panels_of(next(out.glob("dimensionality-*")))) == ["spectrum"]

    put("imported", qk_pca=[head()])
    put("captured", head_pca=[{"layer": 1, "head": 2, "kind": "k", "pca_dim": 0, "correlation": -0.4}])
    build_report(out)
    assert kinds(out) == ["compare", "dimensionality", "guide", "heads", "heads", "index"]
    assert list(panels_of(next(out.glob("heads-imported*")))) == ["map", "numbers", "position", "joint"]
    assert list(panels_of(next(out.glob("heads-captured*")))) == [
        "map",
        "numbers",
        "position",
        "top",
        "separate",
    ]
    assert not {"against-rope", "forecast"} & set(panels_of(next(out.glob("compare-*"))))


def test_results_that_are_all_undefined_still_build(out):
    put(qk_pca=[head(None, r_k=None, explained_variance=None)])
    put(weight_spectra=[spectrum("W_E", [0, 0])])
    build_report(out)
    assert "mean correlation" not in text_of(out / "index.html")
    assert "spectrum" not in panels_of(next(out.glob("dimensionality-*")))


def test_headlines_claim_what_the_rows_show_and_rank_no_toy(out):
    put("low", qk_pca=[head(0.2), head(0.3, head=1)])
    put("high", "early", step=1, qk_pca=[head(0.1)])
    control = [head(0.6, context_length=8)]
    put("high", "late", step=2, qk_pca=[head(0.8)], qk_rope_only=control, probe_facts={"context_length": 8})
    put("toy", "a", qk_pca=[head(0.99)])
    for checkpoint, values in (("a", [1, 1, 1, 1]), ("b", [1, 1, 1, 0]), ("c", [1, 0, 0, 0])):
        put("toy", checkpoint, weight_spectra=[spectrum("W_in", values), spectrum("W_out", [1, values[1]])])
    label("toy", note="Toy run.")
    text = text_of(build_report(out))
    assert "3 models, 6 checkpoints and 1 probe." in text
    assert "runs from 0.25 in low (no interval is stored) to 0.80 in high" in text
    assert "On PC0, rotation alone would give 0.60 in high, against 0.80" in text
    assert "In toy (toy), the participation ratio of W_in fell from 4.0 to 1.0" in text
    assert "On p, toys aside, the queries’ mean correlation with position on PC0" in text


def test_the_largest_change_is_claimed_only_among_the_means_that_were_compared(overview):
    """One head of W_Q falls by more than W_in does, and W_Q's mean by less."""
    for checkpoint, of_head, of_mlp in (("a", 4, 4), ("b", 1, 2)):
        heads = [spectrum("W_Q", [1] * rank, layer=0, head=n) for n, rank in enumerate((of_head, 4))]
        put("m", checkpoint, weight_spectra=[*heads, spectrum("W_in", [1] * of_mlp, layer=0)])
    text = overview()
    assert "W_in fell from 4.0 to 2.0 between a and b" in text and "of any kind of matrix" in text


def test_a_headline_does_not_pass_an_update_off_as_the_weights(out):
    for checkpoint, values in (("a", [1, 1]), ("b", [1, 0])):
        put("m", checkpoint, weight_spectra=[spectrum("W_in", values, layer=0, is_update=True)])
    assert "ratio of the update to W_in fell from 2.0 to 1.0" in text_of(build_report(out))


@pytest.mark.parametrize(
    ("other", "differs"),
    [({}, None), ({"context_length": 4096}, "context length"), ({"stage": "pre_rope"}, "RoPE stage")],
)
def test_models_that_share_only_a_probes_name_are_not_compared_silently(out, only_pages, other, differs):
    facts = {"context_length": 256, "stage": "post_rope"}
    put("a", "early", step=1, qk_pca=[head()], probe_facts=facts | {"context_length": 8})
    put("a", "late", step=2, qk_pca=[head(0.4)], probe_facts=facts)
    put("b", qk_pca=[head(0.8)], probe_facts=facts | other)
    put("imported", qk_pca=[head()])
    only_pages("index", "compare")
    for page in (build_report(out), next(out.glob("compare-*"))):
        assert re.findall("differ in (.*?), which alone", text_of(page)) == ([differs] if differs else [])


def test_guides_do_not_read_a_low_correlation_as_no_position_signal(study):
    assert "rises while" in text_of(study.page("compare")) and "falls once" in text_of(study.page("compare"))
    for page in (study.page("compare"), study.page("training-run")):
        assert "does not rule out position" in text_of(page)


def test_a_warning_on_the_overview_names_its_probe(overview):
    for probe in ("short", "long"):
        put(probe=probe, qk_pca=[head()], findings=[Finding("odd", "Odd.")])
    text = overview()
    assert "main short Odd." in text and "main long Odd." in text


def test_pages_state_their_probe_versions_and_warnings(out):
    facts = {"context_length": 512, "n_sequences": 16, "n_tokens": 8192}
    for step in (1, 2):
        findings = [Finding("odd", f"Odd at {step}.")]
        put("a", f"s{step}", step=step, qk_pca=[head()], probe_facts=facts, findings=findings)
    put("b", qk_pca=[head()])
    build_report(out)
    text = text_of(next(out.glob("training-a*")))
    assert "512 16 8,192" in text and "Computed with duckdb" in text
    assert "Odd at 2. (2 checkpoints have a finding of this kind.)" in text
    assert "Odd at 2." in text_of(out / "index.html")
    assert "Odd at" not in text_of(next(out.glob("heads-b*")))


def test_narrowing_leaves_no_trace_of_the_rest_and_keeps_colours(cli, out):
    for model, probe in (("aardvark", "p"), ("zebra", "p"), ("zebra", "private")):
        put(model, "main", probe, qk_pca=[head()], findings=[Finding("odd", "Odd.")])
    assert cli("report", "--out", out, "--model", "zebra", "--probe", "p").code == 0
    written = "".join(path.read_text() for path in [*out.glob("*.html"), *out.glob("data/*")])
    assert "aardvark" not in written and "private" not in written
    assert 'background: #d55e00"></i><span>zebra' in written  # the second colour


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "gpt3"], "Did you mean 'gpt2'?"),
        (["--probe", "nope"], "There is no probe 'nope'"),
        (["--out", "warehouse/report"], "inside the warehouse"),
        (["--out", "file"], "is a file"),
        (["--figures", "file"], "is a file"),
        (["--column", "nope"], "No metadata has a column 'nope'"),
        (["--figure-width", "85"], "such as 85mm"),
        (["--figure-width", "1cm"], "60mm to 1000mm"),
        (["--figure", "mop"], "Did you mean 'map'?"),
        (["--figure", "control"], "would be empty"),
        (["--figure", "joint#layer=9"], "layer cannot be '9'"),
        (["--figure", "joint#lair=0"], "Did you mean 'layer'?"),
        (["--pages", "nowhere"], "is not a folder"),
    ],
)
def test_bad_flags_are_refused(refused, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    put("gpt2", qk_pca=[head()])
    assert message in refused("report", *flags)


def test_a_rebuild_removes_its_own_stale_files_and_no_others(out):
    put("a", qk_pca=[head()])
    put("b", qk_pca=[head()])
    build_report(out)
    mine = [out / "notes.html", out / "data" / "mine.js"]
    for path in mine:
        path.write_text("mine")
    build_report(out, model="a")
    assert not list(out.glob("heads-b*")) and list(out.glob("heads-a*"))
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_a_file_in_the_way_is_not_overwritten(out):
    out.mkdir()
    (out / "index.html").write_text("mine")
    with pytest.raises(EigenhouseError, match="did not write it"):
        build_report(out)
    assert (out / "index.html").read_text() == "mine"


@pytest.mark.parametrize("listing", ['{"files": ["../mine.html"]}', "[", '{"files": 3}'])
def test_a_damaged_list_of_files_deletes_nothing(out, tmp_path, listing):
    build_report(out)
    (tmp_path / "mine.html").touch()
    (out / ".eigenhouse-report.json").write_text(listing)
    with pytest.raises(EigenhouseError, match="is damaged"):
        build_report(out)
    assert (tmp_path / "mine.html").exists()


def test_a_failed_build_leaves_the_last_report_whole(out, monkeypatch):
    put("a", qk_pca=[head()])
    build_report(out)
    before = contents(out)
    put("b", qk_pca=[head()])
    write = site.Site.write

    def interrupted(site, page, content):
        if "b" in page.models:
            raise KeyboardInterrupt
        return write(site, page, content)

    monkeypatch.setattr(site.Site, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        build_report(out)
    assert contents(out) == before


def test_an_altered_data_file_leaves_out_only_its_job(cli, out, warehouse):
    put("broken", qk_pca=[head()])
    (path,) = warehouse.rglob("*.parquet")
    path.write_bytes(bytes(path.stat().st_size))
    put("whole", qk_pca=[head()])
    ran = cli("report", "--out", out)
    assert ran.code == 0 and "position_pca of broken" in ran.err
    assert [path.name.split("-")[1] for path in out.glob("heads-*")] == ["whole"]


def test_figures_are_written_for_every_chart_without_torch(out, tmp_path):
    for step, values in ((1, [2, 2]), (2, [4, 1])):
        put(
            "m",
            f"s{step}",
            step=step,
            weight_spectra=[spectrum(m, values, layer=0) for m in ("W_in", "odd.w")],
        )
    script = (
        "import sys; from eigenhouse.cli import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    )
    figures = tmp_path / "figures"
    subprocess.run([sys.executable, "-c", script, "report", "--out", out, "--figures", figures], check=True)
    svgs = sorted(figures.glob("*.svg"))
    assert len(svgs) == 5  # a trajectory, its transitions, a heatmap, and each matrix's spectrum
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in svgs)
    (drawn,) = figures.glob("*spectrum-odd-w*.svg")
    words = set(ElementTree.parse(drawn).getroot().itertext())
    assert {"Participation ratio 1.47 of 2", "odd.w, layer 0"} <= words
    assert any(title.endswith(" · m · s2") for title in words), words


def test_every_chart_is_valid_vega_lite(study, demo):
    prefixes = (
        "compare-pydoc-16x512",
        "training-tiny",
        "heads-gpt2",
        "two",
        "context-smol",
        "dimensionality-tiny",
        "heads-tiny",
        "changes-tiny",
        "changes-smol",
        "runs",
    )
    for page in (study.page("page-alpha"), *map(demo.page, prefixes)):
        charts = [panel for panel in panels_of(page).values() if "variants" in panel]
        assert charts
        for panel in charts:
            alt.Root.validate(panel["variants"][-1]["spec"])


@pytest.mark.parametrize("most", [3, 4])
def test_distances_are_among_the_runs_measures_until_there_are_too_many(out, only_pages, monkeypatch, most):
    for model in "ab":
        for step in (0, 1):
            matrix = spectrum("W_in", [2.0], layer=0) | {"sketch": [float(step)] * 251}
            put(model, f"c{step}", step=step, weight_spectra=[matrix])
    monkeypatch.setattr("eigenhouse.reports.pages.runs._MOST_SKETCHES", most)
    only_pages("runs")
    page = build_report(out).with_name("runs.html")
    assert ("movement_by_checkpoint.relative_distance" in page.read_text(encoding="utf-8")) == (most == 4)
    assert ("only on each run" in text_of(page)) == (most == 3)


def test_pages_of_weights_name_no_probe(out):
    put(facts={"n_layers": 1, "n_heads": 1}, weight_spectra=[spectrum("W_Q", [2, 1], layer=0, head=0)])
    put(
        analyzer="loss",
        probe_loss=[{"loss": 2.0, "n_tokens": 9}],
        findings=[("odd", "A doubt about the probe.")],
    )
    build_report(out)
    for kind, lists_probes in (("index", True), ("heads", False), ("dimensionality", False)):
        text = text_of(next(out.glob(f"{kind}*.html")))
        assert ("Measured on" in text, "A doubt about the probe." in text) == (lists_probes, lists_probes), (
            kind
        )

"""`ingest diff`, against NumPy, SciPy and planted changes."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.linalg import subspace_angles

from eigenhouse.ingest import ingest_diff, ingest_model, run_project
from eigenhouse.ingest.math.change import changes
from eigenhouse.ingest.models.weights import tensor
from tests.ingest.weights.families import SPECIAL
from tests.ingest.weights.support import LLAMA_CONFIG, Q_PROJ, UP_PROJ, lens_state, llama_state, write_folder
from tests.ingest.weights.test_own_layout import LAYOUT, own_state
from tests.support.rows import fetch

EMBEDDING, DOWN_PROJ = "model.embed_tokens.weight", "model.layers.1.mlp.down_proj.weight"


def nudged(state, size=0.1, noise=None):
    noise = noise or llama_state(1)
    return {name: values + size * noise[name] for name, values in state.items()}


def diff(tuned, base, **more):
    ingest_diff(tuned, base=base, model="tuned", base_model="base", **{"n_heads": 4} | more)
    return dict(fetch("select matrix_key, weight_changes from weight_changes"))


def kinds():
    return dict(fetch("select kind, message from warnings"))


def assert_as_numpy(row, tuned, base):
    """Both have the residual stream along their rows."""
    tuned, base = tuned.double().numpy(), base.double().numpy()
    (_, _, after), (_, values, before) = (np.linalg.svd(m, full_matrices=False) for m in (tuned, base))
    update, k = np.linalg.svd(tuned - base, compute_uv=False), min(10, *base.shape)
    np.testing.assert_allclose(row["singular_values"], update, rtol=1e-8)
    expected = {
        "relative_change": np.linalg.norm(tuned - base) / np.linalg.norm(base),
        "base_norm": np.linalg.norm(base),
        "cosine": (tuned * base).sum() / np.linalg.norm(tuned) / np.linalg.norm(base),
        "participation_ratio": update.sum() ** 2 / (update**2).sum(),
        "subspace_size": k,
        "subspace_overlap": (np.cos(subspace_angles(after[:k].T, before[:k].T)) ** 2).mean(),
        "chance_overlap": k / base.shape[1],
        "base_gap": 1 - np.append(values, 0)[k] / values[k - 1],
        "n_intruders": (np.abs(after[:k] @ before.T).max(axis=1) < 0.5).sum(),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-8)


def test_every_kind_of_matrix_equals_numpy_also_in_blocks(monkeypatch):
    monkeypatch.setattr(tensor, "BLOCK_VALUES", 1)
    base = llama_state()
    tuned = nudged(base, 0.7)
    rows = diff(tuned, base)
    assert len(rows) == 32 and kinds() == {}
    for key, name, cut in [
        ("W_Q[layer 0, head 1]", Q_PROJ, lambda w: w[4:8]),
        ("W_V[layer 1, head 1]", "model.layers.1.self_attn.v_proj.weight", lambda w: w[4:]),
        ("W_O[layer 0, head 3]", "model.layers.0.self_attn.o_proj.weight", lambda w: w[:, 12:].T),
        ("W_in[layer 0]", UP_PROJ, lambda w: w),
        ("W_out[layer 1]", DOWN_PROJ, lambda w: w.T),
        ("W_E[]", EMBEDDING, lambda w: w),
    ]:
        assert_as_numpy(rows[key], cut(tuned[name]), cut(base[name]))


def test_a_transposed_layout_and_a_short_embedding_equal_numpy():
    base = lens_state()
    tuned = nudged(base, 0.7, lens_state(seed=1))
    rows = diff(tuned, base)
    for key, name, cut in [
        ("W_O[layer 0, head 2]", "blocks.0.attn.W_O", lambda w: w[2]),
        ("W_in[layer 0]", "blocks.0.mlp.W_in", lambda w: w.T),
        ("W_out[layer 0]", "blocks.0.mlp.W_out", lambda w: w),
        ("W_U[]", "unembed.W_U", lambda w: w.T),
    ]:
        assert_as_numpy(rows[key], cut(tuned[name]), cut(base[name]))


@pytest.mark.parametrize(("size", "intruders"), [(0.01, 0), (100, 1)])
def test_a_rank_one_update_shows_in_its_head_alone(size, intruders):
    base = {name: values.double() for name, values in llama_state().items()}
    left, _, right = torch.linalg.svd(base[Q_PROJ][4:8])
    tuned = base | {Q_PROJ: base[Q_PROJ].clone()}
    tuned[Q_PROJ][4:8] += size * torch.outer(left[:, -1], right[-1])  # a direction that the head did not read
    rows = diff(tuned, base)
    row = rows.pop("W_Q[layer 0, head 1]")
    assert (row["change_norm"], row["participation_ratio"]) == pytest.approx((size, 1))
    assert row["n_intruders"] == intruders
    assert {(r["relative_change"], r["participation_ratio"], r["n_intruders"]) for r in rows.values()} == {
        (0, None, 0)
    }
    assert [r["subspace_overlap"] for r in rows.values()] == pytest.approx([1] * 31)


@pytest.mark.parametrize("shape", [(60, 30), (20, 30)])
@pytest.mark.parametrize(("other", "angle"), [(4, 1.0), (15, 0.3), (15, 1.0), (15, np.pi / 2)])
def test_a_planted_rotation_gives_its_overlap(shape, other, angle):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    values, turn = 0.9 ** np.arange(min(shape)), np.eye(min(shape))
    turn[np.ix_([0, other], [0, other])] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    pair = (left * values @ right)[None], (left * values @ turn @ right)[None]
    [change] = changes(lambda: [pair], wide=shape[0] < shape[1])
    lost = np.sin(angle) ** 2 / 10 if other >= 10 else 0
    assert change.subspaces == pytest.approx((10, 1 - lost, 1 / 3, 0.1, 0))


def test_totals_count_a_tied_embedding_once_and_views_sum_squares(cli, tmp_path):
    base = llama_state()
    tuned = nudged(base) | {EMBEDDING: base[EMBEDDING] * 2}
    for state in (base, tuned):
        del state["lm_head.weight"]
    config = LLAMA_CONFIG | {"tie_word_embeddings": True}
    folders = write_folder(tmp_path / "tuned", tuned, config), write_folder(tmp_path / "base", base, config)

    def relative(*parts):
        names = [name for name in base if base[name].ndim == 2 and all(part in name for part in parts)]
        change, size = (
            sum(f(n).square().sum() for n in names) for f in (lambda n: tuned[n] - base[n], base.get)
        )
        return float((change / size).sqrt())

    ran = cli("ingest", "diff", folders[0], "--base", folders[1])
    assert f"over 31 matrices: {relative():.3g}." in ran.out and "Warning" not in ran.err
    assert fetch("select relative_change, tied from changes_by_matrix where matrix in ('W_K', 'W_U')") == [
        (pytest.approx(relative("k_proj")), False),
        (pytest.approx(1), True),
    ]
    assert fetch(
        "select depth_bin, n_matrices, relative_change from changes_by_depth where matrix = 'W_Q'"
    ) == [
        (0, 4, pytest.approx(relative("0.self_attn.q"))),
        (9, 4, pytest.approx(relative("1.self_attn.q"))),
    ]
    assert cli("ingest", "diff", folders[0], "--base", folders[1]).out.startswith(
        "0 stored, 1 up to date\nRel"
    )
    write_folder(folders[1], tuned, config)
    assert "matrices: 0." in cli("ingest", "diff", folders[0], "--base", folders[1]).out


def test_a_grown_vocabulary_and_other_shapes_are_said(monkeypatch):
    monkeypatch.setattr(tensor, "BLOCK_VALUES", 1)
    base = llama_state()
    tuned = {name: values for name, values in nudged(base).items() if ".1." not in name}
    for name in (EMBEDDING, "lm_head.weight"):
        tuned[name] = torch.cat([tuned[name], torch.ones(13, 16)])
    tuned[UP_PROJ] = torch.ones(30, 16)
    rows = diff(tuned, base)
    assert_as_numpy(rows["W_E[]"], tuned[EMBEDDING][:40], base[EMBEDDING])
    assert rows["W_in[layer 0]"]["problem"] == "[30, 16], and [24, 16] in the base"
    assert rows["W_Q[layer 1]"]["problem"] == "only in the base"
    warned = kinds()
    assert "53 tokens, and the base's 40" in warned["vocabulary_changed"]
    assert "W_in of layer 0" in warned["unmatched_matrices"]
    assert fetch("select n_matrices, n_left_out from changes_by_model") == [(16, 8)]


def test_zero_and_broken_matrices_give_null():
    base = llama_state() | {UP_PROJ: torch.zeros(24, 16)}
    tuned = nudged(base)
    tuned[Q_PROJ][0, 0] = torch.inf
    rows = diff(tuned, base)
    zero = rows["W_in[layer 0]"]
    assert (zero["relative_change"], zero["subspace_overlap"], zero["base_norm"]) == (None, None, 0)
    assert zero["change_norm"] == pytest.approx(tuned[UP_PROJ].norm().item())
    assert [rows[f"W_Q[layer 0, head {head}]"]["problem"] for head in (0, 1)] == ["not finite", None]
    assert list(kinds()) == ["non_finite_matrix"]


@pytest.mark.parametrize(
    ("tuned", "kind"),
    [
        (llama_state(1), "unrelated_weights"),
        (llama_state() | {"model.layers.0.input_layernorm.weight": torch.ones(16)}, "change_elsewhere"),
    ],
)
def test_a_distance_that_would_mislead_is_warned_of(tuned, kind):
    diff(tuned, llama_state())
    assert list(kinds()) == [kind]


def test_what_cannot_be_compared_is_refused(refused, tmp_path):
    base = write_folder(tmp_path / "a" / "model")
    (adapter := tmp_path / "adapter").mkdir()
    stem = "base_model.model." + Q_PROJ.removesuffix("weight")
    factors = {f"{stem}lora_A.weight": torch.ones(2, 16), f"{stem}lora_B.weight": torch.ones(16, 2)}
    save_file(factors, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 2}))
    assert "already an update" in refused("ingest", "diff", adapter, "--base", base)
    assert "already an update" in refused("ingest", "diff", base, "--base", adapter)
    alien = write_folder(tmp_path / "alien", {"w": torch.eye(3)}, None)
    assert "no matrix of the same role and shape" in refused("ingest", "diff", alien, "--base", base)
    namesake = write_folder(tmp_path / "b" / "model", llama_state(1))
    assert "Both checkpoints would be called model" in refused("ingest", "diff", namesake, "--base", base)
    assert "no layer 5" in refused("ingest", "diff", base, "--base", base, "--layers", "5")


def test_two_bases_stand_side_by_side_and_a_default_name_replaces_none(cli, refused, tmp_path):
    tuned = write_folder(tmp_path / "tuned")
    bases = [write_folder(tmp_path / f"run{n}" / "base", nudged(llama_state(), n / 10)) for n in (1, 2)]
    ingest_model(tuned, only="weights")
    ingest_diff(tuned, base=bases[0])
    assert "already stands for other files" in refused("ingest", "diff", tuned, "--base", bases[1])
    assert "Warning" not in cli("ingest", "diff", tuned, "--base", bases[1], "--base-model", "second").err
    assert fetch("select base_model, round(relative_change, 1) from changes_by_model") == [
        ("base", 0.1),
        ("second", 0.2),
    ]
    assert ingest_model(tuned, only="weights", force=True).stored and kinds() == {}
    other = write_folder(tmp_path / "run1" / "tuned", llama_state(3))
    assert "already stored from" in refused("ingest", "diff", other, "--base", bases[0])
    assert "already stands for" in refused("ingest", "diff", bases[0], "--base", other)


def test_checkpoints_of_a_sweep_keep_their_names_and_leave_no_gap(cli, tmp_path):
    for step in range(3):
        write_folder(tmp_path / "run" / f"checkpoint-{step}", nudged(llama_state(), step / 10))
    cli("ingest", "sweep", tmp_path / "run", "--only", "weights")
    ingest_diff(tmp_path / "run" / "checkpoint-1", base=tmp_path / "run" / "checkpoint-0", layers="1")
    assert fetch(
        "select model, checkpoint, base_model, base_checkpoint, n_matrices from changes_by_model"
    ) == [("run", "checkpoint-1", "run", "checkpoint-0", 17)]
    assert kinds() == {}


def test_a_project_entry(tmp_path):
    write_folder(tmp_path / "base")
    write_folder(tmp_path / "tuned", nudged(llama_state()))
    (tmp_path / "eigenhouse.toml").write_text("""
        [families.pair]
        only = "weights"
        layers = "0"
        diffs = [{ source = "tuned", base = "base" }, { source = "tuned", base = "tuned" }]
        models = ["base", "tuned"]
    """)
    first, second = run_project(tmp_path), run_project(tmp_path)
    assert (len(first.stored), first.failed, len(second.skipped), second.stored) == (4, {}, 4, [])
    assert fetch("select base_model, n_matrices, round(relative_change, 1) from changes_by_model") == [
        ("base", 17, 0.1),
        ("tuned", 17, 0),
    ]


def test_two_sets_of_weights_in_one_file_and_two_number_types(tmp_path):
    average = {name: (1.5 * values).bfloat16() for name, values in llama_state().items()}
    torch.save({"model": llama_state(), "ema": average}, file := tmp_path / "last.pt")
    ingest_diff(file, base=file, weights="ema", n_heads=4)
    assert fetch("select model, base_model, relative_change from changes_by_model") == [
        ("last-ema", "last", pytest.approx(0.5, rel=0.01))
    ]
    assert "bfloat16 and its base in float32" in kinds()["dtypes_differ"]


def test_a_stack_is_compared_as_a_model_of_its_own(tmp_path, cli, refused):
    model, states = SPECIAL["bart"].build(), {}
    for name in ("base", "tuned"):
        model.save_pretrained(tmp_path / name)
        states[name] = {key: value.clone() for key, value in model.state_dict().items()}
        for weight in model.model.decoder.layers.parameters():
            weight.data += 0.01 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    command = ("ingest", "diff", tmp_path / "tuned", "--base", tmp_path / "base", "--stack")
    assert "--stack encoder or --stack decoder" in refused(*command, "vision")
    assert [cli(*command, stack).code for stack in ("encoder", "decoder")] == [0, 0]
    assert fetch(
        "select model, base_model, max(layer), max(head), max(relative_change) > 0 from weight_changes "
        "group by all order by all"
    ) == [("tuned-decoder", "base-decoder", 2, 2, True), ("tuned-encoder", "base-encoder", 1, 3, False)]
    rows = dict(fetch("select matrix_key, weight_changes from weight_changes where model = 'tuned-decoder'"))
    for matrix, module in (("W_K", "self_attn"), ("W_K_cross", "encoder_attn")):
        name = f"model.decoder.layers.2.{module}.k_proj.weight"
        tuned, base = (states[side][name][16:32] for side in ("tuned", "base"))
        assert_as_numpy(rows[f"{matrix}[layer 2, head 1]"], tuned, base)
    assert "1 up to date" in cli(*command, "decoder").out


def test_a_layout_holds_for_both_sides_and_counts_by_what_it_says(tmp_path, cli):
    base, tuned = llama_state(), nudged(llama_state())
    for name, state in (("base", base), ("tuned", tuned)):
        torch.save(own_state(state), tmp_path / f"{name}.pt")

    def run(text):
        (tmp_path / "own.toml").write_text(text)
        files = (tmp_path / "tuned.pt", "--base", tmp_path / "base.pt", "--layout", tmp_path / "own.toml")
        return cli("ingest", "diff", *files).out

    assert "1 stored" in run(LAYOUT)
    rows = dict(fetch("select matrix_key, weight_changes from weight_changes"))
    assert len(rows) == 32 and kinds() == {}
    assert_as_numpy(rows["W_Q[layer 0, head 1]"], tuned[Q_PROJ][4:8], base[Q_PROJ][4:8])
    assert_as_numpy(rows["W_in[layer 0]"], tuned[UP_PROJ], base[UP_PROJ])
    assert_as_numpy(rows["W_out[layer 1]"], tuned[DOWN_PROJ].T, base[DOWN_PROJ].T)
    assert "1 up to date" in run(f"# a note{LAYOUT}")
    assert "1 stored" in run(LAYOUT.replace("true", "false"))

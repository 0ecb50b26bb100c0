"""Which heads moved: signs, paired errors, and false discoveries."""

import numpy as np
import pytest
from scipy import stats

from eigenhouse.ingest import ingest_model
from tests.support.models import random_ids, save_ids, tiny_model
from tests.support.rows import fetch, put

A_TO_B = "head_changes('a', 'main', 'b', 'main')"


def store(model, samples, axes=None, tokens="same", checkpoint="main", step=None, probe="p"):
    """Store heads whose `r_q` and `r_k` are means of `samples`, which are heads x 2 x groups."""
    means, n = samples.mean(axis=-1), samples.shape[-1]
    without = (n * means[..., None] - samples) / (n - 1)
    fits, geometry = [], []
    for head, (r_q, r_k) in enumerate(means.tolist()):
        at = {"layer": 0, "head": head}
        fits.append(at | {"pc": 0, "r_q": r_q, "r_k": r_k, "explained_variance": 0.5})
        replicates = {f"r_{kind}_replicates": without[head, i].tolist() for i, kind in enumerate("qk")}
        axis = [1.0, 0.0] if axes is None else axes[head]
        geometry.append(at | replicates | {"pc0_axis": axis, "group_sizes": [10] * n})
    facts = {"input_hash": tokens}
    put(model, checkpoint, probe, step=step, probe_facts=facts, qk_pca=fits, qk_geometry=geometry)


def test_errors_and_q_values_are_scipys_and_hold_their_level():
    noise = np.random.default_rng(0)
    text = noise.normal(0.5, 0.2, (600, 2, 8))
    a, b = (text + noise.normal(0, 0.01, text.shape) for _ in range(2))
    b[:60, 1] += 0.1  # under the text's noise, which both share
    store("a", a)
    store("b", b)
    columns = "r_k_change, r_k_change_se, p_value, q_value, paired::integer, student_t_95(degrees)"
    change, error, p, q, paired, width = np.array(fetch(f"select {columns} from {A_TO_B}")).T
    np.testing.assert_allclose(error, stats.sem(b - a, axis=-1)[:, 1])
    both = np.sort(stats.ttest_rel(b, a, axis=-1).pvalue)
    np.testing.assert_allclose(p, np.minimum(2 * both[:, 0], both[:, 1]), atol=1e-12)
    np.testing.assert_allclose(q, stats.false_discovery_control(p))
    assert paired.all() and (q[:60] < 0.05).all() and (q[60:] < 0.05).sum() <= 6
    assert (np.abs(change - 0.1 * (np.arange(600) < 60)) < width * error).mean() == pytest.approx(
        0.95, abs=0.02
    )


def test_other_tokens_give_unpaired_errors_and_say_so():
    a, b = np.random.default_rng(0).normal(0.5, 0.1, (2, 1, 2, 8))
    store("a", a)
    store("b", b, tokens="other")
    store("a", b, tokens="other", probe="second")
    expected = [(False, pytest.approx(np.hypot(stats.sem(a[0, 0]), stats.sem(b[0, 0]))), 7)]
    assert fetch(f"select paired, r_q_change_se, degrees from {A_TO_B}") == expected
    two = "head_changes('a', 'main', 'a', 'main', probe_a := 'p', probe_b := 'second')"
    assert fetch(f"select paired, r_q_change_se, degrees from {two}") == expected


def test_a_flip_of_the_sign_is_no_change_and_a_turn_or_a_missing_axis_is_said():
    a = np.random.default_rng(0).normal([[0.05], [0.8]], 0.01, (4, 2, 8))
    store("a", a)
    store("b", a * np.array([-1, 1, 1, 1])[:, None, None], [[-1.0, 0.0], [0.6, 0.8], None, [1.0, 0.0, 0.0]])
    flipped, turned, missing, wider = fetch(
        f"select r_k_change, r_k_change_se, q_value, sign_flipped, axis_cosine, problem from {A_TO_B}"
    )
    assert flipped == (0, 0, 1, True, 1, None)
    assert turned[3:5] == (False, pytest.approx(0.6)) and "45 degrees" in turned[5]
    assert missing[:5] == wider[:5] == (None,) * 5 and "--force" in missing[5] and "size" in wider[5]


def test_flips_along_a_curve_are_marked_and_undone():
    for step, sign in enumerate((1.0, -1.0, -1.0, 1.0)):
        store("m", np.full((1, 2, 4), sign * (step + 1) / 8), [[sign, 0.0]], checkpoint=f"c{step}", step=step)
    assert fetch("select sign_flipped, aligned_r_k from pc0_alignment order by ordinal") == [
        (None, 1 / 8),
        (True, 2 / 8),
        (False, 3 / 8),
        (True, 4 / 8),
    ]


def test_a_name_that_is_not_stored_is_refused(cli):
    store("a", np.ones((1, 2, 4)))
    assert "heads of b at main" in cli("sql", f"select count(*) from {A_TO_B}").err
    store("b", np.ones((1, 2, 4)), probe="other")
    assert "name probe_a and probe_b" in cli("sql", f"select head from {A_TO_B}").err


@pytest.mark.slow
def test_a_model_against_itself_shows_nothing_and_an_edited_head_shows_alone(tmp_path):
    model, ids = tiny_model(), save_ids(tmp_path / "ids.npy", random_ids(16))
    for name in ("a", "twin", "b"):
        if name == "b":
            weight = model.model.layers[-1].self_attn.q_proj.weight
            weight.data[: len(weight) // model.config.num_attention_heads] *= 1.5
        ingest_model(model, model=name, token_ids=ids, only="activations")
    itself = "head_changes('a', 'main', 'twin', 'main')"
    assert fetch(f"select distinct r_q_change, r_k_change_se, q_value, paired from {itself}") == [
        (0, 0, 1, True)
    ]
    last = model.config.num_hidden_layers - 1
    assert fetch(f"select layer, head from {A_TO_B} where r_q_change_se > 0") == [(last, 0)]

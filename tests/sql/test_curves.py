"""`curves` has the measures of every analyzer, so groups, rankings and transitions have them too."""

from tests.support.rows import fetch, put


def test_attention_loss_and_the_residual_stream_are_curves():
    put(
        head_attention=[
            {"layer": 0, "head": head, "induction": value} for head, value in enumerate((0.25, 0.75))
        ],
        head_plasticity=[
            {"layer": 0, "head": 0, "bucket": b, "plasticity": p} for b, p in ((1, 1.0), (9, 0.5))
        ],
        probe_loss=[{"bucket": 0, "n_tokens": 1, "loss": 4.0}, {"bucket": 9, "n_tokens": 3, "loss": 2.0}],
        residual_spectra=[{"layer": 0, "eigenvalues": [1.0, 0.0]}, {"layer": 1, "eigenvalues": [1.0, 1.0]}],
    )
    assert dict(fetch("select measure, value from curves")) == {
        "mean_induction": 0.5,
        "max_induction": 0.75,
        "mean_plasticity": 0.75,
        "plasticity_drop": 0.5,
        "loss": 2.5,
        "context_gain": 2.0,
        "effective_rank": 2.0,
        "top_share": 0.5,
    }

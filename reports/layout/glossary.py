"""The report's terms, as its page "How to read this" explains them."""

import re
from typing import NamedTuple

FILE = "guide.html"


class Term(NamedTuple):
    name: str
    pattern: str  # the words that link to it
    meaning: str


TERMS = {
    "checkpoint": Term(
        "Checkpoints, steps and phases",
        "phases?",
        "A checkpoint is a model’s weights at one moment of training, and its step says when. A phase is a "
        "stretch of training, such as an extension of the context, whose steps may begin again from 0.",
    ),
    "head": Term(
        "Heads, and key/value heads",
        "KV heads?|key/value heads?",
        "Layers and heads count from 0. A head compares each token’s query with the keys of the tokens "
        "before it, which gives logits, and mixes their values by the softmax of those. Several query "
        "heads may share one key/value (KV) head. The cache holds its keys and values while a model "
        "generates.",
    ),
    "probe": Term(
        "Probe",
        "probes?",
        "The sample of text that a model is run on. Every measure of queries, keys, attention and loss holds "
        "for that text at that length, and may differ on another. Measures of weights need no probe.",
    ),
    "role": Term(
        "Head roles",
        "roles?|[Ii]nduction",
        "A head has a role when at least 0.4 of its attention goes to one place: the previous token, the "
        "token itself, an earlier copy of the token (duplicate), or what followed that copy (induction). A "
        "sink puts at least 0.8 on the first token. Induction is clearest on a probe of repeated tokens.",
    ),
    "pc0": Term(
        "PC0, r_q and r_k",
        "PC0|joint components?|r_q|r_k",
        "A head’s queries and keys are pooled, and their principal components found. PC0 is the first: the "
        "direction in which they vary most. `r_q` and `r_k` are the correlations between token position and "
        "the queries, or the keys, along it. Its sign is chosen so that `r_q` is positive. A high value says "
        "that the vectors record position, not that the head attends by position.",
    ),
    "gap": Term(
        "The gap, centring and drift",
        "gap|[Cc]entred|[Dd]rift",
        "The gap is the mean query less the mean key. Moving every key by one vector changes no attention "
        "weight, but it changes the gap, and PC0 often lies along it. Attention may still depend heavily on "
        "how keys vary along PC0. Centred measures take the gap out first. "
        "The drift axis is the direction in which queries and keys move as position grows.",
    ),
    "rope": Term(
        "RoPE only",
        "RoPE|[Rr]otation",
        "Rotary embeddings (RoPE) turn queries and keys by their position, which creates a correlation by "
        "itself. The control is what that rotation would give if the vectors before it ignored position. "
        "Only the excess over the control is something that the model added.",
    ),
    "type": Term(
        "Head types",
        "[Hh]ead types?",
        "A head is position-dominated if |r| on PC0 is over 0.7 for both queries and keys, and "
        "content-focused if both are under 0.3. It is Q- or K-positional if that side is over 0.7 and the "
        "other under 0.3. The rest are mixed.",
    ),
    "eigengap": Term(
        "Eigengap",
        "[Ee]igengap|barely identified",
        "How far a component’s variance stands from the nearest one’s, as a share of its own. Under 0.1 it "
        "is barely identified: another text could give another direction, and another correlation.",
    ),
    "plasticity": Term(
        "Plasticity",
        "[Pp]lasticity",
        "Whether the order in which a head ranks its keys depends on the query. Near 1 it does, and at 0 the "
        "order is fixed whatever is asked. An untrained model scores high, so high is not good.",
    ),
    "ratio": Term(
        "Participation ratio",
        "[Pp]articipation ratio",
        "The number of dimensions that a matrix really uses: (Σs)² / Σs² of its singular values s. It is 1 "
        "if one direction dominates, and the matrix’s smaller side if all are equal. Normalized, it is a "
        "share of that side. It depends on shape, so compare it with that of a random matrix of the same "
        "shape.",
    ),
    "residual": Term(
        "Rank of the residual stream",
        "[Ee]ffective rank",
        "The number of directions in which the vectors that pass between layers vary from token to token: "
        "the exponential of the entropy of their covariance’s eigenvalues, without the first token.",
    ),
    "change": Term(
        "Relative change and sketches",
        "[Rr]elative change|[Ss]ketch(?:es)?",
        "The size of the difference between two matrices, over the size of the first. For a pair from "
        "`eigenhouse ingest diff` it is exact. Along a run it comes from sketches, short random summaries of "
        "each matrix, and is good to about 4.5% for one matrix and 1% for a whole model.",
    ),
    "update": Term(
        "Updates, subspaces and intruders",
        "intruders?|[Ll]eading subspace",
        "An update is a matrix less the same matrix in its base. The leading subspace is spanned by its "
        "first 10 singular vectors. An intruder is one of those whose cosine with each of the base’s is "
        "under 0.5.",
    ),
    "effect": Term(
        "Effects and estimates",
        "[Ee]ffects?|estimates?",
        "An edit replaces a head’s output, by its `mean` over the probe, by `zero`, or by what it is on a "
        "corrupted prompt (`patch`). Or it limits what the head sees, with a `window` or `no-axis`. The "
        "effect is the rise in the score, which is the loss or a difference of logits, so a positive "
        "effect is harm. An estimate guesses it from the score’s slope. Effects do not add up, and a model "
        "may repair itself.",
    ),
    "composition": Term(
        "Composition",
        "[Cc]omposition",
        "How much of an earlier head’s output lies where a later head’s queries, keys or values read, from 0 "
        "to 1. Unrelated heads score the chance level.",
    ),
    "needle": Term(
        "Needles and windows",
        "needles?|windows?",
        "A needle is 12 random tokens that are hidden in a sequence, and repeated at its end. Accuracy is "
        "the share of the last 8 that the model predicts. A head with a window sees only the first 4 "
        "tokens and so many of the last, and needs no others in its cache.",
    ),
    "wavelength": Term(
        "Rotary pairs and wavelengths",
        "[Ww]avelengths?|rotary pairs?|[Rr]otary frequencies",
        "RoPE turns each pair of a head’s dimensions at its own speed. A wavelength is the tokens in one "
        "full turn. The mean query and key give a bias by distance, and the spread around them carries "
        "content.",
    ),
    "incident": Term(
        "Incidents",
        "incidents?",
        "The start of something going wrong in training, judged against the curve’s own past. It may have "
        "been building since well before it shows. A run with no incident is not proved healthy.",
    ),
    "interval": Term(
        "Intervals and noise",
        "95% intervals?|beyond noise|standard errors?|q-values?",
        "Errors say how much a number depends on which sequences were in the probe. They do not cover other "
        "kinds of text, or other seeds of training. A change is beyond noise when its q-value is under 0.05, "
        "so that about 5% of the heads that are marked are expected to be there by chance.",
    ),
    "toy": Term(
        "Toys",
        "toys",
        "A model whose note starts with the word Toy shows how a chart works. It is no evidence about real "
        "models.",
    ),
}
HEAD_TYPES_GUIDE = (
    "On PC0, position-dominated heads have |r| over 0.7 for both queries and keys; content-focused ones have "
    "both under 0.3, which does not rule out position on another component, or as an oscillation."
)
INCIDENTS = {
    "logit_growth": "A layer’s attention logits are running away.",
    "entropy_collapse": "A layer’s heads have come to attend to a single token each.",
    "stream_growth": "The vectors that enter a layer have blown up.",
    "rank_collapse": "The vectors that enter a layer are left with very few directions.",
    "loss_spike": "The loss jumped.",
    "diverged": "The loss has stayed far above its best.",
    "not_finite": "A loss, a gradient, an activation or a weight is NaN or infinite.",
}
MATRICES = {
    "W_E": "The token embedding.",
    "W_pos": "The position embedding.",
    "W_Q": "What makes one head’s queries.",
    "W_K": "What makes one key/value head’s keys.",
    "W_V": "What makes one key/value head’s values.",
    "W_O": "What writes one head’s output back to the residual stream.",
    "W_QK": "The product of a head’s `W_Q` and `W_K`, which decides where it attends.",
    "W_OV": "The product of a head’s `W_V` and `W_O`, which decides what it moves.",
    "W_attn_gate": "The gate on a head’s output.",
    "W_router": "What sends each token to its experts.",
    "W_gate": "The MLP’s gate projection.",
    "W_in": "The MLP’s up projection.",
    "W_out": "The MLP’s down projection.",
    "W_U": "The output head, which makes the logits of the next token.",
    "W_Q_layer and so on": "That matrix with all of a layer’s heads together.",
    "W_Q_cross and so on": "That matrix in cross-attention.",
    "Any other name": "A tensor whose role is not known, under the name that the checkpoint gives it.",
}
_WORDS = "|".join(f"(?P<{key}>{term.pattern})" for key, term in TERMS.items())
_USE = re.compile(rf"<code>.*?</code>|(?<![\w-])(?:{_WORDS})(?![\w-])")


def linked(html: str) -> str:
    """Link the first use of each term in escaped text, outside code."""
    seen: set[str] = set()

    def link(use: re.Match[str]) -> str:
        if use.lastgroup is None or use.lastgroup in seen:
            return use[0]
        seen.add(use.lastgroup)
        return f'<a class="term" href="{FILE}#{use.lastgroup}">{use[0]}</a>'

    return _USE.sub(link, html)

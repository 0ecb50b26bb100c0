"""Tables of where heads attend, of the residual stream, and of the loss on a probe."""

from functools import partial

from eigenhouse.warehouse.tables.common import PROBED, PROBED_HEAD, declare
from eigenhouse.warehouse.tables.schema import Column

_score = partial(Column, type="double", group="attention")
_share = partial(_score, scale="share")
_MEANS = (
    _share("previous_token", description="Mean attention to the token before.", headline=True),
    _share("first_token", description="Mean attention to the first token of the sequence.", headline=True),
    _share("same_token", description="Mean attention of a token to itself."),
    _share(
        "duplicate_token",
        description="Mean attention to earlier copies of the token; NULL if no token repeats.",
    ),
    _share(
        "induction",
        description="Mean attention to what followed earlier copies of the token, unless that is another "
        "copy or the token before; NULL if no token has such a key.",
        headline=True,
    ),
    _score("entropy", description="Mean entropy of a token's attention, in nats."),
    _score(
        "mean_distance",
        description="Mean of attention times distance, in tokens. Attention to the first token counts.",
    ),
    _score(
        "mean_distance_without_first",
        description="The mean distance, in tokens, of the attention that does not go to the first token.",
    ),
)
ATTENTION_MEANS = [column.name for column in _MEANS]
_ERRORS = [
    Column(f"{name}_se", "double", f"Standard error of `{name}` over sequences.") for name in ATTENTION_MEANS
]

HEAD_ATTENTION = declare(
    "head_attention",
    "Where each head attends. Means are over sequences and every token but the first.",
    PROBED_HEAD,
    *_MEANS[:-1],
    _score(
        "max_logit",
        description="The largest scaled `q . k` of a visible pair, before any cap or bias.",
        label="Largest logit",
        scale="log",
        combine="largest",
    ),
    *_ERRORS[:-1],
    _score(
        "logit_spread",
        description="The most by which such a logit exceeds the mean of its row's visible ones.",
        label="Spread of logits",
        headline=True,
        scale="log",
        combine="largest",
    ),
    _MEANS[-1],
    _ERRORS[-1],
    analyzer="attention",
)

ATTENTION_BY_DISTANCE = declare(
    "attention_by_distance",
    "Each head's attention by doubling bins of distance. The first token is in none: see `first_token`.",
    (
        *PROBED_HEAD,
        Column("min_distance", "integer", "The shortest distance in the bin: 0, 1, 2, 4, 8 and so on."),
    ),
    Column("max_distance", "integer", "The longest distance in the bin."),
    Column("mass", "double", "Mean attention to tokens at those distances."),
)

HEAD_PLASTICITY = declare(
    "head_plasticity",
    "How far the order in which a head ranks its keys depends on the query.",
    (*PROBED_HEAD, Column("bucket", "integer", "The tenth of the context that the queries are in, 1 to 9.")),
    Column(
        "plasticity", "double", "1 less Kendall's tau between two queries' logits. At 0 the order is fixed."
    ),
    Column("plasticity_se", "double", "Its standard error over sequences."),
    Column("head_se", "double", "That of the head's mean over its buckets; the same in each of its rows."),
)

RESIDUAL_SPECTRA = declare(
    "residual_spectra",
    "The spectrum and the largest value of the residual stream, at each layer.",
    (
        *PROBED,
        Column("layer", "integer", "The layer that the stream enters; `n_layers` for what leaves the last."),
    ),
    Column("eigenvalues", "double[]", "Of the sample covariance, descending, without each first token."),
    Column(
        "max_abs",
        "double",
        "The largest absolute value, first tokens included.",
        label="Largest value in the stream",
        group="stream",
        scale="log",
        combine="last",
    ),
    Column("max_abs_dim", "integer", "Its dimension."),
    Column("max_abs_position", "integer", "Its token position."),
    analyzer="residual",
)

PROBE_LOSS = declare(
    "probe_loss",
    "The next-token loss on a probe, along its context.",
    (
        *PROBED,
        Column("bucket", "integer", "The tenth of the context that the predicted token is in, 0 to 9."),
    ),
    Column("n_tokens", "bigint", "Number of predicted tokens."),
    Column("loss", "double", "Mean cross-entropy, in nats. It does not compare between tokenizers."),
)

ATTENTION_TABLES = (HEAD_ATTENTION, ATTENTION_BY_DISTANCE, HEAD_PLASTICITY)
FORWARD_TABLES = (*ATTENTION_TABLES, RESIDUAL_SPECTRA, PROBE_LOSS)

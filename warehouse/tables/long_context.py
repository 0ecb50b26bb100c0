"""Tables of the frequencies that heads use, and of what they retrieve from far back."""

from functools import partial

from eigenhouse.warehouse.tables.common import PROBED, PROBED_HEAD, declare
from eigenhouse.warehouse.tables.schema import Column, Table

_KV_HEAD = Column("kv_head", "integer", "The key/value head that it reads.")

ROPE_USAGE = Table(
    "rope_usage",
    "How each head uses each rotary frequency, from its queries and keys before rotation.",
    ("model", "checkpoint", "probe", "layer", "head", "pair"),
    (
        *PROBED_HEAD,
        _KV_HEAD,
        Column("pair", "integer", "Two dimensions that turn together. Pair 0 turns fastest."),
        Column("wavelength", "double", "The tokens in one full turn, with any scaling."),
        Column("q_norm", "double", "The mean length of the queries' pair."),
        Column("k_norm", "double", "The mean length of the keys' pair."),
        Column("q_mean_norm", "double", "The length of the mean query's pair."),
        Column("k_mean_norm", "double", "The length of the mean key's pair."),
        Column("mean_angle", "double", "The mean query's angle less the mean key's, from -pi to pi."),
        Column("q_spread", "double", "The root mean square distance of the queries' pair from its mean."),
        Column("k_spread", "double", "The same for the keys."),
        Column("logit_scale", "double", "What turns the product of two such pairs into a part of a logit."),
        Column(
            "unrotated_logit",
            "double",
            "The two means' logit in the dimensions that do not turn; the same in all of a head's rows.",
        ),
    ),
    analyzer="rope",
)

_retrieval = partial(Column, type="double", group="retrieval", scale="share", combine="largest")
HEAD_RETRIEVAL = declare(
    "head_retrieval",
    "How much each head attends to the needle while the model repeats it.",
    PROBED_HEAD,
    _KV_HEAD,
    _retrieval("retrieval", description="Mean attention to the token that is to be copied next."),
    _retrieval(
        "retrieval_top",
        description="How often the token that is to be copied next gets the most attention.",
        label="Retrieval, as top token",
    ),
    Column("retrieval_se", "double", "Standard error of `retrieval` over sequences."),
    Column("retrieval_top_se", "double", "Standard error of `retrieval_top` over sequences."),
    analyzer="retrieval",
)

NEEDLE_SCORES = declare(
    "needle_scores",
    "How well the model repeats the last 8 tokens of each sequence's needle.",
    (*PROBED, Column("sequence", "integer", "The sequence of the probe, from 0.")),
    Column("distance", "integer", "The tokens from the start of the needle to the start of its repeat."),
    Column("loss", "double", "Mean cross-entropy of the scored tokens, in nats."),
    Column("accuracy", "double", "The share of them that are the model's first choice."),
    Column("depth", "double", "Where the needle lies, from 0 at the start of the text to 1 at its end."),
)

RETRIEVAL_TABLES = (HEAD_RETRIEVAL, NEEDLE_SCORES)
LONG_CONTEXT_TABLES = (ROPE_USAGE, *RETRIEVAL_TABLES)
